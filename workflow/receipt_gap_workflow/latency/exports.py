"""Reading load tools' exports, each by its known shape. Every request that was sent counts."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain, pairwise
from math import ceil
from typing import Literal, NamedTuple, TextIO

from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.latency.cells import Column, DecimalMark, commonest_delimiter, csv_rows
from receipt_gap_workflow.latency.headings import is_latency_unit, unit_of
from receipt_gap_workflow.latency.measurements import (
    NANOSECOND,
    Latencies,
    Percentiles,
    Samples,
    Unreadable,
)
from receipt_gap_workflow.reading.document import NUMBER, Node
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import SECONDS_IN

Options = Mapping[str, Node]
_Record = tuple[int, dict[str, str]]  # the number of a row's line, and its cells by their headings
# What a row stands for. The last two are no request's time, and their words say why.
_RowKind = Literal["answered", "timed out", "never sent", "for a part of another request"]
_Labels = frozenset[tuple[str, str]]
_Buckets = dict[Fraction | None, Fraction]  # running counts by upper bound, where None is +Inf

# A pattern that the first lines of each tool's export have.
_SIGNATURES = {
    "jmeter": r"timeStamp\W+elapsed\W+label",
    "k6": r"metric_name\W+timestamp\W+metric_value",
    "hey": r"response-time\W+DNS\+dialup",
    "locust": r"Name\W+Request Count|Name\W+Requests/s",
    "hdr": r"Value(\(\w+\))?\W+Percentile\W+TotalCount",
    "prometheus": r'_bucket\{.*le="',
}
_AS_PERCENTILES = "give its percentiles, as in {p50: 120ms, p99: 2.5s, max: 30s}"
UNSUPPORTED_TOOLS = {
    "gatling": f"has no export with a row for each request; from its report, {_AS_PERCENTILES}",
    "oha": "leaves out every failed request; use a tool that keeps them, such as k6 --out csv",
    "vegeta": "is read from `vegeta report -type=hdrplot`; give that as {hdr: FILE}",
    "ab": f"writes no samples; {_AS_PERCENTILES}",
}
# Files that can be recognised but not read rightly, each with what to do instead.
_UNSUPPORTED_SIGNATURES = {
    r'^\s*\{.*"(metric|metrics|root_group)"|^\s*"(metrics|root_group)": *\{': (
        "is k6's JSON; export again with `k6 run --out csv=FILE`, and write {k6: FILE}"
    ),
    r"<testResults": (
        "is JMeter's XML; export again with -Jjmeter.save.saveservice.output_format=csv, "
        "and write {jmeter: FILE}"
    ),
    r"^(RUN|REQUEST|ASSERTION)\t": f"is Gatling's, which {UNSUPPORTED_TOOLS['gatling']}",
    r"request-start\W+DNS": f"is oha's, which {UNSUPPORTED_TOOLS['oha']}",
    r"Timestamp\W+User Count": (
        "is Locust's history, whose rows are moments and not requests; "
        "give the _stats.csv beside it as {locust: FILE}"
    ),
}
_TIMEOUT_STATUSES = ("408", "504", "524")  # A gateway gave up, and the work may have gone on.
_HEY_MAX_ROWS = 1_000_000
_K6_COUNTERS = re.compile(
    r"http_reqs|http_req_failed|iterations|data_\w+|vus\w*|checks|dropped_\w+"
)
_JMETER_PART = re.compile(r"(-\d+)+")  # what the label of a part adds to its request's
_JMETER_UNSENT = re.compile(r"Connect(Timeout)?Exception|UnknownHost|NoRouteToHost|URISyntax")
# The labels end at the first brace outside quotes, since an exemplar with its own may follow.
_BUCKET = re.compile(r'\s*([\w:]+)_bucket\{((?:[^"}]|"(?:[^"\\]|\\.)*")*)\}\s+(\S+)')
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')


class Format(NamedTuple):
    """A kind of latency file: its reader, and the options that a study may give for it."""

    read: Callable[[TextIO, Options], Latencies]
    options: tuple[str, ...]


def stated_unit(options: Options, implied: str | None, implied_by: str) -> str | None:
    """Return the study's `unit`, or else the one that the file implies. They must not disagree."""
    stated = options["unit"].choice(SECONDS_IN, "unit") if "unit" in options else None
    if implied and stated and SECONDS_IN[implied] != SECONDS_IN[stated]:
        raise Unreadable(f"{implied_by} disagrees with `unit: {stated}`; correct one")
    return stated or implied


