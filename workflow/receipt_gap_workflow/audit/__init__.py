"""Checking results without trusting them."""
