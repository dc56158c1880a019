"""Reading what users write: study files, scenario files, latency files and options."""
