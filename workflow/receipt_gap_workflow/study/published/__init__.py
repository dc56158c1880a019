"""Studies with no `tick`."""
