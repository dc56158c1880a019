"""A study: its file, its stored form, its limits, and the two engines that can run it."""
