"""report.html, which shows a whole study on one page."""

from pathlib import Path

TEMPLATES = Path(__file__).with_name("templates")
