"""One module for each Snakemake rule, under the name of the rule.

Each has a function `run`, whose parameters are the options in the rule's shell command.
"""
