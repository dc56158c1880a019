"""One column of latency samples, from a CSV as spreadsheets and metrics tools export it."""

import csv
import io
import re
from collections import Counter
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.errors import InputError, suggest
from receipt_gap_workflow.inputs.document import normalised, read_bytes
from receipt_gap_workflow.inputs.durations import split_unit
from receipt_gap_workflow.units import SECONDS_IN

MAX_BYTES = 20_000_000
_ABOUT_TIME = re.compile("latenc|delay|duration|elapsed", re.IGNORECASE)
_SUMMARY = re.compile(
    "((grand |sub)?total|sum|average|avg|mean|median|min|max|count):?", re.IGNORECASE
)
_TALLIES = {"count", "frequency", "weight", "percentile", "quantile"}
_GROUPED = {
    "point": re.compile(r"[1-9]\d{0,2}(,\d{3})+(?!\d)"),
    "comma": re.compile(r"[1-9]\d{0,2}(\.\d{3})+(?!\d)"),
}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_samples(
    path: Path, column: str | None, unit: str | None, decimal: str | None
) -> Counter[Fraction]:
    """How often each duration, in seconds, appears."""
    try:
        rows, delimiter = _rows(read_bytes(path, MAX_BYTES).decode("utf-8-sig"), decimal)
        header, rows = _split_header(rows, column)
        index = _choose_column(header, rows, column)
        heading = header[index] if index < len(header) else ""
        cells = [(row.line, row.cells[index]) for row in rows if any(row.cells[index : index + 1])]
        if not cells:
            raise ValueError("has no samples")
        decimal = decimal or _decimal_mark([cell for _, cell in cells], delimiter)
        return _durations(cells, _column_unit(heading, unit), decimal)
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not text in UTF-8; save it as CSV UTF-8") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _rows(text: str, decimal: str | None) -> tuple[list[_Row], str]:
    lines = io.StringIO(text, newline=None).readlines()
    lines = ["\n" if line.startswith(("# ", "sep=")) else line for line in lines]
    ending = [line for line in lines if line.strip()][-20:]
    # A comma comes last, since beside either of the others it is a decimal mark.
    delimiter = next((mark for mark in "\t;" if any(mark in line for line in ending[-2:])), ",")
    if delimiter == "," and decimal == "comma" and not any('"' in line for line in ending):
        delimiter = ";"
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = [_Row(reader.line_num, [normalised(cell) for cell in cells]) for cells in reader]
    return [row for row in rows if any(row.cells)], delimiter


def _is_sample(cell: str) -> bool:
    return split_unit(re.sub("[.,]", "", cell)) is not None


def _split_header(rows: list[_Row], column: str | None) -> tuple[list[str], list[_Row]]:
    """The header names the column, or else is the likeliest row above the first number."""
    start = next((n for n, row in enumerate(rows) if any(map(_is_sample, row.cells))), None)
    if start is None:
        raise ValueError("has no samples")
    width = sum(map(bool, rows[start].cells))
    likely = [
        n
        for n, row in enumerate(rows[:start])
        if sum(map(bool, row.cells)) >= width and any(map(_is_about_time, row.cells))
    ]
    if column and not column.isdecimal():
        naming = (n for n, row in enumerate(rows[:50]) if _plain(column) in map(_plain, row.cells))
        likely = list(naming)[:1]
    start = likely[-1] + 1 if likely else start
    header = rows[start - 1].cells if start else []
    for row in rows[start:]:
        if _SUMMARY.fullmatch(row.cells[0]) and row in rows[-8:]:
            raise ValueError(f"line {row.line} is a summary ({row.cells[0]}); remove that row")
        if header and any(row.cells[len(header) :]):
            raise ValueError(
                f"line {row.line} has more cells than the header; "
                "if its commas are decimal marks, add `decimal: comma`"
            )
    return header, rows[start:]


