"""Statistics from exact counts, which say how many samples gave each value.

Sums are integers, and what a library gives is cut to six figures before use, so that no figure
moves with the sharding or with the last bits of a library.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cache, lru_cache
from itertools import accumulate
from math import ceil, log, sqrt
from typing import TypeVar

import numpy as np

from receipt_gap_workflow.study.measures import QUANTILES
from receipt_gap_workflow.text import Json

Interval = tuple[float, float]
N = TypeVar("N", int, float)

_TAIL = 0.025
_MOST_SEEDS = 10**12
_ENOUGH_TO_SPREAD = 10
# How much of its stake a test bets on each sample, and the share of the stake that each test has.
_BETS = 0.5 ** np.arange(21)
_STAKES = np.array([1 / 2, *[1 / 40] * 20])
_GAPS_A_HALVING, _HALVINGS = 256, 64


def _six_figures(value: float) -> float:
    return float(f"{value:.6g}")


def tidy(value: float) -> float:
    return int(value) if float(value).is_integer() else value


def twelve_figures(value: float) -> float:
    return tidy(float(f"{value:.12g}"))


def rounded(interval: Interval, scale: float = 1) -> Interval:
    low, high = (twelve_figures(end * scale) for end in interval)
    return low, high


def total_of(counts: Mapping[int, N]) -> N:
    return sum(value * times for value, times in counts.items())


def mean_of(counts: Mapping[int, float]) -> float:
    return total_of(counts) / sum(counts.values())


def quantile(counts: Counter[int], share: Fraction, unbounded: int = 0) -> int | None:
    """The lowest value that at least this share do not exceed. None if it is an unbounded one."""
    values = sorted(counts)
    seen = list(accumulate(counts[value] * share.denominator for value in values))
    index = bisect_left(seen, share.numerator * (counts.total() + unbounded))
    return values[index] if index < len(values) else None


@cache
def _t_multiplier(samples: int) -> float:
    from scipy.special import stdtrit  # slow to load, and most jobs never come here

    return _six_figures(stdtrit(samples - 1, 1 - _TAIL))


def student_interval(counts: Counter[int]) -> Interval:
    samples, total = counts.total(), total_of(counts)
    squares = sum(value * value * times for value, times in counts.items())
    error = sqrt((samples * squares - total * total) / (samples * samples * (samples - 1)))
    mean, margin = total / samples, _t_multiplier(samples) * error
    return mean - margin, mean + margin


@cache
def exact_interval(count: int, samples: int) -> Interval:
    """Clopper and Pearson's 95% interval for a share."""
    from scipy.special import betaincinv

    low = betaincinv(count, samples - count + 1, _TAIL) if count else 0.0
    high = betaincinv(count + 1, samples - count, 1 - _TAIL) if count < samples else 1.0
    return _share_figure(low), _share_figure(high)


def _share_figure(share: float) -> float:
    # Near 1, six figures would round a small chance of the opposite to none.
    return tidy(_six_figures(share) if share < 0.99 else round(1 - _six_figures(1 - share), 15))


def sure_interval(counts: Mapping[int, float], floor: int, ceiling: int) -> Interval:
    """A 95% interval for the mean of any distribution between these bounds, whatever its tail.

    A mean is ruled out once bets against it, which would be fair if it were true, have multiplied
    their stake forty times. Markov's inequality gives that one chance in forty. Counts that are not
    whole stand for pooled shares, for which only this bound holds.
    """
    floor, ceiling = min(floor, *counts), max(ceiling, floor + 1, *counts)
    if ceiling - floor == 1 and all(isinstance(times, int) for times in counts.values()):
        low, high = exact_interval(counts.get(ceiling, 0), sum(counts.values()))
        return floor + low, floor + high
    seen = sorted((value, times) for value, times in counts.items() if times)
    above = _room_above(tuple((ceiling - value, times) for value, times in seen))
    below = _room_above(tuple((value - floor, times) for value, times in seen))
    return max(mean_of(counts) - below, floor), min(mean_of(counts) + above, ceiling)


@lru_cache(maxsize=2**14)
def _room_above(distances: tuple[tuple[int, float], ...]) -> float:
    """How much nearer a bound the mean may be, given each sample's distance from that bound."""
    gaps, times = np.array(distances, np.float64).T
    mean_gap = mean_of(dict(distances))

    def room(step: int) -> float:
        return _six_figures(mean_gap * 0.5 ** (step / _GAPS_A_HALVING))

    def is_possible(step: int) -> bool:
        with np.errstate(divide="ignore", invalid="ignore"):
            gains = np.log1p(np.outer(_BETS, gaps / (mean_gap - room(step)) - 1)) @ times
        return bool(np.logaddexp.reduce(gains + np.log(_STAKES)) < -log(_TAIL))

    if not mean_gap:
        return 0
    steps = range(1, _GAPS_A_HALVING * _HALVINGS)
    ruled_out = bisect_left(steps, True, key=is_possible)
    return room(ruled_out) if ruled_out else mean_gap


def shows_its_spread(counts: Counter[int]) -> bool:
    """Whether enough samples differ from the commonest for Student's interval to mean anything."""
    samples = counts.total()
    differing = samples - max(counts.values())
    return differing >= (_ENOUGH_TO_SPREAD if samples >= 2 * _ENOUGH_TO_SPREAD else 1)


def describe(
    counts: Counter[int], floor: int, otherwise: Callable[[], Interval], may_tip: bool = False
) -> Json:
    """The interval is Student's, unless a measure hardly varies or a rare seed may be far out."""
    interval = None
    if counts.total() > 1:
        is_regular = shows_its_spread(counts) and not may_tip
        low, high = student_interval(counts) if is_regular else otherwise()
        interval = list(rounded((max(low, floor), high)))
    return {
        "mean": tidy(mean_of(counts)),
        "min": min(counts),
        "max": max(counts),
        "ci95": interval,
        "quantiles": {f"p{q}": quantile(counts, Fraction(q, 100)) for q in QUANTILES},
    }


def seeds_for(is_enough: Callable[[int], bool], seeds: int) -> int | None:
    """About how many would do, if they are like these. The test is given a number of repeats."""
    repeats = [ceil(1.1**step) for step in range(1, 300) if seeds * 1.1**step < _MOST_SEEDS]
    index = bisect_left(repeats, True, key=is_enough)
    return seeds * repeats[index] if index < len(repeats) else None


def seeds_needed(counts: Counter[int], floor: int, ceiling: int) -> int | None:
    """None if the sure interval is of use already: it spans a tenth at most of all that can be."""

    def is_of_use(repeats: int) -> bool:
        low, high = sure_interval({v: n * repeats for v, n in counts.items()}, floor, ceiling)
        return 10 * (high - low) <= max(ceiling, *counts) - min(floor, *counts)

    return None if is_of_use(1) else seeds_for(is_of_use, counts.total())


def signs(differences: Counter[int]) -> Json:
    """A win is a seed in which the first policy has more, whether or not more is better."""
    wins = sum(times for value, times in differences.items() if value > 0)
    ties = differences[0]
    return {"wins": wins, "ties": ties, "losses": differences.total() - wins - ties}


def describe_share(count: int, seeds: int) -> Json:
    interval = list(exact_interval(count, seeds))
    return {"count": count, "share": tidy(count / seeds), "ci95": interval}
