"""Finding where values differ from what they should be, and the verdict that follows."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from itertools import compress, islice, zip_longest
from typing import Any, NamedTuple

from receipt_gap_workflow.audit.editions import Edition
from receipt_gap_workflow.errors import inert
from receipt_gap_workflow.text import Json, first_few

# The keys that say which row or record is meant, and the word for each.
_NAMES = {"name": "setting", "point": "setting", "seed": "seed", "policy": "policy"}
_NAMES |= {key: key for key in ("minus", "scenario", "design", "tick")}
_ABSENT = "nothing"
MISSING = object()  # stands for a key, an item or a row that one side lacks
_MOST_PER_FILE, _MOST_UNCHECKED = 10, 30
_VERDICTS = {
    0: "Verified: every number that was checked was reproduced, by the recorded source.",
    1: "NOT verified: the results differ from what is recomputed.",
    3: "Every number that was checked was reproduced, but not by the recorded source.",
}


class AuditFindings:
    """The lines that an audit prints, by their kind."""

    def __init__(self) -> None:
        self.differences: list[str] = []
        self.other_source: list[str] = []  # signs that other code wrote the results
        self.notes: list[str] = []
        self.unchecked: list[str] = []

    def add(self, file: str, differences: Iterable[object]) -> None:
        """Record the first few of a file's differences."""
        lines = [f"{file}: {each}" for each in islice(differences, _MOST_PER_FILE + 1)]
        self.differences += lines[:_MOST_PER_FILE]
        if len(lines) > _MOST_PER_FILE:
            self.differences.append(f"{file}: and more")

    @property
    def exit_code(self) -> int:
        """1 if anything differs, 3 if only the source does, and otherwise 0."""
        if self.differences:
            return 1
        return 3 if self.other_source else 0

    def __str__(self) -> str:
        lines = list(self.notes)
        if names := first_few(self.unchecked, _MOST_UNCHECKED):
            lines.append(f"Not checked: {', '.join(names)}.")
        lines += [*self.other_source, *self.differences, _VERDICTS[self.exit_code]]
        return inert("\n".join(lines))


class Difference(NamedTuple):
    """One value that is not what it should be."""

    place: tuple[str, ...]
    field: str
    stored: str
    expected: str

    def counts_in(self, edition: Edition) -> bool:
        """Whether this is a fault in a folder of that edition."""
        if self.stored == _ABSENT and not self.field.endswith("]"):
            # A figure that is not checked still has to be there, though its parts may differ.
            parent, _, name = self.field.rpartition(".")
            return not (edition.may_lack(name) or edition.is_unchecked(parent))
        return not edition.is_unchecked(self.field)

    def __str__(self) -> str:
        where = ", ".join(filter(None, (*self.place, self.field)))
        return f"{where}: found {self.stored}, expected {self.expected}"


def identity(record: Json) -> tuple[str, ...]:
    """Name a row or a record by its setting, seed, policy and the like."""
    named = (key for key in _NAMES if record.get(key) not in (None, ""))
    return tuple(f"{_NAMES[key]} {record[key]}" for key in named)


def _shown(value: object) -> str:
    text = _ABSENT if value is MISSING else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) < 200 else f"{text[:200]}..."


def parse_json(text: str) -> Any:
    """Parse JSON, and refuse a repeated key.

    Readers disagree on which of two equal keys counts, so a repeat could hide a figure.
    """

    def without_repeats(pairs: list[tuple[str, object]]) -> Json:
        record = dict(pairs)
        if len(record) < len(pairs):
            raise ValueError("a key is repeated")
        return record

    return json.loads(text, object_pairs_hook=without_repeats)


def json_differences(
    stored: object, expected: object, place: tuple[str, ...] = (), field: str = ""
) -> Iterator[Difference]:
    """Compare two parsed documents. `place` and `field` say where in their file they are."""
    if isinstance(stored, dict) and isinstance(expected, dict):
        for key in expected | stored:
            values = stored.get(key, MISSING), expected.get(key, MISSING)
            yield from json_differences(*values, place, f"{field}.{key}" if field else key)
    elif isinstance(stored, list) and isinstance(expected, list):
        for index, items in enumerate(zip_longest(stored, expected, fillvalue=MISSING)):
            stored_item, expected_item = items
            record = stored_item if expected_item is MISSING else expected_item
            # A cause is named by its position, so that its field says that it is a cause.
            if isinstance(record, dict) and field != "causes" and (names := identity(record)):
                yield from json_differences(stored_item, expected_item, (*place, *names))
            else:
                yield from json_differences(stored_item, expected_item, place, f"{field}[{index}]")
    elif stored != expected or isinstance(stored, bool) != isinstance(expected, bool):
        yield Difference(place, field, _shown(stored), _shown(expected))


def csv_differences(stored: str, expected: str, edition: Edition) -> Iterator[Difference]:
    """Compare the text of two CSV files, cell by cell."""
    stored_rows = csv.reader(io.StringIO(stored.lstrip("\ufeff")))
    expected_rows = csv.reader(io.StringIO(expected.lstrip("\ufeff")))
    stored_header, todays_header = next(stored_rows, []), next(expected_rows)
    is_kept = [name in stored_header or not edition.may_lack(name) for name in todays_header]
    header = list(compress(todays_header, is_kept))
    if stored_header != header:
        yield from json_differences(stored_header, header, field="header")
        return
    kept_rows = (list(compress(row, is_kept)) for row in expected_rows)
    pairs = zip_longest(filter(None, stored_rows), kept_rows)
    for line, (row, expected_row) in enumerate(pairs, start=2):
        if row == expected_row:
            continue
        place = (f"line {line}", *identity(dict(zip(header, expected_row or row, strict=False))))
        if row is None or expected_row is None or len(row) != len(expected_row):
            yield Difference(place, "row", _shown(row or MISSING), _shown(expected_row or MISSING))
            return
        for field, cell, expected_cell in zip(header, row, expected_row, strict=True):
            differs = cell != expected_cell and not _same_number(cell, expected_cell)
            if differs and not edition.is_unchecked(field):
                yield Difference(place, field, cell or _ABSENT, expected_cell or _ABSENT)


def _same_number(cell: str, expected_cell: str) -> bool:
    """Whether two cells spell one number, as 1.0 and 1 do once a spreadsheet has saved them."""
    try:
        return not any(json_differences(json.loads(cell), json.loads(expected_cell)))
    except ValueError:
        return False


def text_differences(stored: str, expected: str) -> Iterator[Difference]:
    """Yield the text around the first character that differs, if any does."""
    pairs = zip_longest(stored.splitlines(), expected.splitlines(), fillvalue="")
    for number, (line, expected_line) in enumerate(pairs, start=1):
        if line != expected_line:
            letters = enumerate(zip_longest(line, expected_line))
            at = next(column for column, (letter, wanted) in letters if letter != wanted)
            near = slice(max(at - 40, 0), at + 40)
            yield Difference(
                (f"line {number}",), "", _shown(line[near]), _shown(expected_line[near])
            )
            return
