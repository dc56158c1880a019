"""Charts and diagrams in SVG, which the report and the replay share."""
