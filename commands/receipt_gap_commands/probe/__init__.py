"""Trying the lab's threats on a running service."""
