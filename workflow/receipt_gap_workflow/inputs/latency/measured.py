"""What a reader finds in a file, before it is put in ticks."""

from collections import Counter
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple


class Unreadable(Exception):
    """The cause, without the file's name."""


class Samples(NamedTuple):
    source: str  # which column, rows and unit
    counts: Counter[Decimal]  # by seconds


class Percentiles(NamedTuple):
    source: str
    samples: int
    marks: list[tuple[Fraction, Fraction]]  # (share, seconds), in rising order


def decimal_of(seconds: Fraction) -> Decimal:
    return Decimal(seconds.numerator) / seconds.denominator
