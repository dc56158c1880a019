"""Load tools' exports, each read by its own known shape. Every request that was sent counts."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain, pairwise
from math import ceil
from typing import TextIO

from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.latency.cells import counted_nanoseconds, decimal_mark
from receipt_gap_workflow.latency.headings import unit_of
from receipt_gap_workflow.latency.measured import NANOSECOND, Percentiles, Samples, Unreadable
from receipt_gap_workflow.reading.document import NUMBER, Node
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import SECONDS_IN

Options = Mapping[str, Node]

_SIGNS = {
    "jmeter": r"timeStamp\W+elapsed\W+label",
    "k6": r"metric_name\W+timestamp\W+metric_value",
    "hey": r"response-time\W+DNS\+dialup",
    "locust": r"Name\W+Request Count|Name\W+Requests/s",
    "hdr": r"Value(\(\w+\))?\W+Percentile\W+TotalCount",
    "prometheus": r'_bucket\{.*le="',
}
_AS_PERCENTILES = "give its percentiles, as in {p50: 120ms, p99: 2.5s, max: 30s}"
UNREAD = {
    "gatling": f"has no export with a row for each request; from its report, {_AS_PERCENTILES}",
    "oha": "leaves out every failed request; use a tool that keeps them, such as k6 --out csv",
    "vegeta": "is read from `vegeta report -type=hdrplot`; give that as {hdr: FILE}",
    "ab": f"writes no samples; {_AS_PERCENTILES}",
}
# Files that are known, and cannot be read rightly.
_UNREAD_SIGNS = {
    r'^\s*\{.*"(metric|metrics|root_group)"|^\s*"(metrics|root_group)": *\{': (
        "is k6's JSON; export again with `k6 run --out csv=FILE`, and write {k6: FILE}"
    ),
    r"<testResults": (
        "is JMeter's XML; export again with -Jjmeter.save.saveservice.output_format=csv, "
        "and write {jmeter: FILE}"
    ),
    r"^(RUN|REQUEST|ASSERTION)\t": f"is Gatling's, which {UNREAD['gatling']}",
    r"request-start\W+DNS": f"is oha's, which {UNREAD['oha']}",
    r"Timestamp\W+User Count": (
        "is Locust's history, whose rows are moments and not requests; "
        "give the _stats.csv beside it as {locust: FILE}"
    ),
}
_HEY_KEEPS = 1_000_000
_K6_COUNTERS = re.compile(
    r"http_reqs|http_req_failed|iterations|data_\w+|vus\w*|checks|dropped_\w+"
)
_JMETER_UNSENT = re.compile(r"Connect(Timeout)?Exception|UnknownHost|NoRouteToHost|URISyntax")
_BUCKET = re.compile(r"\s*([\w:]+)_bucket\{(.*)\}\s+(\S+)")
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')


def refuse_unread(head: Sequence[str]) -> None:
    for sign, advice in _UNREAD_SIGNS.items():
        if any(re.search(sign, line[:2000]) for line in head):
            raise Unreadable(advice)


def refuse_as_plain(head: Sequence[str]) -> None:
    for tool, sign in _SIGNS.items():
        if any(re.search(sign, line[:2000]) for line in head):
            unit = ", unit: ms" if tool == "hdr" else ""
            raise Unreadable(
                f"is an export of {tool}, which holds round trips; "
                f"write `receiver: {{processing: {{{tool}: FILE{unit}}}}}`"
            )


def _records(
    lines: Iterator[str], tool: str, columns: Sequence[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line and cells. The header shows the delimiter, which a spreadsheet may change."""
    first = next(lines, "")
    delimiter = max(",;\t", key=first.count)
    reader = csv.reader(chain([first], lines), delimiter=delimiter, strict=True)
    spellings = {column.lower(): column for column in columns}
    header = [spellings.get(cell.strip().lower(), cell.strip()) for cell in next(reader, [])]
    if missing := [column for column in columns if column not in header]:
        raise Unreadable(f"has no column {missing[0]!r} in its first line, as {tool}'s export has")
    for cells in reader:
        if "".join(cells).strip():
            if len(cells) < len(header) and len(cells) <= max(map(header.index, columns)):
                raise Unreadable(f"line {reader.line_num} is cut short")
            yield reader.line_num, dict(zip(header, cells, strict=False))