def decimal_mark(options: Options, column: Column, delimiter: str) -> DecimalMark:
    """Return the study's `decimal`, or else the mark that the column shows."""
    if "decimal" not in options:
        return column.decimal_mark(delimiter, "add `decimal: point` or `comma`")
    return "comma" if options["decimal"].choice(("point", "comma")) == "comma" else "point"


def refuse_unsupported(head: Sequence[str]) -> None:
    """Refuse a file whose first lines show it to be an export that cannot be read rightly."""
    for signature, advice in _UNSUPPORTED_SIGNATURES.items():
        if any(re.search(signature, line[:2000]) for line in head):
            raise Unreadable(advice)


def refuse_known_export(head: Sequence[str]) -> None:
    """Refuse to read a load tool's export as a plain CSV, and say how to give it."""
    for tool, signature in _SIGNATURES.items():
        if any(re.search(signature, line[:2000]) for line in head):
            unit = ", unit: ms" if tool == "hdr" else ""
            raise Unreadable(
                f"is an export of {tool}, which holds round trips; "
                f"write `receiver: {{processing: {{{tool}: FILE{unit}}}}}`"
            )


def _records(lines: Iterator[str], tool: str, needed: Sequence[str]) -> Iterator[_Record]:
    """Yield the rows below the header. A spreadsheet may have changed the delimiter."""
    first = next(lines, "")
    rows = csv_rows(chain([first], lines), commonest_delimiter(first))
    spellings = {heading.lower(): heading for heading in needed}
    _, headings = next(rows, (0, []))
    header = [spellings.get(cell.strip().lower(), cell.strip()) for cell in headings]
    if missing := [heading for heading in needed if heading not in header]:
        raise Unreadable(f"has no column {missing[0]!r} in its first line, as {tool}'s export has")
    last_needed = max(map(header.index, needed))
    for line, cells in rows:
        if len(cells) <= last_needed:
            raise Unreadable(f"line {line} is cut short")
        yield line, dict(zip(header, cells, strict=False))


def _samples(
    records: Iterable[_Record],
    heading: str,
    unit: str,
    endpoint_heading: str,
    options: Options,
    kind_of: Callable[[dict[str, str]], _RowKind] = lambda _: "answered",
) -> Samples:
    """Collect the latencies under `heading`, of the study's `endpoint` or else of all endpoints."""
    wanted = options["endpoint"].text() if "endpoint" in options else None
    sent, timed_out, left_out = Column(), Column(), Counter[_RowKind]()
    endpoints: dict[str, None] = {}
    for line, record in records:
        endpoint, kind = record.get(endpoint_heading, ""), kind_of(record)
        is_wanted = wanted in (None, endpoint)
        if kind in ("never sent", "for a part of another request"):
            if is_wanted:
                left_out[kind] += 1
            continue
        endpoints[endpoint] = None
        if is_wanted:
            sent.add(record[heading].strip(), line)
            if kind == "timed out":
                timed_out.add(record[heading].strip(), line)
    less = "".join(f", less {counted(n, 'row')} {kind}" for kind, n in left_out.items())
    if not sent.counts and less:
        raise Unreadable(f"has no samples{less}")
    source = f"column {heading!r}, in {unit}"
    if wanted in endpoints:
        source += f", of {wanted!r}"
    elif wanted and endpoints:
        raise Unreadable(f"has no endpoint {wanted!r}; {suggest(wanted, endpoints)}")
    elif len(endpoints) > 1:
        source += f", of {len(endpoints):,} endpoints together"
    decimal = decimal_mark(options, sent, ",")
    counts, cut_off = sent.nanoseconds(unit, decimal), timed_out.nanoseconds(unit, decimal)
    return Samples(source + less, counts, cut_off)


def _is_zero(cell: str) -> bool:
    return not cell.strip("0., ")


def _jmeter(file: TextIO, options: Options) -> Samples:
    parent_label = None  # the label of the last row that was no part of another

    def kind_of(row: dict[str, str]) -> _RowKind:
        nonlocal parent_label
        label, code = row["label"], row.get("responseCode", "")
        if parent_label is not None and _JMETER_PART.fullmatch(label.removeprefix(parent_label)):
            return "for a part of another request"
        parent_label = label
        if code.strip() in _TIMEOUT_STATUSES:
            return "timed out"
        if not code.startswith("Non HTTP"):
            return "answered"
        if _is_zero(row["elapsed"]) or _JMETER_UNSENT.search(code):
            return "never sent"
        return "timed out" if "Timeout" in code else "answered"

    records = _records(file, "JMeter", ("elapsed", "label"))
    return _samples(records, "elapsed", "ms", "label", options, kind_of)


