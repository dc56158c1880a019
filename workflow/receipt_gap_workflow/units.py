"""Durations and numbers as people write and read them."""

from decimal import Decimal
from fractions import Fraction
from math import ceil, floor, log10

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


def rough_duration(seconds: float) -> str:
    """To three figures, for a measurement rather than a setting."""
    units = (("d", 2), ("h", 2), ("min", 10), ("s", 1), ("ms", 1), ("us", 0))
    unit = next(unit for unit, least in units if seconds >= least * SECONDS_IN[unit])
    return f"{float(f'{seconds / float(SECONDS_IN[unit]):.3g}'):,g}{unit if seconds else 's'}"


def duration_text(seconds: Fraction) -> str:
    if seconds >= 3600 and seconds % 3600 == 0:
        return f"{seconds // 3600}h"
    unit = next((unit for unit in ("s", "ms", "us") if seconds >= SECONDS_IN[unit]), "ns")
    return f"{decimal_text(round(seconds / SECONDS_IN[unit], 9))}{unit}" if seconds else "0s"


def time_text(ticks: int | Fraction, tick: Fraction | None) -> str:
    """A duration if ticks have a length, and otherwise a count of ticks."""
    return duration_text(Fraction(ticks) * tick) if tick else decimal_text(Fraction(ticks))


def number(value: float) -> str:
    """Three decimals, or as many as it takes for "nearly" not to read as "exactly"."""
    gap = round(abs(value - round(value)), 10)
    decimals = max(3, (abs(value) < 1) - floor(log10(gap))) if gap else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(share: float) -> str:
    """Three figures, or as many as it takes for "nearly all" not to read as 100%."""
    if not 0 < share < 1:
        return f"{share:.0%}"
    decimals = max(2 - floor(log10(100 * share)), 1 - floor(log10(100 * (1 - share))))
    return f"{100 * share:.{max(decimals, 1)}f}".rstrip("0").rstrip(".") + "%"


def size_text(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{ceil(count / 1e6)} MB"
