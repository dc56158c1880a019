"""The mechanisms that protect a service from overload, one to a module.

Each module declares the settings that a study gives, the state that a run keeps, and the hooks that
change that state. The engine reaches a layer's mechanisms through guards.py.
"""
