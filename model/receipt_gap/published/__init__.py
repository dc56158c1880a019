"""The published model's kernels, tables and arithmetic. They gain no more rules."""
