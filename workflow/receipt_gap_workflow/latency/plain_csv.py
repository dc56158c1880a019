"""Reading a plain CSV, which has one column of samples and perhaps one of counts.

A row is never left out, or taken for a sample, on a guess. What can be read two ways is refused.
"""

import csv
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import chain, islice, pairwise
from typing import NamedTuple, TextIO

from receipt_gap_workflow.latency import exports, headings
from receipt_gap_workflow.latency.cells import counted_nanoseconds, decimal_mark, nanoseconds_of
from receipt_gap_workflow.latency.measurements import Samples, Unreadable
from receipt_gap_workflow.reading.document import Node, normalised
from receipt_gap_workflow.text import counted

OPTIONS = ("column", "unit", "decimal", "count", "delimiter")
_DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
_HEAD_ROWS = 50  # A header is looked for in these first rows,
_TAIL_ROWS = 8  # and summary rows in these last ones too.
_IF_SAMPLES = "or if each row is one request, add `count: none`"


class _Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        return self.cells[index].strip() if index < len(self.cells) else ""


def _rows(lines: Iterable[str], delimiter: str, strict: bool = True) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    return (_Row(reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _header_place(head: list[_Row], column: str | None) -> int | None:
    """Return the row that has the column's name, or else the last heading above the numbers."""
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


def _read_delimiter(options: Mapping[str, Node], head: list[str], column: str | None) -> str:
    if node := options.get("delimiter"):
        spelt = {sign: name for name, sign in _DELIMITERS.items()} | {"\\t": "tab"}
        name = spelt.get(node.value) if isinstance(node.value, str) else None
        return _DELIMITERS[name or node.choice(_DELIMITERS, "delimiter")]
    # A comma comes last, since beside either of the others it may be a decimal mark.
    for delimiter in "\t;,":
        rows = list(_rows(head, delimiter, strict=False))
        place = _header_place(rows, column)
        if rows and len(rows[place or 0].cells) > 1 and (place is not None or delimiter != ","):
            return delimiter
    return ";" if "decimal" in options and options["decimal"].is_word("comma") else ","


def read(file: TextIO, options: Mapping[str, Node]) -> Samples:
    """Read a column of latencies. `options` has those of OPTIONS that the study gives."""
    column = options["column"].text() if "column" in options else None
    count = options["count"].text() if "count" in options else None
    head_lines = list(islice(file, 2 * _HEAD_ROWS))
    exports.refuse_known_export(head_lines)
    delimiter = _read_delimiter(options, head_lines, column)
    rows = _rows(chain(head_lines, file), delimiter)
    header, head = _split_header(list(islice(rows, _HEAD_ROWS)), column)
    index, count_index = _choose_columns(header, head, column, count)
    heading = header[index] if index < len(header) else ""
    unit = exports.stated_unit(options, headings.unit_of(heading), f"its heading {heading!r}")

    _refuse_percentiles(header, head, index, unit)
    if count is None:
        _refuse_time_series(header, head)
    cells, lines, blanks, tail = _gather(chain(head, rows), header, index, count_index)
    decimal = decimal_mark(cells, delimiter, options)
    if count != "none":
        _refuse_summary_rows([*head, *tail] if tail[-1] in head else tail, index)
    counts = counted_nanoseconds(cells, lines, unit, decimal)
    if count is None:
        _refuse_totals(header, heading, head, index)
        _refuse_sum(counts, tail[-1], index, unit, decimal)

    source = [f"column {heading!r}" if heading else f"column {index + 1}"]
    source.append(f"in {unit}" if unit else "with units in its cells")
    if count_index is not None:
        source.append(f"weighted by {count!r}")
    if blanks:
        source.append(f"less {counted(blanks, 'blank cell')}")
    return Samples(", ".join(source), counts)


def _split_header(head: list[_Row], column: str | None) -> tuple[list[str], list[_Row]]:
    """Return the header, which is empty if there is none, and the rows below it."""
    header = []
    place = _header_place(head, column)
    if place is not None:
        header = [normalised(cell) for cell in head[place].cells]
        head = head[place + 1 :]
    if not head:
        raise Unreadable("has no samples")
    for row in head:
        _check_width(row, len(header) or len(row.cells))
    return header, head


def _choose_columns(
    header: list[str], head: list[_Row], column: str | None, count: str | None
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


def _check_width(row: _Row, width: int) -> None:
    if "".join(row.cells[width:]).strip():
        raise Unreadable(
            f"line {row.line} has more cells than the header; "
            "if its commas are decimal marks, add `decimal: comma`"
        )


def _gather(
    rows: Iterable[_Row], header: list[str], index: int, count_index: int | None
) -> tuple[dict[str, int], dict[str, int], int, list[_Row]]:
    """Return each text's count and first line, the number of blank cells, and the last rows."""
    cells: defaultdict[str, int] = defaultdict(int)
    lines: dict[str, int] = {}
    tail: deque[_Row] = deque(maxlen=_TAIL_ROWS)
    width = len(header)
    for row in rows:
        width = width or len(row.cells)
        if len(row.cells) > width:
            _check_width(row, width)
        cell = row.cell(index)
        count = "1" if count_index is None else row.cell(count_index)
        if not count.isdecimal():
            raise Unreadable(f"line {row.line}: {count!r:.60} is not a count; write a whole number")
        cells[cell] += int(count)
        lines.setdefault(cell, row.line)
        tail.append(row)
    return cells, lines, cells.pop("", 0), list(tail)


def _refuse_summary_rows(rows: Iterable[_Row], index: int) -> None:
    for row in rows:
        for label in (row.cell(n).rstrip(":") for n in range(len(row.cells)) if n != index):
            if headings.STATISTIC.fullmatch(label):
                raise Unreadable(
                    f"line {row.line} is a summary ({label}), not a request; remove such rows, "
                    f"or give percentiles in the study, {_IF_SAMPLES}"
                )


def _refuse_percentiles(header: list[str], head: list[_Row], index: int, unit: str | None) -> None:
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


def _refuse_time_series(header: list[str], head: list[_Row]) -> None:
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


def _refuse_totals(header: list[str], heading: str, head: list[_Row], index: int) -> None:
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
    """A histogram has rising latencies, beside whole numbers that sometimes fall."""
    if len(latencies) <= 2 or not all(map(str.isdecimal, others)):
        return False
    if not all(re.fullmatch(r"\d+(\.\d+)?", latency) for latency in latencies):
        return False
    rises = all(earlier < later for earlier, later in pairwise(map(Decimal, latencies)))
    return rises and any(earlier > later for earlier, later in pairwise(map(int, others)))


def _refuse_sum(
    counts: Counter[int], last: _Row, index: int, unit: str | None, decimal: str
) -> None:
    """Refuse a file whose last row is the sum of the rest, as a spreadsheet adds."""
    if last.cell(index) and counts.total() > 2:
        last_value = nanoseconds_of(last.cell(index), unit, decimal)
        rest = sum(length * times for length, times in counts.items()) - last_value
        if last_value and counts[last_value] == 1 and abs(last_value - rest) <= last_value / 10_000:
            raise Unreadable(f"line {last.line} is the sum of the rest; remove it, {_IF_SAMPLES}")
