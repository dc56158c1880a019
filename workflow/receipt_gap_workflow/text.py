"""JSON, CSV and tables as this project writes them."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from receipt_gap_workflow.files import replacing, write_atomically

Json = dict[str, Any]


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    from tabulate import tabulate  # slow to load, and most jobs print no table

    align = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    return tabulate(rows, headers, disable_numparse=True, colalign=align if rows else None)


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def numbered(lines: Iterable[str]) -> list[str]:
    return [f"  {number}. {line}" for number, line in enumerate(lines, start=1)]


def listed(words: Sequence[str], joiner: str = "and") -> str:
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}" if words[1:] else "".join(words)


class Streamed(NamedTuple):
    """A list of records that is written as it is made."""

    records: Iterator[Json]


def json_text(document: object) -> str:
    """Indented, except that an innermost record stays on one line, so that diffs are readable."""
    out = io.StringIO()
    _write(out, document, "\n")
    return out.getvalue() + "\n"


def write_json(path: Path, document: object) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as out:
        _write(out, document, "\n")
        out.write("\n")


def _write(out: TextIO, value: object, newline: str) -> None:
    items: Iterable[tuple[str, object]]
    if isinstance(value, dict) and not _is_record(value):
        brackets, items = "{}", [(f"{_compact(key)}: ", item) for key, item in value.items()]
    elif isinstance(value, Streamed):
        brackets, items = "[]", (("", item) for item in value.records)
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        brackets, items = "[]", [("", item) for item in value]
    else:
        out.write(_compact(value))
        return
    for position, (label, item) in enumerate(items):
        out.write(f"{',' if position else brackets[0]}{newline}  {label}")
        _write(out, item, f"{newline}  ")
    out.write(newline + brackets[1])


def _is_record(value: Json) -> bool:
    return "mean" in value or not any(
        isinstance(item, dict | Streamed)
        or (isinstance(item, list) and item and isinstance(item[0], dict))
        for item in value.values()
    )


_compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


@contextmanager
def csv_file(path: Path, header: Sequence[str] = ()) -> Iterator[Callable[[Iterable[Json]], None]]:
    """Gives a function that adds rows. With no header, the first row's keys are that."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    if header:
        writer.writerow(map(inert_cell, header))

    def add(rows: Iterable[Json]) -> None:
        for row in rows:
            if not out.tell():
                writer.writerow(map(inert_cell, row))
            writer.writerow(map(inert_cell, row.values()))

    yield add
    text = out.getvalue()
    # Without the mark, Excel reads UTF-8 as a legacy code page and garbles accents.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def write_csv(path: Path, rows: Iterable[Json]) -> None:
    with csv_file(path) as add:
        add(rows)


def inert_cell(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell
