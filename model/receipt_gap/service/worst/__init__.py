"""The worst case of a study: what can happen under any seed, however unlikely.

There is one analysis, in which a lone receiver is a graph with one node. `bounds` does the
arithmetic for one stack of retry layers. `graphs` turns those bounds into the threats that each
service faces, as a system for the lab to judge. `unstated` fills in what the study leaves unsaid.

Two modules put questions to that analysis. `assessment` lets any message be lost, for `window` and
`lab check --study`. `variants` allows only the faults that have a chance, for a run's report. It
first has `failures` take from the system every retry that those faults cannot cause.
"""
