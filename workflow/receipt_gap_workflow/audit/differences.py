"""Where a file differs from what it should be, in terms of setting, seed, policy and field."""

import csv
import io
import json
from collections.abc import Iterator
from itertools import compress, zip_longest
from typing import Any, NamedTuple

from receipt_gap_workflow.audit.editions import Edition
from receipt_gap_workflow.text import Json

# The keys that say which row or record is meant, and the word for each.
_NAMES = {"name": "setting", "point": "setting", "seed": "seed", "policy": "policy"}
_NAMES |= {key: key for key in ("minus", "scenario", "design", "tick")}
_ABSENT = "nothing"


class Difference(NamedTuple):
    place: tuple[str, ...]
    field: str
    found: str
    expected: str

    def counts_in(self, edition: Edition) -> bool:
        if self.found == _ABSENT:
            # A figure that is not checked still has to be there, though its parts may differ.
            parent, _, name = self.field.rpartition(".")
            return not (edition.may_lack(name) or edition.is_unchecked(parent))
        return not edition.is_unchecked(self.field)

    def __str__(self) -> str:
        where = ", ".join(filter(None, (*self.place, self.field)))
        return f"{where}: found {self.found}, expected {self.expected}"


def identity(record: Json) -> tuple[str, ...]:
    named = (key for key in _NAMES if record.get(key) not in (None, ""))
    return tuple(f"{_NAMES[key]} {record[key]}" for key in named)


def _shown(value: Any) -> str:
    text = _ABSENT if value is ... else json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) < 200 else f"{text[:200]}..."


def parse_json(text: str) -> Any:
    """Readers disagree on which of two equal keys counts, so a repeat could hide a figure."""

    def unique(pairs: list[tuple[str, Any]]) -> Json:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key is repeated")
        return found

    return json.loads(text, object_pairs_hook=unique)


def json_differences(
    found: Any, expected: Any, place: tuple[str, ...] = (), field: str = ""
) -> Iterator[Difference]:
    if isinstance(found, dict) and isinstance(expected, dict):
        for key in expected | found:
            inner = f"{field}.{key}" if field else key
            yield from json_differences(found.get(key, ...), expected.get(key, ...), place, inner)
    elif isinstance(found, list) and isinstance(expected, list):
        for index, (own, true) in enumerate(zip_longest(found, expected, fillvalue=...)):
            record = true if true is not ... else own
            if names := identity(record) if isinstance(record, dict) else ():
                yield from json_differences(own, true, (*place, *names))
            else:
                yield from json_differences(own, true, place, f"{field}[{index}]")
    elif found != expected or isinstance(found, bool) != isinstance(expected, bool):
        yield Difference(place, field, _shown(found), _shown(expected))


def csv_differences(found: str, expected: str, edition: Edition) -> Iterator[Difference]:
    own, true = (csv.reader(io.StringIO(text.lstrip("\ufeff"))) for text in (found, expected))
    own_header, every = next(own, []), next(true)
    kept = [name in own_header or not edition.may_lack(name) for name in every]
    header = list(compress(every, kept))
    if own_header != header:
        yield from json_differences(own_header, header, field="header")
        return
    true_rows = (list(compress(row, kept)) for row in true)
    for line, (row, true_row) in enumerate(zip_longest(filter(None, own), true_rows), start=2):
        if row != true_row:
            record = dict(zip(header, true_row or row, strict=False))
            place = (f"line {line}", *identity(record))
            if row is None or true_row is None or len(row) != len(true_row):
                yield Difference(place, "row", _shown(row or ...), _shown(true_row or ...))
                return
            for field, cell, true_cell in zip(header, row, true_row, strict=True):
                differs = cell != true_cell and not _same_number(cell, true_cell)
                if differs and not edition.is_unchecked(field):
                    yield Difference(place, field, cell or _ABSENT, true_cell or _ABSENT)


def _same_number(cell: str, true_cell: str) -> bool:
    try:
        return bool(json.loads(cell) == json.loads(true_cell))
    except ValueError:
        return False


def text_differences(found: str, expected: str) -> Iterator[Difference]:
    lines = zip_longest(found.splitlines(), expected.splitlines(), fillvalue="")
    for number, (own, true) in enumerate(lines, start=1):
        if own != true:
            at = next(n for n, (a, b) in enumerate(zip_longest(own, true)) if a != b)
            near = slice(max(at - 40, 0), at + 40)
            yield Difference((f"line {number}",), "", _shown(own[near]), _shown(true[near]))
            return
