"""The latencies that a reader finds in a file, and bounds on those that the file cannot show.

A request that was cut off at a timeout really took longer than its row says, and the next request
is slower than all n samples with chance 1/(n + 1). Given a `max`, the worst case places both at
that `max`. The best case has only the measured requests, each as fast as the file allows.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from itertools import accumulate, compress
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray

from receipt_gap_workflow.units import duration_text

NANOSECOND = Fraction(1, 10**9)


class Unreadable(Exception):
    """A file of durations cannot be read rightly. The message follows the file's name and line."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


class Samples(NamedTuple):
    """Latencies of single requests. Each counter is keyed by nanoseconds."""

    source: str  # which column, rows and unit were read
    counts: Counter[int]
    cut_off: Counter[int] | None = None  # those of them that the tool marks as timed out
    # If `counts` has the tops of a histogram's buckets, this has the same requests at the bottoms.
    bucket_bottoms: Counter[int] | None = None
    hides_failures: bool = False  # whether the file leaves out an unknown number of requests

    @property
    def longest(self) -> Fraction:
        """The slowest sample, in seconds."""
        return max(self.counts) * NANOSECOND

    @property
    def requests(self) -> int:
        """How many requests were measured."""
        return self.counts.total()


class Percentiles(NamedTuple):
    """A table of percentiles over so many requests."""

    source: str
    requests: int
    marks: list[tuple[Fraction, Fraction]]  # (share, seconds), in rising order

    @property
    def longest(self) -> Fraction:
        """The slowest sample, in seconds."""
        return self.marks[-1][1]


Latencies = Samples | Percentiles


class Bounds(NamedTuple):
    """A file's latencies, with what it cannot show taken at its worst and at its best."""

    # How many requests were cut off, or in a table of percentiles can have been. None if unknown.
    cut_off: int | None
    worst_case: Latencies
    best_case: Latencies | None = None  # None if no request was moved to its worst


def quantiles(counts: Mapping[int, int], *percentages: int) -> list[int]:
    """For each percentage, return the least value that so many of the values do not exceed."""
    values = sorted(counts)
    running_totals = list(accumulate(counts[value] for value in values))
    ranks = (running_totals[-1] * percentage / 100 for percentage in percentages)
    return [values[bisect_left(running_totals, rank)] for rank in ranks]


def bound_tail(latencies: Latencies, maximum: Fraction | None, timeout: Fraction | None) -> Bounds:
    """Allow for cut-off and unseen requests.

    `maximum` is the file's `max` and `timeout` is its `cut_off_at`, in seconds, if they are given.
    A request that was cut off outlasted its row, if only by a nanosecond. That holds even for a row
    at the `max`, or else a timeout that was seen to run out would never do so in a run.
    """
    if maximum is not None and maximum < latencies.longest:
        longest = duration_text(latencies.longest)
        raise Unreadable(f"has a sample of {longest}, above its `max`; raise that")
    if isinstance(latencies, Percentiles):
        return _bound_percentiles(latencies, maximum, timeout)
    if not latencies.hides_failures:
        return _bound_samples(latencies, maximum, timeout)
    if maximum is not None:
        raise Unreadable("does not show how many requests failed, so `max` needs `sent` beside it")
    return Bounds(None, latencies)


def _bound_percentiles(
    table: Percentiles, maximum: Fraction | None, timeout: Fraction | None
) -> Bounds:
    share_cut_off = _share_piled_at_the_top(table)
    if timeout is not None and timeout <= table.longest:
        surely_answered = [share for share, seconds in table.marks if seconds < timeout]
        share_cut_off = max(share_cut_off, 1 - max(surely_answered, default=Fraction(0)))
    cut_off = ceil(share_cut_off * table.requests)
    if maximum is None:
        return Bounds(cut_off, table)
    slowest = max(maximum, table.longest + NANOSECOND) if cut_off else maximum
    answered = 1 - Fraction(cut_off + 1, table.requests + 1)
    marks = [(min(share, answered), seconds) for share, seconds in table.marks]
    marks += [(answered, slowest), (Fraction(1), slowest)]
    return Bounds(cut_off, table._replace(marks=marks), table)