def _samples(
    records: Iterable[tuple[int, dict[str, str]]],
    column: str,
    unit: str,
    by: str,
    options: Options,
    fate_of: Callable[[dict[str, str]], str] = lambda _: "answered",
) -> Samples:
    """A row's fate is answered, timed out, or else the reason that it is no request's time."""
    wanted = options["endpoint"].text() if "endpoint" in options else None
    cells, lines, endpoints = Counter[str](), dict[str, int](), dict[str, None]()
    timed_out, left_out = Counter[str](), Counter[str]()
    for line, record in records:
        endpoint, fate = record.get(by, ""), fate_of(record)
        if fate not in ("answered", "timed out"):
            left_out[fate] += wanted in (None, endpoint)
            continue
        endpoints[endpoint] = None
        if wanted in (None, endpoint):
            cells[cell := record[column].strip()] += 1
            lines.setdefault(cell, line)
            if fate == "timed out":
                timed_out[cell] += 1
    less = "".join(f", less {counted(n, 'row')} {why}" for why, n in (+left_out).items())
    if not cells and less:
        raise Unreadable(f"has no samples{less}")
    if wanted and wanted not in endpoints:
        raise Unreadable(f"has no endpoint {wanted!r}; {suggest(wanted, endpoints)}")
    source = f"column {column!r}, in {unit}{_which(wanted, endpoints)}{less}"
    decimal = decimal_mark(cells, ",", options)
    counts, cut_off = (counted_nanoseconds(own, lines, unit, decimal) for own in (cells, timed_out))
    return Samples(source, counts, cut_off)


def _which(wanted: str | None, endpoints: Collection[str]) -> str:
    if wanted:
        return f", of {wanted!r}"
    return f", of {len(endpoints):,} endpoints together" if len(endpoints) > 1 else ""


def _is_zero(cell: str) -> bool:
    return not cell.strip("0., ")


def _jmeter(file: TextIO, options: Options) -> Samples:
    whole = None  # the label of the last row that was no part of another

    def fate_of(row: dict[str, str]) -> str:
        nonlocal whole
        label, code = row["label"], row.get("responseCode", "")
        if whole is not None and re.fullmatch(r"(-\d+)+", label.removeprefix(whole)):
            return "for a part of another request"
        whole = label
        if not code.startswith("Non HTTP"):
            return "answered"
        if _is_zero(row["elapsed"]) or _JMETER_UNSENT.search(code):
            return "never sent"
        return "timed out" if "Timeout" in code else "answered"

    records = _records(file, "JMeter", ("elapsed", "label"))
    return _samples(records, "elapsed", "ms", "label", options, fate_of)


def _k6_fate(row: dict[str, str]) -> str:
    if row.get("status", "").strip() != "0" or not row.get("error"):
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
    own = (row for row in records if row[1]["metric_name"] == metric)
    found = _samples(own, "metric_value", "ms", "name", options, _k6_fate)
    return found._replace(source=f"{metric}, {found.source}")


def _hey(file: TextIO, options: Options) -> Samples:
    found = _samples(_records(file, "hey", ("response-time",)), "response-time", "s", "", options)
    rows = found.counts.total()
    if rows >= _HEY_KEEPS:
        raise Unreadable(f"has only the first {_HEY_KEEPS:,} requests of its run; send fewer")
    source = f"{found.source} (hey writes no row for a request that failed)"
    if "sent" not in options or not rows:
        return found._replace(source=source, hides_failures=True)
    # A request may have failed at any time, so it counts as cut off as early as any was answered.
    failed = +Counter({min(found.counts): options["sent"].count(rows, 10**15) - rows})
    return Samples(source, found.counts + failed, failed)


def _number(text: str, line: int) -> Fraction:
    if not re.fullmatch(NUMBER, text.strip()) or text.strip().startswith("-"):
        raise Unreadable(f"line {line}: {text!r:.60} is not a number")
    return Fraction(text)


def _locust(file: TextIO, options: Options) -> Percentiles:
    columns = ("Type", "Name", "Request Count", "Min Response Time", "Max Response Time", "50%")
    rows = list(_records(file, "Locust's _stats.csv", columns))
    wanted = options["endpoint"].text() if "endpoint" in options else "Aggregated"
    names = [f"{row['Type']} {row['Name']}".strip() for _, row in rows]
    found = [row for row, name in zip(rows, names, strict=True) if wanted in (name, row[1]["Name"])]
    if len(found) != 1:
        raise Unreadable(f"has {len(found)} rows for {wanted!r}; {suggest(wanted, names)}")
    [(line, row)] = found
    if not (count := int(_number(row["Request Count"], line))):
        raise Unreadable(f"has no samples for {wanted!r}")
    least, most = (_number(row[f"{end} Response Time"], line) for end in ("Min", "Max"))
    # Locust rounds its percentiles, so they can pass its exact minimum and maximum.
    inner = sorted(
        (_number(heading[:-1], 1) / 100, min(max(_number(cell, line), least), most))
        for heading, cell in row.items()
        if heading.endswith("%") and heading != "100%"
    )
    marks = [(Fraction(0), least), *inner, (Fraction(1), most)]
    source = f"the percentiles of the row {wanted!r}, in ms"
    return Percentiles(source, count, [(share, ms / 1000) for share, ms in marks])


