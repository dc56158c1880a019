"""Tallies, confidence intervals, verdicts and the typed summary. It builds no sentences."""
