"""Reading a plain CSV, which has one column of samples and perhaps one of counts.

A row is never left out, or taken for a sample, on a guess. What can be read two ways is refused.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain, islice, pairwise
from typing import TextIO

from receipt_gap_workflow.latency import exports, headings
from receipt_gap_workflow.latency.cells import Column, Row, csv_rows, nanoseconds_of
from receipt_gap_workflow.latency.measurements import Samples, Unreadable
from receipt_gap_workflow.reading.document import normalised
from receipt_gap_workflow.text import counted

OPTIONS = ("column", "unit", "decimal", "count", "delimiter")
_DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
_HEAD_ROWS = 50  # A header is looked for in these first rows,
_TAIL_ROWS = 8  # and summary rows in these last ones too.
_IF_SAMPLES = "or if each row is one request, add `count: none`"


def _header_position(head: list[Row], column: str | None) -> int | None:
    """Find the row that has the column's name, or else the last with a heading above any number."""
    name = headings.comparable(column) if column and not column.isdecimal() else None
    place = None
    for position, row in enumerate(head):
        cells = [normalised(cell) for cell in row.cells]
        if name is not None and name in map(headings.comparable, cells):
            return position
        if any(map(headings.is_heading, cells)) and not any(map(_is_number, cells)):
            place = position
        elif place is not None or _is_number(cells[0]):
            break
    return place


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[<>]?[\d., ]*\d[\d., ]*[^\W\d]*", cell))


def _read_delimiter(options: exports.Options, head: list[str], column: str | None) -> str:
    if node := options.get("delimiter"):
        spelt = {sign: name for name, sign in _DELIMITERS.items()} | {"\\t": "tab"}
        name = spelt.get(node.value) if isinstance(node.value, str) else None
        return _DELIMITERS[name or node.choice(_DELIMITERS, "delimiter")]
    # A comma comes last, since beside either of the others it may be a decimal mark.
    for delimiter in "\t;,":
        rows = list(csv_rows(head, delimiter, strict=False))
        place = _header_position(rows, column)
        if rows and len(rows[place or 0].cells) > 1 and (place is not None or delimiter != ","):
            return delimiter
    return ";" if "decimal" in options and options["decimal"].is_word("comma") else ","


def read(file: TextIO, options: exports.Options) -> Samples:
    """Read a column of latencies. `options` has those of OPTIONS that the study gives."""
    column = options["column"].text() if "column" in options else None
    count = options["count"].text() if "count" in options else None
    head_lines = list(islice(file, 2 * _HEAD_ROWS))
    exports.refuse_known_export(head_lines)
    delimiter = _read_delimiter(options, head_lines, column)
    rows = csv_rows(chain(head_lines, file), delimiter)
    header, head = _split_header(list(islice(rows, _HEAD_ROWS)), column)
    index, count_index = _choose_columns(header, head, column, count)
    heading = header[index] if index < len(header) else ""
    unit = exports.stated_unit(options, headings.unit_of(heading), f"its heading {heading!r}")

    _refuse_percentiles(header, head, index, unit)
    if count is None:
        _refuse_time_series(header, head)
    latencies, tail = _gather(chain(head, rows), len(header or head[0].cells), index, count_index)
    blanks = latencies.counts.pop("", 0)
    decimal = exports.decimal_mark(options, latencies, delimiter)
    if count != "none":
        _refuse_summary_rows([*head, *tail] if tail[-1] in head else tail, index)
    counts = latencies.nanoseconds(unit, decimal)
    if count is None:
        _refuse_totals(header, heading, head, index)
        if last_cell := tail[-1].cell(index):
            _refuse_sum(counts, nanoseconds_of(last_cell, unit, decimal), tail[-1].line)

    source = [f"column {heading!r}" if heading else f"column {index + 1}"]
    source.append(f"in {unit}" if unit else "with units in its cells")
    if count_index is not None:
        source.append(f"weighted by {count!r}")
    if blanks:
        source.append(f"less {counted(blanks, 'blank cell')}")
    return Samples(", ".join(source), counts)


def _split_header(head: list[Row], column: str | None) -> tuple[list[str], list[Row]]:
    """Return the header, which is empty if there is none, and the rows below it."""
    header = []
    place = _header_position(head, column)
    if place is not None:
        header = [normalised(cell) for cell in head[place].cells]
        head = head[place + 1 :]
    if not head:
        raise Unreadable("has no samples")
    for row in head:
        _check_width(row, len(header) or len(row.cells))
    return header, head


def _choose_columns(
    header: list[str], head: list[Row], column: str | None, count: str | None
) -> tuple[int, int | None]:
    """Return the index of the column of latencies, and that of the counts if there is one."""
    filled = sorted({index for row in head for index in range(len(row.cells)) if row.cell(index)})
    width, count_index = filled[-1] + 1, None
    if count is not None and count != "none":
        count_index = headings.find_column(header, width, count)
    if column:
        return headings.find_column(header, width, column), count_index
    others = [index for index in filled if index != count_index]
    return headings.only_latency_column(header, others), count_index


