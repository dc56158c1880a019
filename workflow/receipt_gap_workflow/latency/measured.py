"""What a reader finds in a file, before it is put in ticks."""

from collections import Counter
from fractions import Fraction
from typing import NamedTuple

NANOSECOND = Fraction(1, 10**9)


class Unreadable(Exception):
    """The cause, without the file's name."""


class Samples(NamedTuple):
    source: str  # which column, rows and unit
    counts: Counter[int]  # by nanoseconds
    cut_off: Counter[int] | None = None  # those of them that the tool marks as timed out
    # If its values are the tops of a histogram's buckets, the same requests at the bottoms.
    bucket_bottoms: Counter[int] | None = None
    hides_failures: bool = False  # and does not say how many there were


class Percentiles(NamedTuple):
    source: str
    samples: int
    marks: list[tuple[Fraction, Fraction]]  # (share, seconds), in rising order
