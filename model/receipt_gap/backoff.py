"""The waits between attempts, which both models describe in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import Literal

from receipt_gap.fields import (
    REQUIRED,
    Checked,
    Count,
    Custom,
    Duration,
    Flag,
    Many,
    Number,
    Part,
    declared,
    keys_of,
)
from receipt_gap.model import MAX_TICKS

Key = Literal["none", "per-operation", "per-call", "per-attempt"]
JITTERS = {
    "none": (Fraction(1), Fraction(1)),
    "full": (Fraction(0), Fraction(1)),
    "equal": (Fraction(1, 2), Fraction(1)),
}
MAX_ROWS = 10_000  # The longest table of waits.
# The largest denominator of a wait. It is far too fine to change the tick that the wait rounds to.
_FINEST = 2**256


def nearest_tick(ticks: Fraction | int) -> int:
    """Round to the nearest whole tick, with halves rounded up."""
    return (2 * ticks.numerator + ticks.denominator) // (2 * ticks.denominator)


@dataclass(frozen=True)
class Backoff(Checked):
    """Exponential backoff with jitter.

    The wait before retry n is min(base * factor^(n-1), cap), times a uniform draw from `jitter`.
    """

    base: Fraction = declared(Duration(), Fraction(0), "the first wait", absent="required")
    factor: Fraction = declared(Number(1, 1000), Fraction(2), "how each wait grows")
    cap: Fraction | None = declared(Duration(none=("none",)), None, "the longest, before jitter")
    jitter: tuple[Fraction, Fraction] = declared(
        Custom(Many(Number(0, 100)), "`none`, `full`, `equal` or `[low, high]`"),
        JITTERS["none"],
        "the range that each wait is multiplied by: `full` is 0 to 1, and `equal` 0.5 to 1",
        absent="none",
    )
    jitters_first: bool = declared(Flag(), True, "whether the first wait has it", is_internal=True)

    def exact_waits(self) -> Iterator[tuple[Fraction, Fraction]]:
        """Yield the shortest and longest length of each wait, up to the one that repeats."""
        ceiling = Fraction(MAX_TICKS if self.cap is None else self.cap)
        wait = min(Fraction(self.base), ceiling)
        jitter = self.jitter if self.jitters_first else JITTERS["none"]
        while True:
            low, high = (min(wait * share, Fraction(MAX_TICKS)) for share in jitter)
            yield low, high
            next_wait = min(wait * self.factor, ceiling)
            # Without rounding, a factor of 1.001 would add ten bits to each wait's denominator.
            if next_wait.denominator > _FINEST:
                next_wait = min(Fraction(ceil(next_wait * _FINEST), _FINEST), ceiling)
            if (next_wait, jitter) == (wait, self.jitter):
                return
            wait, jitter = next_wait, self.jitter

    def waits(self) -> Iterator[tuple[int, int]]:
        """Yield the same ranges as `exact_waits`, in whole ticks."""
        return ((nearest_tick(low), nearest_tick(high)) for low, high in self.exact_waits())


ATTEMPTS = Count(1, 10**9, none=("unlimited",))
BACKOFF = Custom(Part(Backoff), "keys, or `none`", parts=tuple(keys_of(Backoff)))


@dataclass(frozen=True)
class Wrapper:
    """An outer loop that calls the client again once it gives up."""

    attempts: int | None = declared(ATTEMPTS, REQUIRED, "how many times it calls")
    backoff: Backoff = declared(BACKOFF, Backoff(), "its waits between calls", absent="no wait")


def check_length(levels_off: bool, attempts: int | None) -> None:
    """Raise a ValueError if these attempts need more different waits than a table holds."""
    if not levels_off and (attempts is None or attempts > MAX_ROWS):
        raise ValueError(
            f"the waits still change after {MAX_ROWS:,} attempts; "
            "give fewer attempts, or a backoff that reaches its cap sooner"
        )
