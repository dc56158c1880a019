"""From a study's words for a file to a distribution, and a line that says what was read."""

import csv
from bisect import bisect_left
from collections import Counter
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from itertools import accumulate, islice
from math import ceil
from pathlib import Path

from receipt_gap.service.distributions import MAX_DRAW, Distribution, constant
from receipt_gap_workflow.latency import columns, exports
from receipt_gap_workflow.latency.measured import NANOSECOND, Percentiles, Samples, Unreadable
from receipt_gap_workflow.latency.tails import with_tail
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_seconds
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import duration_text, rough_duration

MAX_BYTES = 2 * 10**9
MAX_PLAIN_BYTES = 2 * 10**8
_READERS = {"csv": (columns.read, columns.OPTIONS), **exports.READERS}
_ALIASES = {"file": "csv", "label": "endpoint", "name": "endpoint"}
# Past this many different values they are rounded up to four figures, which keeps study.json small.
_EXACT_VALUES, _FOUR_FIGURES = 10_000, Context(prec=4, rounding=ROUND_CEILING)


def read(node: Node, folder: Path, tick: Fraction) -> tuple[str, Distribution, str]:
    """A line on what was read, the distribution, and what the file leaves open, if anything."""
    kinds = [kind for key in node.entries() if (kind := _ALIASES.get(key, key)) in _READERS]
    for tool in node.entries().keys() & exports.UNREAD.keys():
        node.fail(f"{tool} {exports.UNREAD[tool]}")
    if len(kinds) != 1:
        node.fail(f"name one file, as one of {', '.join(_READERS)}")
    reader, options = _READERS[kinds[0]]
    fields = node.fields((kinds[0], *options, "max"), aliases=_ALIASES)
    path = folder / fields.pop(kinds[0]).text()
    most = MAX_PLAIN_BYTES if kinds[0] == "csv" else MAX_BYTES
    try:
        if path.stat().st_size > most or not path.is_file():
            raise Unreadable(f"is not a file within the limit of {most:,} bytes")
        if path.name == "simulation.log":  # which may not even be text
            raise Unreadable(f"is Gatling's, which {exports.UNREAD['gatling']}")
        with path.open(encoding="utf-8-sig", newline="") as file:
            exports.refuse_unread(list(islice(file, 5)))
            file.seek(0)
            found = reader(file, fields)
        summary = _summary(path, found)
        tailed = with_tail(found, read_seconds(fields["max"]) if "max" in fields else None)
        _check_fits_tick(tailed.times, tick)
        times = replace(_in_ticks(tailed.times, tick), unseen=tailed.unseen)
        if not tailed.best_case:
            return summary + tailed.words, times, ""
        best_case = replace(_in_ticks(tailed.best_case, tick), unseen=Fraction(0))
        gap = f"{path.name} {tailed.gap}"
        return summary + tailed.words, replace(times, best_case=best_case), gap
    except OSError as error:
        node.fail(f"{path}: cannot be read: {error.strerror}")
    except UnicodeDecodeError:
        node.fail(f"{path}: is not text in UTF-8; save it as CSV UTF-8")
    except (Unreadable, csv.Error) as error:
        node.fail(f"{path}: {error}")


def _summary(path: Path, found: Samples | Percentiles) -> str:
    if isinstance(found, Samples):
        values = sorted(found.counts)
        seen = list(accumulate(found.counts[value] for value in values))
        if not seen or not seen[-1]:
            raise Unreadable("has no samples")
        count = seen[-1]
        figures = [values[bisect_left(seen, count * share / 100)] / 1e9 for share in (50, 99, 100)]
    else:
        step = NANOSECOND * ceil(found.marks[-1][1] / 100 + 1)
        count, curve = found.samples, _curve(found, step)
        figures = [float(curve.quantile(share) * step) for share in (0.5, 0.99, 1)]
    median, p99, longest = map(rough_duration, figures)
    return (
        f"{path.name}: {found.source}; {counted(count, 'sample')}, "
        f"median {median}, p99 {p99}, maximum {longest}"
    )


def _check_fits_tick(found: Samples | Percentiles, tick: Fraction) -> None:
    longest = max(found.counts) * NANOSECOND if isinstance(found, Samples) else found.marks[-1][1]
    if longest / tick > MAX_DRAW:
        raise Unreadable(
            f"a sample of {duration_text(longest)} is past the limit of {MAX_DRAW:,} ticks; "
            "check the column and the unit"
        )
    if isinstance(found, Percentiles):
        return
    ticks_in, nanoseconds = (NANOSECOND / tick).as_integer_ratio()
    brief = sum(n for own, n in found.counts.items() if 0 < 2 * own * ticks_in < nanoseconds)
    if 2 * brief > found.counts.total():
        raise Unreadable(
            f"most samples round to no ticks of {duration_text(tick)}; "
            "use a finer tick, or check the unit"
        )


def _in_ticks(found: Samples | Percentiles, tick: Fraction) -> Distribution:
    if isinstance(found, Percentiles):
        return _curve(found, tick)
    ticks_in, nanoseconds = (NANOSECOND / tick).as_integer_ratio()
    # Rounding up keeps the share of samples above any timeout exact.
    counts: Counter[int] = Counter()
    for own, times in found.counts.items():
        counts[-(-own * ticks_in // nanoseconds)] += times
    if len(counts) > _EXACT_VALUES:
        exact, counts = counts, Counter()
        for ticks, times in exact.items():
            counts[int(_FOUR_FIGURES.create_decimal(ticks))] += times
    values, weights = zip(*sorted(counts.items()), strict=True)
    return Distribution("samples", values, weights)


def _curve(found: Percentiles, tick: Fraction) -> Distribution:
    marks = [(share, seconds / tick) for share, seconds in found.marks if share or seconds]
    shares, ticks = zip(*marks, strict=True)
    if len(set(shares)) == 1:
        return constant(ceil(ticks[-1]))
    if set(shares) == {0, 1}:
        return Distribution("uniform", (ceil(ticks[0]), ceil(ticks[-1])))
    try:
        return Distribution("percentiles", ticks, shares)
    except ValueError:
        raise Unreadable("its percentiles do not rise, so it is not a whole export") from None
