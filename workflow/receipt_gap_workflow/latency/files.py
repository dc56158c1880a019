"""Reading the latency file that a study names, as a distribution in ticks."""

from collections import Counter
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from itertools import islice
from math import ceil
from pathlib import Path

from receipt_gap.service.distributions import MAX_DRAW, Distribution, constant
from receipt_gap_workflow.latency import exports, plain_csv
from receipt_gap_workflow.latency.measurements import (
    NANOSECOND,
    Bounds,
    Latencies,
    Percentiles,
    Samples,
    Unreadable,
    bound_tail,
    quantiles,
)
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.reading.durations import read_seconds
from receipt_gap_workflow.readings import Reading
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import duration_text, rough_duration

MAX_BYTES = 2 * 10**9
MAX_PLAIN_BYTES = 2 * 10**8
_FORMATS = {"csv": exports.Format(plain_csv.read, plain_csv.OPTIONS), **exports.FORMATS}
_ALIASES = {"file": "csv", "label": "endpoint", "name": "endpoint"}
# Past this many different values they are rounded up to four figures, which keeps study.json small.
_MAX_EXACT_VALUES = 10_000
_FOUR_FIGURES = Context(prec=4, rounding=ROUND_CEILING)


def read(node: Node, request: str, folder: Path, tick: Fraction) -> Reading:
    """Read the file that `node` names, such as {k6: results.csv, endpoint: /pay}."""
    format_name = _format_named_in(node)
    known_keys = (format_name, *_FORMATS[format_name].options, "max", "cut_off_at")
    options = node.fields(known_keys, aliases=_ALIASES)
    path = folder / options.pop(format_name).text()
    maximum = read_seconds(options["max"]) if "max" in options else None
    timeout = read_seconds(options["cut_off_at"]) if "cut_off_at" in options else None
    try:
        latencies = _read_latencies(path, format_name, options)
        summary = f"{path.name}: {_figures(latencies)}"
        bounds = bound_tail(latencies, maximum, timeout)
        distribution = _distribution(bounds, tick, has_max=maximum is not None)
    except OSError as error:
        node.fail(f"{path}: cannot be read: {error.strerror}")
    except UnicodeDecodeError:
        node.fail(f"{path}: is not text in UTF-8; save it as CSV UTF-8")
    except Unreadable as error:
        node.fail(f"{path}: line {error.line}: {error}" if error.line else f"{path}: {error}")
    summary += _remarks(latencies, bounds.cut_off, maximum)
    gap = f"{path.name} {_gap(latencies, bounds.cut_off)}" if bounds.best_case else ""
    return Reading(request, summary, distribution, gap)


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


def _figures(latencies: Latencies) -> str:
    """Say what was read, with the figures by which a user can see that it was read rightly."""
    if isinstance(latencies, Percentiles):
        fine_tick = NANOSECOND * ceil(latencies.longest / 100 + 1)
        curve = _curve(latencies, fine_tick)
        seconds = [float(curve.quantile(share) * fine_tick) for share in (0.5, 0.99, 1)]
    elif latencies.counts:
        seconds = [ns / 1e9 for ns in quantiles(latencies.counts, 50, 99, 100)]
    else:
        raise Unreadable("has no samples")
    median, p99, longest = map(rough_duration, seconds)
    return (
        f"{latencies.source}; {counted(latencies.requests, 'sample')}, "
        f"median {median}, p99 {p99}, maximum {longest}"
    )


def _remarks(latencies: Latencies, cut_off: int | None, maximum: Fraction | None) -> str:
    """Say what was made of the requests whose times the file does not show."""
    if cut_off is None:
        return "; give `sent`, or no limit can be met"
    remarks = ""
    if cut_off:
        up_to = "up to " if isinstance(latencies, Percentiles) else ""
        remarks += f"; {up_to}{counted(cut_off, 'sample')} cut off, and so at least that long"
    if maximum is not None:
        remarks += f"; whatever is slower is taken at the max of {duration_text(maximum)}"
    return remarks


def _gap(latencies: Latencies, cut_off: int | None) -> str:
    """Say why the worst case and the best differ, and what to do about it."""
    if isinstance(latencies, Samples) and latencies.bucket_bottoms:
        return (
            "shows only which bucket each request fell in; "
            "add buckets near your timeouts and limits, and one above the slowest request"
        )
    if cut_off:
        return (
            f"does not show how long its {counted(cut_off, 'cut-off request')} took; "
            "measure again with a longer timeout"
        )
    return (
        "has too few samples to show the slowest requests; "
        "measure more requests, or give a lower `max` if you know one"
    )


def _distribution(bounds: Bounds, tick: Fraction, has_max: bool) -> Distribution:
    """Return the worst case, with its best case and the share that may be slower than it shows."""
    cut_off, worst_case, best_case = bounds
    _check_fits_tick(worst_case, tick)
    distribution = _in_ticks(worst_case, tick)
    if cut_off is None:
        return replace(distribution, unseen=Fraction(1))
    unseen = Fraction(0) if has_max else Fraction(cut_off + 1, worst_case.requests + 1)
    at_best = replace(_in_ticks(best_case, tick), unseen=Fraction(0)) if best_case else None
    return replace(distribution, unseen=unseen, best_case=at_best)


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
