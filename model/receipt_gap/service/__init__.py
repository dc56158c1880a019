"""The service model: layers of retries in front of services whose work takes time.

`spec`, `senders`, `receivers` and `mechanisms` describe a system. `engine` simulates it, and `runs`
is the way to start that. `worst` analyses the same description without any random draws.
"""

# A change to any outcome needs a new name for the rules. A study stored under earlier rules is read
# with explicit values, such as silent crashes, that make this engine reproduce its events.
RULES = "service-3"
EARLIER_RULES = ("service-1", "service-2")