def _k6_row_kind(row: dict[str, str]) -> _RowKind:
    status = row.get("status", "").strip()
    if status in _TIMEOUT_STATUSES:
        return "timed out"
    if status != "0" or not row.get("error"):
        return "answered"
    if _is_zero(row["metric_value"]):
        return "never sent"
    return "timed out" if "timeout" in row["error"] else "answered"


def _k6(file: TextIO, options: Options) -> Samples:
    metric = options["metric"].text() if "metric" in options else "http_req_duration"
    if _K6_COUNTERS.fullmatch(metric):
        raise Unreadable(f"{metric} is a count, not a time; name one such as http_req_duration")
    # Nine rows in ten are other metrics, which are quicker blanked than parsed.
    lines = chain([next(file, "")], (line if metric in line else "\n" for line in file))
    records = _records(lines, "k6", ("metric_name", "metric_value"))
    of_metric = ((line, row) for line, row in records if row["metric_name"] == metric)
    samples = _samples(of_metric, "metric_value", "ms", "name", options, _k6_row_kind)
    if not samples.counts:
        raise Unreadable(f"has no samples of {metric}; name the one to read with `metric:`")
    return samples._replace(source=f"{metric}, {samples.source}")


def _hey(file: TextIO, options: Options) -> Samples:
    samples = _samples(_records(file, "hey", ("response-time",)), "response-time", "s", "", options)
    rows = samples.counts.total()
    if rows >= _HEY_MAX_ROWS:
        raise Unreadable(f"has only the first {_HEY_MAX_ROWS:,} requests of its run; send fewer")
    source = f"{samples.source} (hey writes no row for a request that failed)"
    if "sent" not in options or not rows:
        return samples._replace(source=source, hides_failures=True)
    # A request may have failed at any time, so it counts as cut off as early as any was answered.
    failed = +Counter({min(samples.counts): options["sent"].count(rows, 10**15) - rows})
    return Samples(source, samples.counts + failed, failed)


def _number(text: str, line: int) -> Fraction:
    if not re.fullmatch(NUMBER, text.strip()) or text.strip().startswith("-"):
        raise Unreadable(f"{text!r:.60} is not a number", line)
    return Fraction(text)


def _locust(file: TextIO, options: Options) -> Percentiles:
    columns = ("Type", "Name", "Request Count", "Min Response Time", "Max Response Time", "50%")
    records = _records(file, "Locust's _stats.csv", columns)
    wanted = options["endpoint"].text() if "endpoint" in options else "Aggregated"
    names, matching = [], []
    for line, row in records:
        names.append(f"{row['Type']} {row['Name']}".strip())
        if wanted in (names[-1], row["Name"]):
            matching.append((line, row))
    if len(matching) != 1:
        raise Unreadable(f"has {len(matching)} rows for {wanted!r}; {suggest(wanted, names)}")
    [(line, row)] = matching
    if not (count := int(_number(row["Request Count"], line))):
        raise Unreadable(f"has no samples for {wanted!r}")
    fastest, slowest = (_number(row[f"{end} Response Time"], line) for end in ("Min", "Max"))
    # Locust rounds its percentiles, so they can pass its exact minimum and maximum.
    inner = sorted(
        (_number(heading[:-1], 1) / 100, min(max(_number(cell, line), fastest), slowest))
        for heading, cell in row.items()
        if heading.endswith("%") and heading != "100%"
    )
    marks = [(Fraction(0), fastest), *inner, (Fraction(1), slowest)]
    source = f"the percentiles of the row {wanted!r}, in ms"
    return Percentiles(source, count, [(share, ms / 1000) for share, ms in marks])


def _hdr(file: TextIO, options: Options) -> Percentiles:
    units: list[str | None] = []  # those that the tables' headings give
    tables: list[list[list[Fraction]]] = []  # Each row is a value, a share and a running count.
    is_in_table = False
    for line, text in enumerate(file, start=1):
        cells = text.replace(",", " ").split()
        if heading := re.search(_SIGNATURES["hdr"], text):
            units.append(unit_of(heading[1] or ""))
            tables.append([])
            is_in_table = True
        elif is_in_table and cells:
            row = [_number(cell, line) for cell in [*cells, "", ""][:3]]
            tables[-1].append(row)
            is_in_table = row[1] < 1
    if not tables or is_in_table:
        raise Unreadable("has no whole table of `Value Percentile TotalCount`, up to 1.0")
    if len(tables) > 1 and "series" not in options:
        raise Unreadable(f"has {len(tables)} histograms; choose one, as in `series: 1`")
    chosen = options["series"].count(1, len(tables)) - 1 if "series" in options else 0
    table, unit = tables[chosen], stated_unit(options, units[chosen], "its heading")
    if not unit:
        raise Unreadable("does not say its unit; add `unit: ms`, or whichever it was written in")
    marks = [(share, value * SECONDS_IN[unit]) for value, share, _ in table]
    return Percentiles(f"column 'Value', in {unit}", requests=int(table[-1][2]), marks=marks)


