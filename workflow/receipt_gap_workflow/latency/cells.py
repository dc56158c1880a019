"""The text of one column of latencies, as whole nanoseconds."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from decimal import Decimal

from receipt_gap_workflow.latency.measured import NANOSECOND, Unreadable
from receipt_gap_workflow.reading.document import Node
from receipt_gap_workflow.units import SECONDS_IN

_PART = r"((?:\d{1,30}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,2})?)\s*([^\W\d]*)"
_NUMBER, _PARTS = re.compile(_PART), re.compile(rf"{_PART}\s*")
_COMPOUND = re.compile(r"(\d+(\.\d+)?\s*[^\W\d]+\s*){2,4}")  # such as 1m30s
_GROUPED = {
    "point": re.compile(r"[1-9]\d{0,2}(,\d{3})+(?!\d)"),
    "comma": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(?!\d)"),
}
_NANOSECONDS = {unit: int(seconds / NANOSECOND) for unit, seconds in SECONDS_IN.items()}


def nanoseconds_of(cell: str, unit: str | None, decimal: str = "point") -> int:
    """Raises ValueError, with the rest of a sentence about the cell."""
    if unit and decimal == "point" and len(cell) < 20 and cell.replace(".", "", 1).isdecimal():
        return round(Decimal(cell) * _NANOSECONDS[unit])  # as nearly all of a large file's are
    text = cell
    if decimal == "comma" or "," in cell:
        if grouped := _GROUPED[decimal].match(cell):
            text = re.sub("[.,]", "", grouped[0]) + cell[grouped.end() :]
        if decimal == "comma":
            text = text.translate(str.maketrans(",.", ".,"))
    if number := _NUMBER.fullmatch(text):
        parts = [number.groups()]
    else:
        parts = _PARTS.findall(text) if _COMPOUND.fullmatch(text) else []
    if not parts or any(own and own.lower() not in _NANOSECONDS for _, own in parts):
        raise ValueError(
            "is not a duration; write the time that it took (for a timeout, the timeout), "
            "or if it is a heading, name it with `column:`"
        )
    if not (unit or parts[0][1]):
        raise ValueError("has no unit; add `unit: ms`, or whichever it is")
    return round(sum(Decimal(n) * _NANOSECONDS[own.lower() or unit or ""] for n, own in parts))


def counted_nanoseconds(
    cells: Mapping[str, int], lines: Mapping[str, int], unit: str | None, decimal: str = "point"
) -> Counter[int]:
    """`cells` says how often each text appears, and `lines` where it first does."""
    counts = defaultdict[int, int](int)
    for cell, times in cells.items():
        try:
            counts[nanoseconds_of(cell, unit, decimal)] += times
        except ValueError as error:
            raise Unreadable(f"line {lines[cell]}: {cell!r:.60} {error}") from None
    return Counter(counts) if all(counts.values()) else +Counter(counts)


def decimal_mark(cells: Collection[str], delimiter: str, options: Mapping[str, Node]) -> str:
    """Unless it is stated, go by any number that can be read only one way."""
    if "decimal" in options:
        return options["decimal"].choice(("point", "comma"))
    if delimiter != ";" and not any("," in cell for cell in cells):
        return "point"
    doubtful, marks = None, set()
    for cell in cells:
        for mark, sign, other in (("point", ".", "comma"), ("comma", ",", "point")):
            if cell.count(sign) == 1 and cell.rfind(sign) == max(map(cell.rfind, ".,")):
                if _GROUPED[other].match(cell) and (mark == "comma" or delimiter == ";"):
                    doubtful = min(doubtful or cell, cell)
                else:
                    marks.add(mark)
    if len(marks) > 1:
        raise Unreadable("mixes decimal points and decimal commas; use one kind")
    if doubtful and not marks:
        raise Unreadable(f"{doubtful!r} can be read two ways; add `decimal: point` or `comma`")
    return marks.pop() if marks else "point"
