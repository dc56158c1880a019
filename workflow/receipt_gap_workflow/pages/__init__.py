"""The report and the interactive replay."""
