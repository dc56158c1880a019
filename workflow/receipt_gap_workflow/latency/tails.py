"""What a file cannot show: how long its cut-off requests took, and the next one will take.

The next request is slower than all n with chance 1/(n + 1). With a `max`, that share and the
cut-off ones are taken at it, which is the worst that they can be. The best case has only the
requests that were measured, each as fast as the file allows.
"""

from collections import Counter
from fractions import Fraction
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from receipt_gap_workflow.latency.measured import NANOSECOND, Percentiles, Samples, Unreadable
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import duration_text

_TOO_FEW = (
    "has too few samples to show the slowest requests; "
    "measure more requests, or give a lower `max` if you know one"
)
_ONLY_BUCKETS = (
    "shows only which bucket each request fell in; "
    "add buckets near your timeouts and limits, and one above the slowest request"
)


class Tailed(NamedTuple):
    times: Samples | Percentiles
    unseen: Fraction  # the share of requests that may take any longer
    words: str
    best_case: Samples | Percentiles | None = None  # if `times` has any request at its worst
    gap: str = ""  # why the two cases differ and what to do, in words that follow the file's name


def with_tail(found: Samples | Percentiles, longest: Fraction | None) -> Tailed:
    is_samples = isinstance(found, Samples)
    top = max(found.counts) * NANOSECOND if isinstance(found, Samples) else found.marks[-1][1]
    if longest is not None and longest < top:
        raise Unreadable(f"has a sample of {duration_text(top)}, above its `max`; raise that")
    tail = _of_samples if is_samples else _of_percentiles
    return tail(found, longest)  # type: ignore[arg-type]


def _of_percentiles(found: Percentiles, longest: Fraction | None) -> Tailed:
    if longest is None:
        return Tailed(found, Fraction(1, found.samples + 1), "")
    seen = Fraction(found.samples, found.samples + 1)
    marks = [(min(share, seen), seconds) for share, seconds in found.marks]
    marks += [(seen, longest), (Fraction(1), longest)]
    return Tailed(found._replace(marks=marks), Fraction(0), _bounded(longest), found, _TOO_FEW)


def _of_samples(found: Samples, longest: Fraction | None) -> Tailed:
    bottoms = found.bucket_bottoms  # in a histogram, a pile at one value means nothing
    cut_off = found.cut_off or (Counter() if bottoms else _pile_at_the_top(found.counts))
    count = cut_off.total()
    words = f"; {counted(count, 'sample')} cut off, and so at least that long" if count else ""
    if longest is None and found.hides_failures:
        return Tailed(found, Fraction(1), "; give `sent`, or no limit can be met")
    if longest is None:
        tailed = Tailed(found, Fraction(count + 1, found.counts.total() + 1), words)
    else:
        slowest, answered = ceil(longest / NANOSECOND), found.counts - cut_off
        worst = found._replace(counts=answered + Counter({slowest: count + 1}))
        # A request that was cut off outlasted that timeout, if only by a nanosecond.
        best = answered.copy()
        for nanoseconds, requests in cut_off.items():
            best[min(nanoseconds + 1, slowest)] += requests
        gap = _cut_off_gap(count) if count else _TOO_FEW
        words += _bounded(longest)
        tailed = Tailed(worst, Fraction(0), words, found._replace(counts=best), gap)
    if bottoms:
        return tailed._replace(best_case=found._replace(counts=bottoms), gap=_ONLY_BUCKETS)
    return tailed


def _cut_off_gap(count: int) -> str:
    return (
        f"does not show how long its {counted(count, 'cut-off request')} took; "
        "measure again with a longer timeout"
    )


def _bounded(longest: Fraction) -> str:
    return f"; whatever is slower is taken at the max of {duration_text(longest)}"


def _pile_at_the_top(counts: Counter[int]) -> Counter[int]:
    """A timeout leaves more samples in the top hundredth of the range than in the nine below it.

    It also stands far above the usual request, as the top of a narrow spread does not.
    """
    top = max(counts)
    pile = Counter({value: n for value, n in counts.items() if 100 * value >= 99 * top})
    rest = sorted(counts.keys() - pile.keys())
    below = sum(counts[value] for value in rest if 10 * value >= 9 * top)
    if not rest or pile.total() <= max(below, 1):
        return Counter()
    half = (counts.total() - pile.total()) / 2
    seen = zip(rest, accumulate(counts[value] for value in rest), strict=True)
    median = next(value for value, so_far in seen if so_far >= half)
    return pile if top >= 2 * median else Counter()
