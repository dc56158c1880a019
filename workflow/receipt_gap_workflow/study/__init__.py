"""A study: its file, its stored form, its limits, and the two models that can run it."""
