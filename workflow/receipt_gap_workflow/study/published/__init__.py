"""Reading, storing, describing and running studies of the published model, which have no `tick`."""
