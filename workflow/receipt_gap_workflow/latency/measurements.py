"""The latencies that a reader finds in a file, and bounds on those that the file cannot show.

A request that was cut off at a timeout really took longer than its row says, and the next request
is slower than all n samples with chance 1/(n + 1). Given a `max`, the worst case places both at
that `max`. The best case has only the measured requests, each as fast as the file allows.
"""

from collections import Counter
from fractions import Fraction
from itertools import accumulate, compress
from math import ceil
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray

from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import duration_text

NANOSECOND = Fraction(1, 10**9)

_TOO_FEW_SAMPLES = (
    "has too few samples to show the slowest requests; "
    "measure more requests, or give a lower `max` if you know one"
)
_ONLY_BUCKETS = (
    "shows only which bucket each request fell in; "
    "add buckets near your timeouts and limits, and one above the slowest request"
)


class Unreadable(Exception):
    """A latency file cannot be read rightly. The message is to follow the file's name."""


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


class Percentiles(NamedTuple):
    """A table of percentiles over `samples` requests."""

    source: str
    samples: int
    marks: list[tuple[Fraction, Fraction]]  # (share, seconds), in rising order

    @property
    def longest(self) -> Fraction:
        """The slowest sample, in seconds."""
        return self.marks[-1][1]


Latencies = Samples | Percentiles


class Bounded(NamedTuple):
    """A file's latencies, with what it cannot show taken at its worst and at its best."""

    worst_case: Latencies
    unseen: Fraction  # the share of requests that may take any longer than that
    remark: str  # to be added to the line that says what was read
    best_case: Latencies | None = None  # None if no request was moved to its worst
    gap: str = ""  # why the two cases differ and what to do, in words that follow the file's name


def bound_tail(latencies: Latencies, maximum: Fraction | None, timeout: Fraction | None) -> Bounded:
    """Allow for cut-off and unseen requests.

    `maximum` is the file's `max` and `timeout` is its `cut_off_at`, in seconds, if they are given.
    """
    if maximum is not None and maximum < latencies.longest:
        longest = duration_text(latencies.longest)
        raise Unreadable(f"has a sample of {longest}, above its `max`; raise that")
    if isinstance(latencies, Percentiles):
        return _bound_percentiles(latencies, maximum, timeout)
    bounded = _bound_samples(latencies, maximum, timeout)
    if latencies.bucket_bottoms:
        best_case = latencies._replace(counts=latencies.bucket_bottoms)
        return bounded._replace(best_case=best_case, gap=_ONLY_BUCKETS)
    return bounded


def _bound_percentiles(
    table: Percentiles, maximum: Fraction | None, timeout: Fraction | None
) -> Bounded:
    share = _share_piled_at_the_top(table)
    if timeout is not None and timeout <= table.longest:
        surely_answered = [share for share, seconds in table.marks if seconds < timeout]
        share = max(share, 1 - max(surely_answered, default=Fraction(0)))
    cut_off = ceil(share * table.samples)
    unseen = Fraction(cut_off + 1, table.samples + 1)
    remark = f"; up to {_cut_off_remark(cut_off)}" if cut_off else ""
    if maximum is None:
        return Bounded(table, unseen, remark)
    marks = [(min(share, 1 - unseen), seconds) for share, seconds in table.marks]
    marks += [(1 - unseen, maximum), (Fraction(1), maximum)]
    worst_case = table._replace(marks=marks)
    return Bounded(worst_case, Fraction(0), remark + _max_remark(maximum), table, _gap(cut_off))


def _bound_samples(samples: Samples, maximum: Fraction | None, timeout: Fraction | None) -> Bounded:
    if samples.hides_failures and maximum is not None:
        raise Unreadable("does not show how many requests failed, so `max` needs `sent` beside it")
    if samples.hides_failures:
        return Bounded(samples, Fraction(1), "; give `sent`, or no limit can be met")
    cut_off = samples.cut_off or Counter()
    if not samples.bucket_bottoms:  # In a histogram, a pile means nothing.
        cut_off = cut_off or _samples_piled_at_the_top(samples.counts)
        rest = samples.counts - cut_off if cut_off else samples.counts
        cut_off = cut_off | _samples_piled_before_a_drop(rest)
    if timeout is not None:
        late = {ns: count for ns, count in samples.counts.items() if ns >= timeout / NANOSECOND}
        cut_off = cut_off | Counter(late)
    count = cut_off.total()
    remark = f"; {_cut_off_remark(count)}" if count else ""
    if maximum is None:
        return Bounded(samples, Fraction(count + 1, samples.counts.total() + 1), remark)

    slowest, answered = ceil(maximum / NANOSECOND), samples.counts - cut_off
    at_worst = answered + Counter({slowest: count + 1})
    at_best = answered.copy()
    for nanoseconds, requests in cut_off.items():
        # A request that was cut off outlasted that timeout, if only by a nanosecond.
        at_best[min(nanoseconds + 1, slowest)] += requests
    return Bounded(
        worst_case=samples._replace(counts=at_worst),
        unseen=Fraction(0),
        remark=remark + _max_remark(maximum),
        best_case=samples._replace(counts=at_best),
        gap=_gap(count),
    )


def _cut_off_remark(count: int) -> str:
    return f"{counted(count, 'sample')} cut off, and so at least that long"


def _max_remark(maximum: Fraction) -> str:
    return f"; whatever is slower is taken at the max of {duration_text(maximum)}"


def _gap(cut_off: int) -> str:
    if not cut_off:
        return _TOO_FEW_SAMPLES
    return (
        f"does not show how long its {counted(cut_off, 'cut-off request')} took; "
        "measure again with a longer timeout"
    )


def _samples_piled_at_the_top(counts: Counter[int]) -> Counter[int]:
    """Return the samples that look cut off at a timeout.

    A timeout leaves more samples in the top hundredth of the range than in the nine hundredths
    below it. It also stands far above the usual request, which the top of a narrow spread does not.
    """
    top = max(counts)
    pile = Counter({value: count for value, count in counts.items() if 100 * value >= 99 * top})
    rest = sorted(counts.keys() - pile.keys())
    just_below = sum(counts[value] for value in rest if 10 * value >= 9 * top)
    if not rest or pile.total() <= max(just_below, 1):
        return Counter()
    half = (counts.total() - pile.total()) / 2
    running_totals = zip(rest, accumulate(counts[value] for value in rest), strict=True)
    median = next(value for value, total in running_totals if total >= half)
    return pile if top >= 2 * median else Counter()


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
    pile_starts = table.longest * Fraction(95, 100)
    below = [(share, seconds) for share, seconds in table.marks if seconds < pile_starts]
    if not below:
        return Fraction(0)
    first_share = table.marks[len(below)][0]
    import numpy as np

    shares, times = np.array(table.marks, dtype=float).T
    band = np.interp([0.85 * times[-1], 0.95 * times[-1]], times, shares)
    is_a_pile = 1 - first_share > band[1] - band[0] and (1 - first_share) * table.samples >= 2
    usual = np.interp(float(first_share) / 2, shares, times)
    # The pile may start anywhere after the last percentile that is below it.
    return 1 - below[-1][0] if is_a_pile and table.longest >= 2 * usual else Fraction(0)