def _check_width(row: Row, width: int) -> None:
    if "".join(row.cells[width:]).strip():
        raise Unreadable(
            f"line {row.line} has more cells than the header; "
            "if its commas are decimal marks, add `decimal: comma`"
        )


def _gather(
    rows: Iterable[Row], width: int, index: int, count_index: int | None
) -> tuple[Column, list[Row]]:
    """Return the column of latencies, and the last rows."""
    latencies, tail = Column(), deque[Row](maxlen=_TAIL_ROWS)
    for row in rows:
        if len(row.cells) > width:
            _check_width(row, width)
        count = "1" if count_index is None else row.cell(count_index)
        if not count.isdecimal():
            raise Unreadable(f"{count!r:.60} is not a count; write a whole number", row.line)
        latencies.add(row.cell(index), row.line, int(count))
        tail.append(row)
    return latencies, list(tail)


def _refuse_summary_rows(rows: Iterable[Row], index: int) -> None:
    for row in rows:
        for label in (row.cell(n).rstrip(":") for n in range(len(row.cells)) if n != index):
            if headings.STATISTIC.fullmatch(label):
                raise Unreadable(
                    f"line {row.line} is a summary ({label}), not a request; remove such rows, "
                    f"or give percentiles in the study, {_IF_SAMPLES}"
                )


def _refuse_percentiles(header: list[str], head: list[Row], index: int, unit: str | None) -> None:
    """Refuse a table of percentiles. Read as samples, it can triple the median."""
    for place, heading in enumerate(header):
        if place != index and headings.RANK.fullmatch(heading):
            rank, time = head[len(head) // 2].cell(place), head[len(head) // 2].cell(index)
            if re.fullmatch(r"0\.\d+", rank) and "quantile" in heading.lower():
                rank = f"{float(rank) * 100:g}"
            raise Unreadable(
                f"is a table of percentiles ({heading!r}), not of requests; write them in the "
                f"study, as in {{p{rank.strip('pP% ')}: {time}{unit or ''}, p99: ..., max: ...}}"
            )


def _refuse_time_series(header: list[str], head: list[Row]) -> None:
    """Refuse Grafana's export, which has a column `Time` that rises in even steps."""
    if header[:1] != ["Time"] or len(head) <= 3:
        return
    moments = []
    for row in head:
        clock = re.search(r"\d\d:\d\d:\d\d$|^\d{10}(000)?$", row.cell(0))
        if not clock:
            return
        moment = 0
        for part in clock[0].split(":"):
            moment = 60 * moment + int(part)
        moments.append(moment)
    steps = {later - earlier for earlier, later in pairwise(moments)}
    if len(steps) == 1 and 0 not in steps:
        raise Unreadable(
            "has a row for each moment, as Grafana exports, which is no request; "
            f"give the histogram itself as {{prometheus: FILE}}, {_IF_SAMPLES}"
        )


def _refuse_totals(header: list[str], heading: str, head: list[Row], index: int) -> None:
    """Refuse a file whose rows seem to stand for many requests each."""
    if headings.is_statistic(heading):
        raise Unreadable(
            f"{heading!r} is a figure for many requests; "
            f"give percentiles in the study, {_IF_SAMPLES}"
        )
    others = [other for other in header if other and other != heading]
    suspects = headings.count_headings(others)
    if not suspects and len(others) == 1 and not re.search(r"id$|status|code", others[0], re.I):
        latencies = [row.cell(index) for row in head]
        if _looks_like_a_histogram(latencies, [row.cell(header.index(others[0])) for row in head]):
            suspects = others
    if suspects:
        raise Unreadable(
            f"its {suspects[0]!r} column suggests totals; if it counts requests, add "
            f"`count: {suspects[0]}`, {_IF_SAMPLES}"
        )


def _looks_like_a_histogram(latencies: list[str], others: list[str]) -> bool:
    """Return whether the latencies rise, beside whole numbers that sometimes fall."""
    if len(latencies) <= 2 or not all(map(str.isdecimal, others)):
        return False
    if not all(re.fullmatch(r"\d+(\.\d+)?", latency) for latency in latencies):
        return False
    rises = all(earlier < later for earlier, later in pairwise(map(Decimal, latencies)))
    return rises and any(earlier > later for earlier, later in pairwise(map(int, others)))


def _refuse_sum(counts: Counter[int], last_value: int, line: int) -> None:
    """Refuse a file whose last row is the sum of the rest, as a spreadsheet adds."""
    if last_value and counts[last_value] == 1 and counts.total() > 2:
        rest = sum(value * count for value, count in counts.items()) - last_value
        if abs(last_value - rest) <= last_value / 10_000:
            raise Unreadable(f"line {line} is the sum of the rest; remove it, {_IF_SAMPLES}")
