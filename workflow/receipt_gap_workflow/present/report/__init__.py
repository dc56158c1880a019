"""report.html, which shows a whole study on one page."""
