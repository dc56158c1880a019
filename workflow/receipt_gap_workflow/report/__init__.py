"""report.html, and the charts and diagrams that the replay shares."""
