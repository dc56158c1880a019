"""The service model with the worst luck, by arithmetic and by the lab."""
