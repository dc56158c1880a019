"""What a study keeps of each latency file that it reads.

This is kept out of latency/, so that the readers there stay out of a shard's cache key.
"""

from typing import NamedTuple

from receipt_gap.service.distributions import Distribution


class Reading(NamedTuple):
    """The distribution that was taken from a file of latencies."""

    request: str  # a hash of the study's own words for it
    summary: str
    distribution: Distribution
    gap: str = ""  # if it has a best case: what the file cannot show, and what to do about that
