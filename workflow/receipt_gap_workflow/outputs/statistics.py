"""Statistics over seeds, from exact counts.

Sums are integers, and what scipy gives is cut to six figures before use, so that no figure moves
with the sharding or with the last bits of a library.
"""

from bisect import bisect_left
from collections import Counter
from functools import cache
from itertools import accumulate
from math import sqrt

from scipy.special import betaincinv, stdtrit

from receipt_gap_workflow.study import Json, Limit

QUANTILES = (5, 25, 50, 75, 95, 99)


def _six_figures(value: float) -> float:
    return float(f"{value:.6g}")


def _tidy(value: float) -> float:
    return int(value) if value.is_integer() else value


@cache
def _t_multiplier(seeds: int) -> float:
    return _six_figures(stdtrit(seeds - 1, 0.975))


def describe(counts: Counter[int], signed: bool = False) -> Json:
    """`counts` says how many seeds gave each value. The interval is Student's, for the mean."""
    values, seeds = sorted(counts), counts.total()
    total = sum(value * times for value, times in counts.items())
    mean, interval = total / seeds, None
    if seeds > 1:
        squares = sum(value * value * times for value, times in counts.items())
        error = sqrt((seeds * squares - total * total) / (seeds * seeds * (seeds - 1)))
        low, high = mean - _t_multiplier(seeds) * error, mean + _t_multiplier(seeds) * error
        interval = [_tidy(round(end, 10)) for end in (low if signed else max(low, 0.0), high)]
    seen = [100 * times for times in accumulate(counts[value] for value in values)]
    return {
        "mean": _tidy(mean),
        "min": values[0],
        "max": values[-1],
        "ci95": interval,
        "quantiles": {f"p{q}": values[bisect_left(seen, q * seeds)] for q in QUANTILES},
    }


def describe_difference(counts: Counter[int]) -> Json:
    """A win is a seed in which the first policy has more, whether or not more is better."""
    wins = sum(times for value, times in counts.items() if value > 0)
    signs = {"wins": wins, "ties": counts[0], "losses": counts.total() - wins - counts[0]}
    return describe(counts, signed=True) | signs


@cache
def exact_interval(count: int, seeds: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a share."""
    low = betaincinv(count, seeds - count + 1, 0.025) if count else 0.0
    high = betaincinv(count + 1, seeds - count, 0.975) if count < seeds else 1.0
    # Near 1, six figures would round a small chance of the opposite to none.
    return _share_figure(low), _share_figure(high)


def _share_figure(share: float) -> float:
    return _tidy(_six_figures(share) if share < 0.99 else round(1 - _six_figures(1 - share), 15))


def describe_share(counts: Counter[int]) -> Json:
    """The share of seeds whose value is above zero."""
    seeds = counts.total()
    count = seeds - counts[0]
    return {
        "count": count,
        "share": _tidy(count / seeds),
        "ci95": list(exact_interval(count, seeds)),
    }


def judge(limit: Limit, figure: Json, seeds: int) -> Json:
    interval = figure["ci95"]
    if interval and "mean" in figure:
        # However little the seeds spread, a share of worlds too rare to be seen may differ by 1.
        mean, unseen = figure["mean"], exact_interval(0, seeds)[1]
        ends = max(min(interval[0], mean - unseen), 0), max(interval[1], mean + unseen)
        interval = [round(end, 10) for end in ends]
    verdict = "undecided"
    if interval:
        low, high = interval
        if high < limit.bound if limit.side == "below" else low > limit.bound:
            verdict = "meets"
        elif low >= limit.bound if limit.side == "below" else high <= limit.bound:
            verdict = "fails"
    return {**limit._asdict(), "ci95": interval, "verdict": verdict}
