"""Results for people to read: the terminal text, the report and the diagrams."""
