"""Distributions of times, and the integer tables from which the engine draws them.

A table is a piecewise-linear inverse CDF. It is built in decimal arithmetic, so that it is the same
on every machine.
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
from typing import Literal, NamedTuple, get_args

from receipt_gap.backoff import nearest_tick
from receipt_gap.fields import CHANCE, REQUIRED, Choice, Duration, Itself, Many, declared

ROLLS = 2**62  # A roll is a uniform random integer below this.
FRACTION_BITS = 20  # A table's values are in fixed point, with this many bits after the point.
MAX_DRAW = 10**12  # The longest time, in ticks.
MAX_BANDS = 2**17
Family = Literal["uniform", "exponential", "percentiles", "samples"]

_DECIMALS = Context(prec=40)
_PI = Decimal("3.141592653589793238462643383279502884197")
_END_SHARE = Fraction(1, 100_000)  # `min` and `max` are taken as quantiles this far from 0 and 1.
_FARTHEST_Z = 7  # A tail with no `max` is followed to about one draw in 10^12.
_Z_STEPS = 16  # Bands per standard deviation, in a table of percentiles.
_EXPONENTIAL_STEPS = 64  # Bands per mean, in an exponential's table.
_EXPONENTIAL_MEANS = 28  # That table ends at this many times the mean.
_TICK = 1 << FRACTION_BITS

Ticks = Fraction | int


class Band(NamedTuple):
    """One piece of a table, which takes the rolls from the previous band's `end` up to its own.

    It spreads those rolls evenly over the values from `low` to `low + width`.
    """

    end: int
    low: int
    width: int


@dataclass(frozen=True)
class Distribution:
    """A distribution of times, in ticks.

    `ticks` holds a uniform's two ends, an exponential's mean, or the values in rising order.
    `weights` holds each percentile's share (0 for `min`, 1 for `max`), or each sample's count.
    """

    kind: Family = declared(Choice(), REQUIRED, "its family")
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
        if (
            self.kind not in get_args(Family)
            or len(self.ticks) != count
            or not 0 < count <= MAX_BANDS
        ):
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
        """The shortest time that can be drawn."""
        has_floor = self.kind in ("uniform", "samples") or self.weights[:1] == (0,)
        return self.ticks[0] if has_floor else 0

    @property
    def longest(self) -> Ticks | None:
        """The longest time that can be drawn, or None if the tail has no end."""
        has_end = self.kind in ("uniform", "samples") or self.weights[-1:] == (1,)
        return self.ticks[-1] if has_end else None

    def outlasting(self, timeout: int | None) -> "Distribution":
        """Return this distribution with any samples that a timeout cut off moved just past it.

        Measured samples that pile up at exactly the timeout are censored: they really took longer.
        """
        is_measured = self.kind == "samples" and self.unseen is not None
        if not is_measured or timeout is None or timeout not in self.ticks:
            return self
        if self.best_case and timeout not in self.best_case.ticks:
            return self  # The pile is a histogram bucket's top, and no request took longer.
        if timeout == self.ticks[-1]:
            is_censored = bool(self.unseen)
        else:
            counts = dict(zip(self.ticks, self.weights, strict=True))
            is_censored = counts[timeout] > max(2 * counts.get(timeout - 1, 0), 1)
        if not is_censored:
            return self
        moved = tuple(value + 1 if value == timeout else value for value in self.ticks)
        return replace(self, ticks=moved)

    def quantile(self, share: float) -> int:
        """Return the time in whole ticks that this share of the engine's draws does not exceed."""
        table, roll = bands(self), min(int(share * ROLLS), ROLLS - 1)
        index = bisect_left(table, roll, key=lambda band: band.end)
        start = table[index - 1].end if index else 0
        end, low, width = table[index]
        return (low + max(width - 1, 0) * (roll - start) // (end - start)) >> FRACTION_BITS


def whole_ticks(ticks: Ticks | None) -> int | None:
    """Round a time to the nearest tick, and leave None as it is."""
    return None if ticks is None else nearest_tick(ticks)


def constant(ticks: Ticks) -> Distribution:
    """Return the distribution that always gives this time."""
    return Distribution("uniform", (ticks, ticks))


INSTANT = constant(0)


@lru_cache(maxsize=256)
def bands(distribution: Distribution) -> list[Band]:
    """Return a distribution's table. It is cached, so do not change it."""
    ticks, weights = distribution.ticks, distribution.weights
    match distribution.kind:
        case "uniform":
            low, high = (nearest_tick(Fraction(end)) for end in ticks)
            width = high - low + 1 if high > low else 0
            return [Band(ROLLS, low * _TICK, width * _TICK)]
        case "samples":
            total = sum(weights)
            ends = (int(seen * ROLLS // total) for seen in accumulate(weights))
            return [Band(end, ceil(time) * _TICK, 0) for end, time in zip(ends, ticks, strict=True)]
        case "exponential":
            return exponential_bands(Fraction(ticks[0]), offset=_TICK // 2)
    with localcontext(_DECIMALS):
        # Rounding up keeps the share of draws above each given percentile exact.
        return _joined(list(_percentile_knots(distribution)), offset=_TICK - 1)


def exponential_bands(mean: Fraction, offset: int = 0) -> list[Band]:
    """Return an exponential's table, with `offset` added to each value to set its rounding."""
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
    """Join (roll, value) knots with straight bands, and add a flat band at each end."""
    knots = [(roll, min(value, MAX_DRAW << FRACTION_BITS)) for roll, value in knots]
    knots = [(0, knots[0][1]), *knots, (ROLLS, knots[-1][1])]
    return [
        Band(end, low + offset, max(high - low, 0))
        for (start, low), (end, high) in pairwise(knots)
        if end > start
    ]


class _Point(NamedTuple):
    z: Decimal
    log_time: Decimal


def _percentile_knots(distribution: Distribution) -> Iterator[tuple[int, int]]:
    """Yield the knots of a piecewise log-normal distribution through the given percentiles.

    That is a chain of straight lines, in the plane of log time against the normal quantile z.
    """
    given = [Fraction(share) for share in distribution.weights]
    inner = [share for share in given if 0 < share < 1] or [Fraction(1, 2)]
    # The shares 0 and 1 have an infinite z, so they are moved a little inward.
    lowest = min(_END_SHARE, inner[0] / 10)
    highest = 1 - min(_END_SHARE, (1 - inner[-1]) / 10)
    shares = [min(max(share, lowest), highest) for share in given]
    values = [max(int(ticks * _TICK), 1) for ticks in distribution.ticks]
    zs = [_normal_quantile(share) for share in shares]
    points = [_Point(z, Decimal(value).ln()) for z, value in zip(zs, values, strict=True)]
    sloped = [(start, end) for start, end in pairwise(points) if start.z < end.z]
    if given[0] > 0:
        yield from _along(*sloped[0], Decimal(-_FARTHEST_Z), zs[0])
    for index, (share, value) in enumerate(zip(shares, values, strict=True)):
        if index:
            yield from _along(points[index - 1], points[index], zs[index - 1], zs[index])
        yield int(share * ROLLS), value
    if given[-1] < 1:
        yield from _along(*sloped[-1], zs[-1], Decimal(_FARTHEST_Z))


def _along(one: _Point, other: _Point, start: Decimal, end: Decimal) -> Iterator[tuple[int, int]]:
    """Yield knots on the line through two points, for z strictly between `start` and `end`."""
    for step in range(floor(start * _Z_STEPS) + 1, ceil(end * _Z_STEPS)):
        z = Decimal(step) / _Z_STEPS
        log_time = one.log_time + (other.log_time - one.log_time) * (z - one.z) / (other.z - one.z)
        yield int(_normal_cdf(z) * ROLLS), int(min(log_time, Decimal(50)).exp())


def _density(z: Decimal) -> Decimal:
    return (-z * z / 2).exp() / (2 * _PI).sqrt()


@cache
def _normal_cdf(z: Decimal) -> Decimal:
    """Return the standard normal CDF, summing its Taylor series until it stops changing."""
    total, term, odd = Decimal(0), z, 1
    while total + term != total:
        total, odd = total + term, odd + 2
        term *= z * z / odd
    return Decimal("0.5") + _density(z) * total


@cache
def _normal_quantile(share: Fraction) -> Decimal:
    """Invert the normal CDF by Newton's method, which leaves no trace of the float guess."""
    z, wanted = Decimal(NormalDist().inv_cdf(float(share))), Decimal(share.numerator)
    for _ in range(3):
        z -= (_normal_cdf(z) - wanted / share.denominator) / _density(z)
    return z.quantize(Decimal("1e-20"))
