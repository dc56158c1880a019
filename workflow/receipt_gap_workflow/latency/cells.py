"""Reading a CSV's rows, and a column's cells as whole nanoseconds. `learn` reads logs with it."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from receipt_gap_workflow.latency.measurements import NANOSECOND, Unreadable
from receipt_gap_workflow.units import SECONDS_IN

DecimalMark = Literal["point", "comma"]

_PART = r"((?:\d{1,30}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,2})?)\s*([^\W\d]*)"
_NUMBER = re.compile(_PART)
_PARTS = re.compile(rf"{_PART}\s*")
_COMPOUND = re.compile(r"(\d+(\.\d+)?\s*[^\W\d]+\s*){2,4}")  # such as 1m30s
# Digits in groups of three, by the sign between the groups.
_GROUPED = {sign: re.compile(rf"[1-9]\d{{0,2}}([{sign}]\d{{3}})+(?!\d)") for sign in ".,"}
_NANOSECONDS = {unit: int(seconds / NANOSECOND) for unit, seconds in SECONDS_IN.items()}


class Row(NamedTuple):
    """One row of a CSV."""

    line: int
    cells: list[str]

    def cell(self, index: int) -> str:
        """Return a cell without its padding. A row may leave out its last cells."""
        return self.cells[index].strip() if index < len(self.cells) else ""


class NotCsv(Unreadable):
    """The `csv` module refused a row."""


def commonest_delimiter(text: str) -> str:
    """Return whichever of a comma, a semicolon and a tab the text has most of."""
    return max(",;\t", key=text.count)


def csv_rows(lines: Iterable[str], delimiter: str, strict: bool = True) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 0
    try:
        for cells in reader:
            line = reader.line_num
            if "".join(cells).strip():
                yield Row(line, cells)
    except csv.Error as error:
        raise NotCsv(str(error), line + 1) from None  # An unclosed quote is noticed far later.


def nanoseconds_of(cell: str, unit: str | None, decimal: DecimalMark) -> int:
    """Parse one cell. A ValueError has the rest of a sentence that starts with the cell."""
    if unit and decimal == "point" and len(cell) < 20 and cell.replace(".", "", 1).isdecimal():
        return round(Decimal(cell) * _NANOSECONDS[unit])  # The usual case, kept quick.
    text = cell
    if decimal == "comma" or "," in cell:
        if grouped := _GROUPED["." if decimal == "comma" else ","].match(cell):
            text = re.sub("[.,]", "", grouped[0]) + cell[grouped.end() :]
        if decimal == "comma":
            text = text.translate(str.maketrans(",.", ".,"))
    if simple := _NUMBER.fullmatch(text):
        parts = [simple.groups()]
    else:
        parts = _PARTS.findall(text) if _COMPOUND.fullmatch(text) else []
    if not parts or any(suffix and suffix.lower() not in _NANOSECONDS for _, suffix in parts):
        raise ValueError(
            "is not a duration; write the time that it took (for a timeout, the timeout), "
            "or if it is a heading, name it with `column:`"
        )
    if not (unit or parts[0][1]):
        raise ValueError("has no unit; add `unit: ms`, or whichever it is")
    return round(
        sum(
            Decimal(number) * _NANOSECONDS[suffix.lower() or unit or ""] for number, suffix in parts
        )
    )


class Column:
    """The cells of a column of durations. Each different text is parsed only once."""

    def __init__(self) -> None:
        self.counts = defaultdict[str, int](int)
        self._first_lines: dict[str, int] = {}

    def add(self, cell: str, line: int, count: int = 1) -> None:
        """Add a cell that stands for so many requests."""
        self.counts[cell] += count
        self._first_lines.setdefault(cell, line)

    def nanoseconds(self, unit: str | None, decimal: DecimalMark) -> Counter[int]:
        """Count the requests by their nanoseconds."""
        counts = defaultdict[int, int](int)
        for cell, count in self.counts.items():
            try:
                nanoseconds = nanoseconds_of(cell, unit, decimal)
            except ValueError as error:
                raise Unreadable(f"{cell!r:.60} {error}", self._first_lines[cell]) from None
            if count:
                counts[nanoseconds] += count
        return Counter(counts)

    def decimal_mark(self, delimiter: str, advice: str) -> DecimalMark:
        """Return the mark that is shown by any number with only one reading.

        `advice` ends the message for a column in which no number shows it.
        """
        if delimiter != ";" and not any("," in cell for cell in self.counts):
            return "point"
        ambiguous_cells, marks = [], set[DecimalMark]()
        for cell in self.counts:
            last_sign = max(".,", key=cell.rfind)
            if cell.count(last_sign) != 1:
                continue
            # 1,200 may always be a thousand and more. 1.200 may be only beside semicolons.
            if _GROUPED[last_sign].match(cell) and (last_sign == "," or delimiter == ";"):
                ambiguous_cells.append(cell)
            else:
                marks.add("comma" if last_sign == "," else "point")
        if len(marks) > 1:
            raise Unreadable("mixes decimal points and decimal commas; use one kind")
        if ambiguous_cells and not marks:
            cell = min(ambiguous_cells)
            raise Unreadable(f"{cell!r} can be read two ways; {advice}", self._first_lines[cell])
        return marks.pop() if marks else "point"