def _prometheus_histograms(file: TextIO) -> dict[str, dict[_Labels, _Buckets]]:
    """Return the buckets of each series of each histogram in a scrape."""
    histograms: dict[str, dict[_Labels, _Buckets]] = {}
    for line, text in enumerate(file, start=1):
        bucket = _BUCKET.match(text)
        labels = dict(_LABEL.findall(bucket[2])) if bucket else {}
        if not bucket or "le" not in labels:
            continue
        top = labels.pop("le")
        bound = None if top == "+Inf" else _number(top, line)
        buckets = histograms.setdefault(bucket[1], {}).setdefault(frozenset(labels.items()), {})
        if bound in buckets:
            raise Unreadable(f"line {line} repeats a bucket; give one scrape")
        buckets[bound] = _number(bucket[3], line)
    return histograms


def _prometheus(file: TextIO, options: Options) -> Samples:
    histograms = _prometheus_histograms(file)
    if not histograms:
        raise Unreadable('has no histogram, whose lines read NAME_bucket{le="0.5"} COUNT')
    if "metric" in options:
        name = options["metric"].choice(histograms, "metric")
    elif len(histograms) == 1:
        [name] = histograms
    else:
        names = ", ".join(histograms)
        raise Unreadable(f"has several histograms; choose with `metric:`, of {names}")

    given_labels = options["labels"].entries() if "labels" in options else {}
    wanted = {(key, node.text()) for key, node in given_labels.items()}
    series = [buckets for labels, buckets in histograms[name].items() if labels >= wanted]
    if not series:
        known = sorted({f"{key}: {value}" for labels in histograms[name] for key, value in labels})
        raise Unreadable(f"has no series of {name} with those labels; {suggest('', known)}")
    if any(buckets.keys() != series[0].keys() or None not in buckets for buckets in series):
        raise Unreadable("its series differ in their buckets, or lack +Inf; choose with `labels:`")

    implied_unit = next(filter(is_latency_unit, reversed(name.split("_"))), None)
    unit = stated_unit(options, implied_unit, f"the name {name}")
    if not unit:
        raise Unreadable(f"the name {name} gives no unit; add `unit: s`, or whichever it is")
    source = f"{name}, in {unit}, over {counted(len(series), 'series', 'series')}"
    totals = {bound: Fraction(sum(buckets[bound] for buckets in series)) for bound in series[0]}
    return _from_buckets(source, totals, SECONDS_IN[unit], "max" in options)


def _from_buckets(source: str, totals: _Buckets, unit: Fraction, has_max: bool) -> Samples:
    """Place each request at the top of its bucket, since its place within it is unknown."""
    count, bounds = totals.pop(None), sorted(bound for bound in totals if bound is not None)
    if not count or not bounds:
        raise Unreadable("has no samples")
    so_far = [0, *(int(totals[bound]) for bound in bounds), int(count)]
    *inside, beyond = (later - earlier for earlier, later in pairwise(so_far))
    if min(*inside, beyond) < 0:
        raise Unreadable("its buckets do not add up, so it is not one whole scrape")
    if beyond and not has_max:
        raise Unreadable(
            f"{beyond:,} requests are in the +Inf bucket alone, so nothing says how long "
            f"they took; add a `max:` above {float(bounds[-1] * unit):g}s, the longest that the "
            "server could work on a request even after its caller has timed out"
        )
    tops = [ceil(bound * unit / NANOSECOND) for bound in bounds]
    cut_off = +Counter({tops[-1] + 1: beyond})
    counts = Counter(dict(zip(tops, inside, strict=True))) + cut_off
    just_above = [0, *(top + 1 for top in tops)]
    bottoms = +Counter(dict(zip(just_above, (*inside, beyond), strict=True)))
    return Samples(f"{source}, each at the top of its bucket", counts, cut_off, bottoms)


FORMATS = {
    "jmeter": Format(_jmeter, ("endpoint", "decimal")),
    "k6": Format(_k6, ("endpoint", "metric", "decimal")),
    "hey": Format(_hey, ("decimal", "sent")),
    "locust": Format(_locust, ("endpoint",)),
    "hdr": Format(_hdr, ("unit", "series")),
    "prometheus": Format(_prometheus, ("metric", "labels", "unit")),
}
TOOLS = tuple(FORMATS)