def _is_about_time(heading: str) -> bool:
    return (
        bool(_ABOUT_TIME.search(heading) or _column_unit(heading, None))
        and "stamp" not in heading.lower()
    )


def _plain(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.casefold()))


def _choose_column(header: list[str], rows: list[_Row], column: str | None) -> int:
    if column is None:
        filled = sorted({n for row in rows for n, cell in enumerate(row.cells) if cell})
        if len(filled) == 1:
            return filled[0]
        # A column such as elapsed_s may be a clock, so only a plain word is taken on trust.
        timed = [
            n for n, heading in enumerate(header) if re.search("latenc|delay", heading.lower())
        ]
        if tallies := [heading for heading in header if _plain(heading) in _TALLIES]:
            raise ValueError(
                f"its {tallies[0]!r} column suggests totals, but each row is read as one sample; "
                "give percentiles in the study, or choose with `column:` if they are samples"
            )
        if len(timed) == 1:
            return timed[0]
        if header:
            raise ValueError(f"has several columns ({', '.join(header)}); choose with `column:`")
        raise ValueError(
            "has several columns and no header; choose with `column: 2`, "
            "or add `decimal: comma` if its commas are decimal marks"
        )
    matches = [n for n, heading in enumerate(header) if _plain(heading) == _plain(column)]
    if len(matches) > 1:
        raise ValueError(f"has {len(matches)} columns named {column!r}; choose by number")
    if matches:
        return matches[0]
    if column.isdecimal() and 1 <= int(column) <= max(len(row.cells) for row in rows):
        return int(column) - 1
    hint = suggest(column, header) if header else "it has no header, so choose by number"
    raise ValueError(f"has no column {column!r}; {hint}")


def _column_unit(heading: str, stated: str | None) -> str | None:
    """A heading's last word may be its unit, though a last `min` is likelier a minimum."""
    words = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    last = words[-1] if words else ""
    own = last if SECONDS_IN.get(last, 60) <= 1 else None
    if own and stated and SECONDS_IN[own] != SECONDS_IN[stated]:
        raise ValueError(f"its heading {heading!r} disagrees with `unit: {stated}`; correct one")
    return stated or own


def _decimal_mark(cells: list[str], delimiter: str) -> str:
    """Go by any number that can be read only one way."""
    doubtful, marks = None, set()
    for cell in set(cells):
        for mark, sign, other in (("point", ".", "comma"), ("comma", ",", "point")):
            if cell.count(sign) == 1 and cell.rfind(sign) == max(map(cell.rfind, ".,")):
                if _GROUPED[other].match(cell) and (mark == "comma" or delimiter == ";"):
                    doubtful = min(doubtful or cell, cell)
                else:
                    marks.add(mark)
    if len(marks) > 1:
        raise ValueError("mixes decimal points and decimal commas; use one kind")
    if doubtful and not marks:
        raise ValueError(f"{doubtful!r} can be read two ways; add `decimal: point` or `comma`")
    return marks.pop() if marks else "point"


def _durations(cells: list[tuple[int, str]], unit: str | None, decimal: str) -> Counter[Fraction]:
    counts = Counter(cell for _, cell in cells)
    first_lines = {cell: line for line, cell in reversed(cells)}
    samples: Counter[Fraction] = Counter()
    for cell, times in counts.items():
        text = cell
        if grouped := _GROUPED[decimal].match(cell):
            text = re.sub("[.,]", "", grouped[0]) + cell[grouped.end() :]
        parts = split_unit(
            text.translate(str.maketrans(",.", ".,")) if decimal == "comma" else text
        )
        place = f"line {first_lines[cell]}: {cell!r}"
        if parts is None or parts[0] < 0:
            raise ValueError(f"{place} is not a duration; correct it, or remove the row")
        if not (cell_unit := parts[1] or unit):
            raise ValueError(f"{place} has no unit; add `unit: ms`, or whichever it is")
        samples[parts[0] * SECONDS_IN[cell_unit]] += times
    return samples
