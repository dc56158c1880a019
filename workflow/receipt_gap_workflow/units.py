"""Durations and numbers as people write and read them."""

from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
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


# Each unit of a rough duration, the seconds from which it is used, and its length in seconds.
_ROUGH_UNITS = [
    (unit, float(least * SECONDS_IN[unit]), float(SECONDS_IN[unit]))
    for unit, least in (("d", 2), ("h", 2), ("min", 10), ("s", 1), ("ms", 1), ("us", 0))
]


def decimal_text(value: Fraction) -> str:
    """Write a fraction in decimal, with no exponent or trailing zeros."""
    return format((Decimal(value.numerator) / value.denominator).normalize(), "f")


def rough_duration(seconds: float) -> str:
    """Write a measured duration to three figures."""
    if not seconds:
        return "0s"
    unit, length = next((unit, length) for unit, least, length in _ROUGH_UNITS if seconds >= least)
    three_figures = float(f"{seconds / length:.3g}")
    return f"{three_figures:,g}{unit}"


@lru_cache(maxsize=1024)
def duration_text(seconds: Fraction) -> str:
    """Write a duration that the user set, with no rounding that they would notice."""
    if not seconds:
        return "0s"
    if seconds >= 3600 and seconds % 3600 == 0:
        return f"{seconds // 3600}h"
    unit = next((unit for unit in ("s", "ms", "us") if seconds >= SECONDS_IN[unit]), "ns")
    return f"{decimal_text(round(seconds / SECONDS_IN[unit], 9))}{unit}"


def time_text(ticks: int | Fraction, tick: Fraction | None) -> str:
    """Write a duration if ticks have a length, and otherwise a count of ticks."""
    return duration_text(Fraction(ticks) * tick) if tick else decimal_text(Fraction(ticks))


def clock_text(ticks: int, tick: Fraction | None) -> str:
    """Write a time of a run exactly. From two minutes on, it is split up, as in "13h 40min 51s"."""
    if not tick or ticks * tick < 2 * SECONDS_IN["min"]:
        return time_text(ticks, tick)
    parts, left = [], ticks * tick
    for unit in ("d", "h", "min") if left >= 2 * SECONDS_IN["d"] else ("h", "min"):
        count, left = divmod(left, SECONDS_IN[unit])
        parts += [f"{count}{unit}"] if count else []
    return " ".join([*parts, f"{decimal_text(left)}s"] if left else parts)


def number(value: float) -> str:
    """Write three decimals, or as many as it takes for "nearly whole" not to read as whole."""
    gap = round(abs(value - round(value)), 10)
    if not gap:
        return f"{value:,.0f}"
    figures_of_gap = 2 if abs(value) < 1 else 1
    decimals = max(3, figures_of_gap - 1 - floor(log10(gap)))
    return f"{value:,.{decimals}f}".rstrip("0").rstrip(".")


def percent(share: float) -> str:
    """Write three figures, or as many as it takes for "nearly all" not to read as 100%."""
    if not 0 < share < 1:
        return f"{share:.0%}"
    decimals = max(2 - floor(log10(100 * share)), 1 - floor(log10(100 * (1 - share))), 1)
    return f"{100 * share:.{decimals}f}".rstrip("0").rstrip(".") + "%"


def size_text(count: int) -> str:
    """Write a number of bytes in gigabytes, or in megabytes rounded up."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{ceil(count / 1e6)} MB"
