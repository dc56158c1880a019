"""Studies with a `tick`."""
