"""Boundary Lab, the checker that finds which orderings of events break an idempotency design.

`machine` is the one transition system. `scenario` plays a given ordering on it, `search` tries
every ordering of some named requests, and `handlers` every ordering of the retries that reach a
service. `systems` follows those results from each service to the ones that it calls. Everything
here returns data, which the workflow's `lab_wording` module puts into words.
"""
