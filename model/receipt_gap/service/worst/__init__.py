"""The worst case of a study: what can happen under any seed, however unlikely.

`bounds` does the arithmetic for one stack of retry layers. `graphs` turns those bounds into the
threats that each service faces, as a system for the lab. `unstated` fills in what the study leaves
unsaid, and `assessment` puts the three together. A lone receiver is a graph with one node.
"""
