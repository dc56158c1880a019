"""The service model's rules, in one source that runs both interpreted and compiled."""
