"""Boundary Lab: which orderings of events break a receiver's idempotency design."""
