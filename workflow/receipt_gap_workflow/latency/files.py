"""Reading the latency file that a study names, as a distribution in ticks."""

import csv
from bisect import bisect_left
from collections import Counter
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from itertools import accumulate, islice
from math import ceil
from pathlib import Path
from typing import NamedTuple

from receipt_gap.service.distributions import MAX_DRAW, Distribution, constant
from receipt_gap_workflow.latency import exports, plain_csv
from receipt_gap_workflow.latency.measurements import (
    NANOSECOND,
    Latencies,
    Percentiles,
    Samples,
    Unreadable,
    bound_tail,
)
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_seconds
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import duration_text, rough_duration

MAX_BYTES = 2 * 10**9
MAX_PLAIN_BYTES = 2 * 10**8
_FORMATS = {"csv": exports.Format(plain_csv.read, plain_csv.OPTIONS), **exports.FORMATS}
_ALIASES = {"file": "csv", "label": "endpoint", "name": "endpoint"}
# Past this many different values they are rounded up to four figures, which keeps study.json small.
_MAX_EXACT_VALUES = 10_000
_FOUR_FIGURES = Context(prec=4, rounding=ROUND_CEILING)


class LatencyFile(NamedTuple):
    """What was taken from a latency file."""

    summary: str  # one line on what was read
    distribution: Distribution
    gap: str  # if the distribution has a best case: what the file cannot show, and what to do


def read(node: Node, folder: Path, tick: Fraction) -> LatencyFile:
    """Read the file that `node` names, such as {k6: results.csv, endpoint: /pay}."""
    format_name = _format_named_in(node)
    known_keys = (format_name, *_FORMATS[format_name].options, "max", "cut_off_at")
    options = node.fields(known_keys, aliases=_ALIASES)
    path = folder / options.pop(format_name).text()
    try:
        latencies = _read_latencies(path, format_name, options)
        summary = _summary(path, latencies)
        maximum = read_seconds(options["max"]) if "max" in options else None
        timeout = read_seconds(options["cut_off_at"]) if "cut_off_at" in options else None
        bounded = bound_tail(latencies, maximum, timeout)
        _check_fits_tick(bounded.worst_case, tick)
        distribution = replace(_in_ticks(bounded.worst_case, tick), unseen=bounded.unseen)
        if bounded.best_case is None:
            return LatencyFile(summary + bounded.remark, distribution, "")
        best_case = replace(_in_ticks(bounded.best_case, tick), unseen=Fraction(0))
        distribution = replace(distribution, best_case=best_case)
        return LatencyFile(summary + bounded.remark, distribution, f"{path.name} {bounded.gap}")
    except OSError as error:
        node.fail(f"{path}: cannot be read: {error.strerror}")
    except UnicodeDecodeError:
        node.fail(f"{path}: is not text in UTF-8; save it as CSV UTF-8")
    except (Unreadable, csv.Error) as error:
        node.fail(f"{path}: {error}")


def _format_named_in(node: Node) -> str:
    keys = [_ALIASES.get(key, key) for key in node.entries()]
    for key in keys:
        if key in exports.UNSUPPORTED_TOOLS:
            node.fail(f"{key} {exports.UNSUPPORTED_TOOLS[key]}")
    format_names = [key for key in keys if key in _FORMATS]
    if len(format_names) != 1:
        node.fail(f"name one file, as one of {', '.join(_FORMATS)}")
    return format_names[0]


def _read_latencies(path: Path, format_name: str, options: exports.Options) -> Latencies:
    max_bytes = MAX_PLAIN_BYTES if format_name == "csv" else MAX_BYTES
    if path.stat().st_size > max_bytes or not path.is_file():
        raise Unreadable(f"is not a file within the limit of {max_bytes:,} bytes")
    if path.name == "simulation.log":  # Its name must tell, since it may not even be text.
        raise Unreadable(f"is Gatling's, which {exports.UNSUPPORTED_TOOLS['gatling']}")
    with path.open(encoding="utf-8-sig", newline="") as file:
        exports.refuse_unsupported(list(islice(file, 5)))
        file.seek(0)
        return _FORMATS[format_name].read(file, options)


def _summary(path: Path, latencies: Latencies) -> str:
    if isinstance(latencies, Samples):
        count, values = latencies.counts.total(), sorted(latencies.counts)
        if not count:
            raise Unreadable("has no samples")
        running_totals = list(accumulate(latencies.counts[value] for value in values))
        places = [bisect_left(running_totals, count * percent / 100) for percent in (50, 99, 100)]
        seconds = [values[place] / 1e9 for place in places]
    else:
        fine_tick = NANOSECOND * ceil(latencies.longest / 100 + 1)
        count, curve = latencies.samples, _curve(latencies, fine_tick)
        seconds = [float(curve.quantile(share) * fine_tick) for share in (0.5, 0.99, 1)]
    median, p99, longest = map(rough_duration, seconds)
    return (
        f"{path.name}: {latencies.source}; {counted(count, 'sample')}, "
        f"median {median}, p99 {p99}, maximum {longest}"
    )


def _check_fits_tick(latencies: Latencies, tick: Fraction) -> None:
    if latencies.longest / tick > MAX_DRAW:
        raise Unreadable(
            f"a sample of {duration_text(latencies.longest)} is past the limit of "
            f"{MAX_DRAW:,} ticks; check the column and the unit"
        )
    if isinstance(latencies, Percentiles):
        return
    half_a_tick = ceil(tick / NANOSECOND / 2)
    too_short = sum(count for value, count in latencies.counts.items() if 0 < value < half_a_tick)
    if 2 * too_short > latencies.counts.total():
        raise Unreadable(
            f"most samples round to no ticks of {duration_text(tick)}; "
            "use a finer tick, or check the unit"
        )


def _in_ticks(latencies: Latencies, tick: Fraction) -> Distribution:
    if isinstance(latencies, Percentiles):
        return _curve(latencies, tick)
    # Rounding up keeps the share of samples above any timeout exact. Integers keep it quick.
    numerator, denominator = (NANOSECOND / tick).as_integer_ratio()
    counts: Counter[int] = Counter()
    for nanoseconds, count in latencies.counts.items():
        counts[(nanoseconds * numerator + denominator - 1) // denominator] += count
    if len(counts) > _MAX_EXACT_VALUES:
        exact_counts, counts = counts, Counter()
        for ticks, count in exact_counts.items():
            counts[int(_FOUR_FIGURES.create_decimal(ticks))] += count
    values, weights = zip(*sorted(counts.items()), strict=True)
    return Distribution("samples", values, weights)


def _curve(table: Percentiles, tick: Fraction) -> Distribution:
    marks = [(share, seconds / tick) for share, seconds in table.marks if share or seconds]
    shares, ticks = zip(*marks, strict=True)
    if len(set(shares)) == 1:
        return constant(ceil(ticks[-1]))
    if set(shares) == {0, 1}:
        return Distribution("uniform", (ceil(ticks[0]), ceil(ticks[-1])))
    try:
        return Distribution("percentiles", ticks, shares)
    except ValueError:
        raise Unreadable("its percentiles do not rise, so it is not a whole export") from None
