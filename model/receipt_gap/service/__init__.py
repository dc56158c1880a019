"""The service model: layers of retries in front of a receiver whose work takes time.

`spec` describes a world, `engine` and `mechanisms` have its rules, and `runs` starts them. `worst`
judges the same description with no luck at all.
"""

# A change to any outcome needs a new name. Studies stored under an earlier one resolve to explicit
# values, such as silent crashes, with which this engine gives their events.
RULES = "service-3"
EARLIER_RULES = ("service-1", "service-2")
