"""The files of a results folder, written from tallies and typed summaries."""