def _bound_samples(samples: Samples, maximum: Fraction | None, timeout: Fraction | None) -> Bounds:
    cut_off = samples.cut_off or Counter()
    if not samples.bucket_bottoms:  # In a histogram, a pile means nothing.
        cut_off = cut_off or _samples_piled_at_the_top(samples.counts)
        rest = samples.counts - cut_off if cut_off else samples.counts
        cut_off = cut_off | _samples_piled_before_a_drop(rest)
    if timeout is not None:
        earliest = ceil(timeout / NANOSECOND)
        cut_off = cut_off | Counter({ns: n for ns, n in samples.counts.items() if ns >= earliest})

    at_worst, at_best = samples.counts, samples.bucket_bottoms
    if maximum is not None:
        answered = samples.counts - cut_off
        just_after = Counter({nanoseconds + 1: count for nanoseconds, count in cut_off.items()})
        slowest = max([ceil(maximum / NANOSECOND), *just_after])
        at_worst = answered + Counter({slowest: cut_off.total() + 1})
        at_best = at_best or answered + just_after
    best_case = samples._replace(counts=at_best) if at_best else None
    return Bounds(cut_off.total(), samples._replace(counts=at_worst), best_case)


def _samples_piled_at_the_top(counts: Counter[int]) -> Counter[int]:
    """Return the samples that look cut off at a timeout.

    A timeout leaves more samples in the top hundredth of the range than in the nine hundredths
    below it. It also stands far above the usual request, which the top of a narrow spread does not.
    """
    top = max(counts)
    pile = Counter({value: count for value, count in counts.items() if 100 * value >= 99 * top})
    rest = {value: count for value, count in counts.items() if value not in pile}
    just_below = sum(count for value, count in rest.items() if 10 * value >= 9 * top)
    is_a_pile = rest and pile.total() > max(just_below, 1) and top >= 2 * quantiles(rest, 50)[0]
    return pile if is_a_pile else Counter()


def _samples_piled_before_a_drop(counts: Counter[int]) -> Counter[int]:
    """Return the samples in any spike that interrupts a continuous spread and has little after it.

    This finds a timeout that fires a little late, or that a few requests did not have. The spike
    must be eight times as dense as the samples just below it.
    """
    import numpy as np  # a study with no file of latencies starts faster without it

    values = np.fromiter(counts, dtype=float)
    order = values.argsort()
    values = values[order]
    running_totals = np.append(0, np.fromiter(counts.values(), dtype=np.int64)[order].cumsum())

    def between(low: float, high: float) -> "NDArray[np.int64]":
        """For each value, count the samples from `low` times it to just under `high` times it."""
        starts, ends = values.searchsorted(low * values), values.searchsorted(high * values)
        return np.asarray(running_totals[ends] - running_totals[starts])

    spike, pile, after = between(1, 1.005), between(1, 1.03), between(1.03, 1e9)
    usual_in_spike = between(0.85, 1) / 30
    distinct_below = np.arange(len(values)) - values.searchsorted(values / 2)
    is_start = (spike >= 8 * usual_in_spike + 8) & (pile >= 2 * after) & (distinct_below >= 10)
    is_start &= pile <= running_totals[-1] / 2
    starts = values[is_start]
    if not len(starts):
        return Counter()
    nearest_start = starts[np.maximum(starts.searchsorted(values, side="right") - 1, 0)]
    is_piled = (nearest_start <= values) & (values < 1.03 * nearest_start)
    return Counter({value: counts[value] for value in compress(sorted(counts), is_piled)})


def _share_piled_at_the_top(table: Percentiles) -> Fraction:
    """Return the largest share of requests that a timeout can have cut off, or 0 if none did.

    The test is the one for samples, over wider bands, since Locust rounds to two figures.
    """
    import numpy as np

    pile_starts = table.longest * Fraction(95, 100)
    below = [(share, seconds) for share, seconds in table.marks if seconds < pile_starts]
    if not below:
        return Fraction(0)
    share_in_pile = 1 - table.marks[len(below)][0]
    shares, times = np.array(table.marks, dtype=float).T
    band_start, band_end = np.interp([0.85 * times[-1], 0.95 * times[-1]], times, shares)
    is_a_pile = share_in_pile > band_end - band_start and share_in_pile * table.requests >= 2
    usual = np.interp(float(1 - share_in_pile) / 2, shares, times)
    # The pile may start anywhere after the last percentile that is below it.
    return 1 - below[-1][0] if is_a_pile and table.longest >= 2 * usual else Fraction(0)
