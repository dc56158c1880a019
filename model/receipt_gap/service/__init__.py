"""The service model: layers of retries in front of a receiver whose work takes time.

`spec` and `distributions` describe a world. `luck`, `agenda`, `layers`, `receiver`, `measures` and
`loop` are the rules, in source that runs both interpreted and compiled. `runs` starts them.
"""

RULES = "service-1"  # a change to any outcome needs a new name, and the old rules kept beside it
