"""Distributions of times, and the tables of whole numbers that draws are made from.

The tables are built in decimal arithmetic, which is the same on every machine.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from math import ceil, floor
from statistics import NormalDist
from typing import NamedTuple

from receipt_gap.backoff import nearest_tick
from receipt_gap.fields import CHANCE, REQUIRED, Choice, Duration, Itself, Many, declared

ROLLS = 2**62
FRACTION_BITS = 20  # a table's values are in 2^-20ths of a tick
MAX_DRAW = 10**12  # ticks
MAX_BANDS = 2**17
KINDS = ("uniform", "exponential", "percentiles", "samples")

_DECIMALS = Context(prec=40)
_PI = Decimal("3.141592653589793238462643383279502884197")
_END_SHARE = Fraction(1, 100_000)  # `min` and `max` stand this far from the ends
_FARTHEST_Z = 7  # a tail with no `max` is followed to about one draw in 10^12
_Z_STEPS, _EXPONENTIAL_STEPS, _EXPONENTIAL_MEANS = 16, 64, 28
_TICK = 1 << FRACTION_BITS

Ticks = Fraction | int


class Band(NamedTuple):
    """Takes the rolls below `end` that no earlier band took, evenly over `width` from `low`."""

    end: int
    low: int
    width: int


@dataclass(frozen=True)
class Distribution:
    """`ticks` holds a uniform's two ends, an exponential's mean, or the values in rising order.

    `weights` holds each percentile's share (0 for `min`, 1 for `max`), or each sample's count.
    """

    kind: str = declared(Choice(KINDS), REQUIRED, "its family")
    ticks: tuple[Ticks, ...] = declared(Many(Duration()), REQUIRED, "its values")
    weights: tuple[Ticks, ...] = declared(Many(Duration()), (), "a number for each value")
    unseen: Fraction | None = declared(
        CHANCE, None, "if it was measured, the share that may be slower than it shows", since=3
    )
    best_case: "Distribution | None" = declared(
        Itself(),
        None,
        "if it takes times that a file leaves open at their slowest, the same at their fastest",
        since=4,
    )

    def __post_init__(self) -> None:
        count = {"uniform": 2, "exponential": 1}.get(self.kind, len(self.weights))
        if self.kind not in KINDS or not 0 < len(self.ticks) == count <= MAX_BANDS:
            raise ValueError("a distribution's kind and values do not fit together")
        if any(a > b for a, b in pairwise((0, *self.ticks, MAX_DRAW))):
            raise ValueError(f"a distribution's values must rise, from 0 to {MAX_DRAW:,} ticks")
        if self.kind == "samples" and min(self.weights) <= 0:
            raise ValueError("each sample needs a count above zero")
        if self.kind == "percentiles" and (
            any(a > b for a, b in pairwise((0, *self.weights, 1))) or len(set(self.weights)) < 2
        ):
            raise ValueError("there must be two percentiles or more, in rising order")

    @property
    def shortest(self) -> Ticks:
        has_floor = self.kind in ("uniform", "samples") or self.weights[:1] == (0,)
        return self.ticks[0] if has_floor else 0

    @property
    def longest(self) -> Ticks | None:
        """None if the tail has no end."""
        has_end = self.kind in ("uniform", "samples") or self.weights[-1:] == (1,)
        return self.ticks[-1] if has_end else None

    def outlasting(self, timeout: int | None) -> "Distribution":
        """Samples that pile up at this very timeout were cut off by it, and so took longer."""
        if (
            self.kind != "samples"
            or self.unseen is None
            or timeout is None
            or timeout not in self.ticks
        ):
            return self
        if self.best_case and timeout not in self.best_case.ticks:
            return self  # the pile is a bucket's top, and none of its requests took longer
        counts = dict(zip(self.ticks, self.weights, strict=True))
        is_pile = counts[timeout] > max(2 * counts.get(timeout - 1, 0), 1)
        if not (self.unseen if timeout == self.ticks[-1] else is_pile):
            return self
        return replace(self, ticks=tuple(own + (own == timeout) for own in self.ticks))

    def quantile(self, share: float) -> int:
        own, roll = bands(self), min(int(share * ROLLS), ROLLS - 1)
        index = bisect_left(own, roll, key=lambda band: band.end)
        start, (end, low, width) = own[index - 1].end if index else 0, own[index]
        return (low + max(width - 1, 0) * (roll - start) // (end - start)) >> FRACTION_BITS


def whole_ticks(ticks: Ticks | None) -> int | None:
    return None if ticks is None else nearest_tick(Fraction(ticks))


def constant(ticks: Ticks) -> Distribution:
    return Distribution("uniform", (ticks, ticks))


INSTANT = constant(0)


@lru_cache(maxsize=256)
def bands(distribution: Distribution) -> list[Band]:
    ticks, weights = distribution.ticks, distribution.weights
    match distribution.kind:
        case "uniform":
            low, high = (nearest_tick(Fraction(end)) for end in ticks)
            return [
                Band(
                    ROLLS,
                    low << FRACTION_BITS,
                    (high - low + 1) << FRACTION_BITS if high > low else 0,
                )
            ]
        case "samples":
            total = sum(weights)
            ends = (int(seen * ROLLS // total) for seen in accumulate(weights))
            return [
                Band(end, ceil(t) << FRACTION_BITS, 0) for end, t in zip(ends, ticks, strict=True)
            ]
        case "exponential":
            return exponential_bands(Fraction(ticks[0]), offset=_TICK // 2)
    with localcontext(_DECIMALS):
        # Rounding up keeps the share of draws above each given percentile exact.
        return _joined(list(_percentile_knots(distribution)), offset=_TICK - 1)


def exponential_bands(mean: Fraction, offset: int = 0) -> list[Band]:
    step = mean * _TICK / _EXPONENTIAL_STEPS
    knots = [
        (end, step.numerator * n // step.denominator) for n, end in enumerate(_exponential_ends())
    ]
    return _joined(knots, offset)


@cache
def _exponential_ends() -> list[int]:
    with localcontext(_DECIMALS):
        ratio = (Decimal(-1) / _EXPONENTIAL_STEPS).exp()
        return [int((1 - ratio**n) * ROLLS) for n in range(_EXPONENTIAL_STEPS * _EXPONENTIAL_MEANS)]


def _joined(knots: list[tuple[int, int]], offset: int) -> list[Band]:
    """Straight lines between (roll, value) knots, and flat before the first and after the last."""
    knots = [(roll, min(value, MAX_DRAW << FRACTION_BITS)) for roll, value in knots]
    knots = [(0, knots[0][1]), *knots, (ROLLS, knots[-1][1])]
    return [
        Band(end, low + offset, max(high - low, 0))
        for (start, low), (end, high) in pairwise(knots)
        if end > start
    ]


def _percentile_knots(distribution: Distribution) -> Iterator[tuple[int, int]]:
    """Straight lines in log time against the normal quantile, through each percentile."""
    given = [Fraction(share) for share in distribution.weights]
    inner = [share for share in given if 0 < share < 1] or [Fraction(1, 2)]
    ends = {0: min(_END_SHARE, inner[0] / 10), 1: 1 - min(_END_SHARE, (1 - inner[-1]) / 10)}
    shares = [ends.get(share, share) for share in given]  # type: ignore[call-overload]
    values = [max(int(ticks * _TICK), 1) for ticks in distribution.ticks]
    line = [(_normal_quantile(s), Decimal(v).ln()) for s, v in zip(shares, values, strict=True)]
    sloped = [(start, end) for start, end in pairwise(line) if start[0] < end[0]]
    if given[0] > 0:
        yield from _along(*sloped[0], Decimal(-_FARTHEST_Z), line[0][0])
    for index, (share, value) in enumerate(zip(shares, values, strict=True)):
        if index:
            yield from _along(line[index - 1], line[index], line[index - 1][0], line[index][0])
        yield int(share * ROLLS), value
    if given[-1] < 1:
        yield from _along(*sloped[-1], line[-1][0], Decimal(_FARTHEST_Z))


def _along(
    one: tuple[Decimal, Decimal], other: tuple[Decimal, Decimal], start: Decimal, end: Decimal
) -> Iterator[tuple[int, int]]:
    """Knots on the line through two points, strictly between two normal quantiles."""
    for step in range(floor(start * _Z_STEPS) + 1, ceil(end * _Z_STEPS)):
        z = Decimal(step) / _Z_STEPS
        log = one[1] + (other[1] - one[1]) * (z - one[0]) / (other[0] - one[0])
        yield int(_normal_share(z) * ROLLS), int(min(log, Decimal(50)).exp())


def _density(z: Decimal) -> Decimal:
    return (-z * z / 2).exp() / (2 * _PI).sqrt()


@cache
def _normal_share(z: Decimal) -> Decimal:
    total, term, odd = Decimal(0), z, 1
    while total + term != total:
        total, odd = total + term, odd + 2
        term *= z * z / odd
    return Decimal("0.5") + _density(z) * total


@cache
def _normal_quantile(share: Fraction) -> Decimal:
    """The float is only a first guess, and Newton's steps leave nothing of it."""
    z, wanted = Decimal(NormalDist().inv_cdf(float(share))), Decimal(share.numerator)
    for _ in range(3):
        z -= (_normal_share(z) - wanted / share.denominator) / _density(z)
    return z.quantize(Decimal("1e-20"))
