"""Load tools' exports, each read by its own known shape. Failed requests count like any other."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import chain
from typing import TextIO

from receipt_gap_workflow.errors import suggest
from receipt_gap_workflow.inputs.document import NUMBER, Node
from receipt_gap_workflow.inputs.durations import read_seconds
from receipt_gap_workflow.inputs.latency.cells import counted_nanoseconds, decimal_mark
from receipt_gap_workflow.inputs.latency.measured import Percentiles, Samples, Unreadable
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import SECONDS_IN

Options = Mapping[str, Node]

_SIGNS = {
    "jmeter": r"timeStamp\W+elapsed\W+label",
    "k6": r"metric_name\W+timestamp\W+metric_value",
    "hey": r"response-time\W+DNS\+dialup",
    "locust": r"Name\W+Request Count|Name\W+Requests/s",
    "hdr": r"Value\W+Percentile\W+TotalCount",
    "prometheus": r'_bucket\{.*le="',
}
_BUCKET = re.compile(r"\s*([\w:]+)_bucket\{(.*)\}\s+(\S+)")
_LABEL = re.compile(r'(\w+)\s*=\s*"((?:[^"\\]|\\.)*)"')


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
    records: Iterable[tuple[int, dict[str, str]]], column: str, unit: str, by: str, options: Options
) -> Samples:
    wanted = options["endpoint"].text() if "endpoint" in options else None
    cells, lines, endpoints = Counter[str](), dict[str, int](), dict[str, None]()
    for line, record in records:
        endpoints[endpoint := record.get(by, "")] = None
        if wanted in (None, endpoint):
            cells[cell := record[column].strip()] += 1
            lines.setdefault(cell, line)
    if wanted and wanted not in endpoints:
        raise Unreadable(f"has no endpoint {wanted!r}; {suggest(wanted, endpoints)}")
    source = f"column {column!r}, in {unit}{_which(wanted, endpoints)}"
    return Samples(
        source, counted_nanoseconds(cells, lines, unit, decimal_mark(cells, ",", options))
    )


def _which(wanted: str | None, endpoints: Collection[str]) -> str:
    if wanted:
        return f", of {wanted!r}"
    return f", of {len(endpoints):,} endpoints together" if len(endpoints) > 1 else ""


def _jmeter(file: TextIO, options: Options) -> Samples:
    return _samples(
        _records(file, "JMeter", ("elapsed", "label")), "elapsed", "ms", "label", options
    )


def _k6(file: TextIO, options: Options) -> Samples:
    metric = options["metric"].text() if "metric" in options else "http_req_duration"
    # Nine rows in ten are other metrics, which are quicker blanked than parsed.
    lines = chain([next(file, "")], (line if metric in line else "\n" for line in file))
    records = _records(lines, "k6", ("metric_name", "metric_value"))
    own = (row for row in records if row[1]["metric_name"] == metric)
    found = _samples(own, "metric_value", "ms", "name", options)
    return found._replace(source=f"{metric}, {found.source}")


def _hey(file: TextIO, options: Options) -> Samples:
    found = _samples(_records(file, "hey", ("response-time",)), "response-time", "s", "", options)
    return found._replace(source=f"{found.source} (hey writes no row for a request that timed out)")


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
    if "unit" not in options:
        raise Unreadable("does not say its unit; add `unit: ms`, or whichever it was written in")
    unit, tables = options["unit"].choice(SECONDS_IN, "unit"), list[list[list[Fraction]]]()
    is_open = False
    for line, text in enumerate(file, start=1):
        cells = text.replace(",", " ").split()
        if re.search(_SIGNS["hdr"], text):
            tables.append([])
            is_open = True
        elif is_open and cells:
            tables[-1].append([_number(cell, line) for cell in [*cells, "", ""][:3]])
            is_open = tables[-1][-1][1] < 1
    if not tables or is_open:
        raise Unreadable("has no whole table of `Value Percentile TotalCount`, up to 1.0")
    if len(tables) > 1 and "series" not in options:
        raise Unreadable(f"has {len(tables)} histograms; choose one, as in `series: 1`")
    series = options["series"].count(1, len(tables)) if "series" in options else 1
    marks = [(share, value * SECONDS_IN[unit]) for value, share, _ in tables[series - 1]]
    return Percentiles(f"column 'Value', in {unit}", int(tables[series - 1][-1][2]), marks)


def _prometheus(file: TextIO, options: Options) -> Percentiles:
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
    return _from_buckets(source, totals, SECONDS_IN[unit], options.get("max"))


def _metric_unit(name: str, options: Options) -> str:
    own = next((word for word in name.split("_")[::-1] if SECONDS_IN.get(word, 60) <= 1), None)
    stated = options["unit"].choice(SECONDS_IN, "unit") if "unit" in options else None
    if own and stated and SECONDS_IN[own] != SECONDS_IN[stated]:
        raise Unreadable(f"the name {name} disagrees with `unit: {stated}`; correct one")
    if not (unit := stated or own):
        raise Unreadable(f"the name {name} gives no unit; add `unit: s`, or whichever it is")
    return unit


def _from_buckets(
    source: str, totals: dict[Fraction | None, Fraction], unit: Fraction, longest: Node | None
) -> Percentiles:
    if not (count := totals.pop(None)) or not totals:
        raise Unreadable("has no samples")
    marks = [(totals[bound] / count, bound * unit) for bound in sorted(filter(None, totals))]
    if beyond := count - max(totals.values()):
        if not longest or read_seconds(longest) <= marks[-1][1]:
            raise Unreadable(
                f"{int(beyond):,} requests are in the +Inf bucket alone, so nothing says how long "
                f"they took; add a `max:` above {float(marks[-1][1]):g}s, such as your timeout"
            )
        marks.append((Fraction(1), read_seconds(longest)))
    first = max(sum(share == 0 for share, _ in marks) - 1, 0)
    last = sum(share < 1 for share, _ in marks)
    return Percentiles(source, int(count), marks[first : last + 1])


READERS: dict[str, tuple[Callable[[TextIO, Options], Samples | Percentiles], tuple[str, ...]]] = {
    "jmeter": (_jmeter, ("endpoint", "decimal")),
    "k6": (_k6, ("endpoint", "metric", "decimal")),
    "hey": (_hey, ("decimal",)),
    "locust": (_locust, ("endpoint",)),
    "hdr": (_hdr, ("unit", "series")),
    "prometheus": (_prometheus, ("metric", "labels", "unit", "max")),
}
TOOLS = tuple(READERS)
