"""A plain CSV: one column of samples, and perhaps one of counts.

A row is never left out or taken for a sample on a guess. What could be read two ways is refused.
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
from receipt_gap_workflow.latency.measured import Samples, Unreadable
from receipt_gap_workflow.reading.document import Node, normalised
from receipt_gap_workflow.text import counted
from receipt_gap_workflow.units import SECONDS_IN

OPTIONS = ("column", "unit", "decimal", "count", "delimiter")
_DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
_HEAD, _TAIL = 50, 8  # rows in which to look for a header, and for summaries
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
    """The last row above any number that has the column's name, or one that speaks of latency."""
    place = None
    for position, row in enumerate(head):
        cells = [normalised(cell) for cell in row.cells]
        if (
            column
            and not column.isdecimal()
            and headings.plain(column) in map(headings.plain, cells)
        ):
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
    column = options["column"].text() if "column" in options else None
    count = options["count"].text() if "count" in options else None
    head_lines = list(islice(file, 2 * _HEAD))
    exports.refuse_as_plain(head_lines)
    delimiter = _read_delimiter(options, head_lines, column)
    rows = _rows(chain(head_lines, file), delimiter)
    head = list(islice(rows, _HEAD))
    place = _header_place(head, column)
    header = [] if place is None else [normalised(cell) for cell in head[place].cells]
    head = head if place is None else head[place + 1 :]
    if not head:
        raise Unreadable("has no samples")
    _check_widths(header, head)
    filled = sorted({n for row in head for n in range(len(row.cells)) if row.cell(n)})
    weight = (
        None if count in (None, "none") else headings.find_column(header, filled[-1] + 1, count)
    )
    if column:
        index = headings.find_column(header, filled[-1] + 1, column)
    else:
        index = headings.only_latency_column(header, [n for n in filled if n != weight])
    heading = header[index] if index < len(header) else ""
    unit = _read_unit(options, heading)

    _refuse_percentiles(header, head, index, unit)
    if count is None:
        _refuse_moments(header, head)
    cells, lines, blanks, tail = _gather(chain(head, rows), header, index, weight)
    decimal = decimal_mark(cells, delimiter, options)
    if count != "none":
        _refuse_summary_rows([*head, *tail] if tail[-1] in head else tail, index)
    counts = counted_nanoseconds(cells, lines, unit, decimal)
    if count is None:
        _refuse_totals(header, heading, head, index)
        _refuse_sum(counts, tail[-1], index, unit, decimal)
    source = f"column {heading!r}" if heading else f"column {index + 1}"
    source += f", in {unit}" if unit else ", with units in its cells"
    if weight is not None:
        source += f", weighted by {count!r}"
    source += f", less {counted(blanks, 'blank cell')}" if blanks else ""
    return Samples(source, counts)


def _read_unit(options: Mapping[str, Node], heading: str) -> str | None:
    own = headings.unit_of(heading)
    stated = options["unit"].choice(SECONDS_IN, "unit") if "unit" in options else None
    if own and stated and SECONDS_IN[own] != SECONDS_IN[stated]:
        raise Unreadable(f"its heading {heading!r} disagrees with `unit: {stated}`; correct one")
    return stated or own


def _check_widths(header: list[str], rows: Iterable[_Row]) -> None:
    for row in rows:
        if header and "".join(row.cells[len(header) :]).strip():
            raise Unreadable(
                f"line {row.line} has more cells than the header; "
                "if its commas are decimal marks, add `decimal: comma`"
            )


def _gather(
    rows: Iterable[_Row], header: list[str], index: int, weight: int | None
) -> tuple[dict[str, int], dict[str, int], int, list[_Row]]:
    """Each text's count and first line, how many cells were blank, and the last rows."""
    cells, lines, tail = defaultdict[str, int](int), dict[str, int](), deque[_Row](maxlen=_TAIL)
    width = len(header)
    for row in rows:
        width = width or len(row.cells)
        if len(row.cells) > width:
            _check_widths([""] * width, [row])
        cell, times = row.cell(index), "1" if weight is None else row.cell(weight)
        if not times.isdecimal():
            raise Unreadable(f"line {row.line}: {times!r:.60} is not a count; write a whole number")
        cells[cell] += int(times)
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
    """No option makes samples of these. Weights would turn a median of 100 ms into 300 ms."""
    for place, heading in enumerate(header):
        if place != index and headings.RANK.fullmatch(heading):
            rank, time = head[len(head) // 2].cell(place), head[len(head) // 2].cell(index)
            if re.fullmatch(r"0\.\d+", rank) and "quantile" in heading.lower():
                rank = f"{float(rank) * 100:g}"
            raise Unreadable(
                f"is a table of percentiles ({heading!r}), not of requests; write them in the "
                f"study, as in {{p{rank.strip('pP% ')}: {time}{unit or ''}, p99: ..., max: ...}}"
            )


def _refuse_moments(header: list[str], head: list[_Row]) -> None:
    """Grafana's export has a column `Time`, at even steps."""
    clocks = [re.search(r"\d\d:\d\d:\d\d$|^\d{10}(000)?$", row.cell(0)) for row in head]
    if header[:1] == ["Time"] and len(head) > 3 and all(clocks):
        seconds = [
            sum(int(part) * 60**n for n, part in enumerate(clock[0].split(":")[::-1]))
            for clock in filter(None, clocks)
        ]
        if len(steps := {b - a for a, b in pairwise(seconds)}) == 1 and 0 not in steps:
            raise Unreadable(
                "has a row for each moment, as Grafana exports, which is no request; "
                f"give the histogram itself as {{prometheus: FILE}}, {_IF_SAMPLES}"
            )


def _refuse_totals(header: list[str], heading: str, head: list[_Row], index: int) -> None:
    if headings.is_statistic(heading):
        raise Unreadable(
            f"{heading!r} is a figure for many requests; "
            f"give percentiles in the study, {_IF_SAMPLES}"
        )
    others = [own for own in header if own and own != heading]
    suspects = headings.tallies(others)
    if not suspects and len(others) == 1 and len(head) > 2:
        # Rising latencies beside whole numbers that sometimes fall are the shape of a histogram.
        pairs = [(row.cell(index), row.cell(header.index(others[0]))) for row in head]
        if all(re.fullmatch(r"\d+(\.\d+)?", own) and other.isdecimal() for own, other in pairs):
            rises = all(Decimal(a) < Decimal(b) for (a, _), (b, _) in pairwise(pairs))
            falls = any(int(a) > int(b) for (_, a), (_, b) in pairwise(pairs))
            is_label = re.search(r"id$|status|code", others[0], re.I)
            suspects = others if rises and falls and not is_label else []
    if suspects:
        raise Unreadable(
            f"its {suspects[0]!r} column suggests totals; if it counts requests, add "
            f"`count: {suspects[0]}`, {_IF_SAMPLES}"
        )


def _refuse_sum(
    counts: Counter[int], last: _Row, index: int, unit: str | None, decimal: str
) -> None:
    if last.cell(index) and counts.total() > 2:
        own = nanoseconds_of(last.cell(index), unit, decimal)
        rest = sum(length * times for length, times in counts.items()) - own
        if own and counts[own] == 1 and abs(own - rest) <= own / 10_000:
            raise Unreadable(f"line {last.line} is the sum of the rest; remove it, {_IF_SAMPLES}")
