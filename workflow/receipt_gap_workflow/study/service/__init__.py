"""Reading, storing, describing and running studies of the service model, which have a `tick`."""
