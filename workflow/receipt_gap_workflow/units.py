"""Durations as people write and read them."""

from decimal import Decimal
from fractions import Fraction

_SPELLINGS = {
    Fraction(1, 10**9): "ns nanosecond nanoseconds nanos",
    Fraction(1, 10**6): "us \u00b5s \u03bcs usec microsecond microseconds micros",
    Fraction(1, 10**3): "ms msec millisecond milliseconds millis",
    Fraction(1): "s sec secs second seconds",
    Fraction(60): "min m mins minute minutes",
    Fraction(3600): "h hr hrs hour hours",
    Fraction(86400): "d day days",
}
SECONDS_IN = {name: seconds for seconds, names in _SPELLINGS.items() for name in names.split()}


def decimal_text(value: Fraction) -> str:
    return format((Decimal(value.numerator) / value.denominator).normalize(), "f")


def duration_text(seconds: Fraction) -> str:
    if seconds >= 3600 and seconds % 3600 == 0:
        return f"{seconds // 3600}h"
    unit = next((unit for unit in ("s", "ms", "us") if seconds >= SECONDS_IN[unit]), "ns")
    return f"{decimal_text(seconds / SECONDS_IN[unit])}{unit}" if seconds else "0s"


def time_text(ticks: int | Fraction, tick: Fraction | None) -> str:
    """A duration if ticks have a length, and otherwise a count of ticks."""
    return duration_text(ticks * tick) if tick else decimal_text(Fraction(ticks))