def _hdr(file: TextIO, options: Options) -> Percentiles:
    unit = options["unit"].choice(SECONDS_IN, "unit") if "unit" in options else None
    tables = list[list[list[Fraction]]]()
    is_open = False
    for line, text in enumerate(file, start=1):
        cells = text.replace(",", " ").split()
        if heading := re.search(_SIGNS["hdr"], text):
            own = unit_of(heading[1] or "")
            if own and unit and SECONDS_IN[own] != SECONDS_IN[unit]:
                raise Unreadable(f"its heading disagrees with `unit: {unit}`; correct one")
            unit = unit or own
            tables.append([])
            is_open = True
        elif is_open and cells:
            tables[-1].append([_number(cell, line) for cell in [*cells, "", ""][:3]])
            is_open = tables[-1][-1][1] < 1
    if not tables or is_open:
        raise Unreadable("has no whole table of `Value Percentile TotalCount`, up to 1.0")
    if not unit:
        raise Unreadable("does not say its unit; add `unit: ms`, or whichever it was written in")
    if len(tables) > 1 and "series" not in options:
        raise Unreadable(f"has {len(tables)} histograms; choose one, as in `series: 1`")
    series = options["series"].count(1, len(tables)) if "series" in options else 1
    marks = [(share, value * SECONDS_IN[unit]) for value, share, _ in tables[series - 1]]
    return Percentiles(f"column 'Value', in {unit}", int(tables[series - 1][-1][2]), marks)


def _prometheus(file: TextIO, options: Options) -> Samples:
    metrics: dict[str, dict[frozenset[tuple[str, str]], dict[Fraction | None, Fraction]]] = {}
    for line, text in enumerate(file, start=1):
        if (bucket := _BUCKET.match(text)) and "le" in (labels := dict(_LABEL.findall(bucket[2]))):
            top = labels.pop("le")
            series = metrics.setdefault(bucket[1], defaultdict(dict))[frozenset(labels.items())]
            if (bound := None if top == "+Inf" else _number(top, line)) in series:
                raise Unreadable(f"line {line} repeats a bucket; give one scrape")
            series[bound] = _number(bucket[3], line)
    if not metrics:
        raise Unreadable('has no histogram, whose lines read NAME_bucket{le="0.5"} COUNT')
    if len(metrics) > 1 and "metric" not in options:
        raise Unreadable(f"has several histograms; choose with `metric:`, of {', '.join(metrics)}")
    name = (
        options["metric"].choice(metrics, "metric") if "metric" in options else next(iter(metrics))
    )
    wanted = (
        {k: v.text() for k, v in options["labels"].entries().items()} if "labels" in options else {}
    )
    chosen = [own for labels, own in metrics[name].items() if labels >= wanted.items()]
    if not chosen:
        known = sorted({f"{key}: {value}" for labels in metrics[name] for key, value in labels})
        raise Unreadable(f"has no series of {name} with those labels; {suggest('', known)}")
    if any(own.keys() != chosen[0].keys() or None not in own for own in chosen):
        raise Unreadable("its series differ in their buckets, or lack +Inf; choose with `labels:`")
    unit = _metric_unit(name, options)
    source = f"{name}, in {unit}, over {counted(len(chosen), 'series', 'series')}"
    totals = {bound: sum((own[bound] for own in chosen), Fraction(0)) for bound in chosen[0]}
    return _from_buckets(source, totals, SECONDS_IN[unit], "max" in options)


def _metric_unit(name: str, options: Options) -> str:
    own = next((word for word in name.split("_")[::-1] if SECONDS_IN.get(word, 60) <= 1), None)
    stated = options["unit"].choice(SECONDS_IN, "unit") if "unit" in options else None
    if own and stated and SECONDS_IN[own] != SECONDS_IN[stated]:
        raise Unreadable(f"the name {name} disagrees with `unit: {stated}`; correct one")
    if not (unit := stated or own):
        raise Unreadable(f"the name {name} gives no unit; add `unit: s`, or whichever it is")
    return unit


def _from_buckets(
    source: str, totals: dict[Fraction | None, Fraction], unit: Fraction, has_max: bool
) -> Samples:
    """Nothing says where in its bucket a request lies, so each is taken at the worst."""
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
            f"they took; add a `max:` above {float(bounds[-1] * unit):g}s, such as your timeout"
        )
    tops = [ceil(bound * unit / NANOSECOND) for bound in bounds]
    cut_off = +Counter({tops[-1] + 1: beyond})
    counts = Counter(dict(zip(tops, inside, strict=True))) + cut_off
    just_above = [0, *(top + 1 for top in tops)]
    bottoms = +Counter(dict(zip(just_above, (*inside, beyond), strict=True)))
    return Samples(f"{source}, each at the top of its bucket", counts, cut_off, bottoms)


READERS: dict[str, tuple[Callable[[TextIO, Options], Samples | Percentiles], tuple[str, ...]]] = {
    "jmeter": (_jmeter, ("endpoint", "decimal")),
    "k6": (_k6, ("endpoint", "metric", "decimal")),
    "hey": (_hey, ("decimal", "sent")),
    "locust": (_locust, ("endpoint",)),
    "hdr": (_hdr, ("unit", "series")),
    "prometheus": (_prometheus, ("metric", "labels", "unit")),
}
TOOLS = tuple(READERS)
