"""Parsing the cells of a column of latencies as whole nanoseconds."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from decimal import Decimal

from receipt_gap_workflow.latency.measurements import NANOSECOND, Unreadable
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.units import SECONDS_IN

_PART = r"((?:\d{1,30}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,2})?)\s*([^\W\d]*)"
_NUMBER = re.compile(_PART)
_PARTS = re.compile(rf"{_PART}\s*")
_COMPOUND = re.compile(r"(\d+(\.\d+)?\s*[^\W\d]+\s*){2,4}")  # such as 1m30s
# Digits in groups of three, for each decimal mark.
_GROUPED = {
    "point": re.compile(r"[1-9]\d{0,2}(,\d{3})+(?!\d)"),
    "comma": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(?!\d)"),
}
_NANOSECONDS = {unit: int(seconds / NANOSECOND) for unit, seconds in SECONDS_IN.items()}


def nanoseconds_of(cell: str, unit: str | None, decimal: str = "point") -> int:
    """Parse one cell. A ValueError has the rest of a sentence that starts with the cell."""
    if unit and decimal == "point" and len(cell) < 20 and cell.replace(".", "", 1).isdecimal():
        return round(Decimal(cell) * _NANOSECONDS[unit])  # The usual case, kept quick.
    text = cell
    if decimal == "comma" or "," in cell:
        if grouped := _GROUPED[decimal].match(cell):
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


def counted_nanoseconds(
    cells: Mapping[str, int], lines: Mapping[str, int], unit: str | None, decimal: str = "point"
) -> Counter[int]:
    """Count the samples by their nanoseconds.

    `cells` says how often each text appears, and `lines` gives the line on which it first does.
    """
    counts = defaultdict[int, int](int)
    for cell, times in cells.items():
        try:
            counts[nanoseconds_of(cell, unit, decimal)] += times
        except ValueError as error:
            raise Unreadable(f"line {lines[cell]}: {cell!r:.60} {error}") from None
    if all(counts.values()):  # Only a column of counts can give a 0, and copying is much quicker.
        return Counter(counts)
    return Counter({nanoseconds: count for nanoseconds, count in counts.items() if count})


def decimal_mark(cells: Collection[str], delimiter: str, options: Mapping[str, Node]) -> str:
    """Return "point" or "comma": as stated, or as any number that has only one reading shows."""
    if "decimal" in options:
        return options["decimal"].choice(("point", "comma"))
    if delimiter != ";" and not any("," in cell for cell in cells):
        return "point"
    ambiguous_cells, marks = [], set()
    for cell in cells:
        last_sign = max(".,", key=cell.rfind)
        if cell.count(last_sign) != 1:
            continue
        mark, other_mark = ("point", "comma") if last_sign == "." else ("comma", "point")
        # 1,200 may always be a thousand and more. 1.200 may be only beside semicolons.
        if _GROUPED[other_mark].match(cell) and (mark == "comma" or delimiter == ";"):
            ambiguous_cells.append(cell)
        else:
            marks.add(mark)
    if len(marks) > 1:
        raise Unreadable("mixes decimal points and decimal commas; use one kind")
    if ambiguous_cells and not marks:
        example = min(ambiguous_cells)
        raise Unreadable(f"{example!r} can be read two ways; add `decimal: point` or `comma`")
    return marks.pop() if marks else "point"
