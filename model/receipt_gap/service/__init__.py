"""The service model: layers of retries in front of a receiver whose work takes time.

`spec` and `distributions` describe a world. `luck`, `agenda`, `layers`, `receiver`, `measures` and
`loop` are the rules, in source that runs both interpreted and compiled. `runs` starts them.
"""

# A change to any outcome needs a new name. Studies stored under an earlier one resolve to explicit
# values, such as silent crashes, with which this engine gives their events.
RULES = "service-2"
EARLIER_RULES = ("service-1",)
