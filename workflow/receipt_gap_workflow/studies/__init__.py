"""A resolved study: what it is, how it is stored, how large it is, and its limits."""
