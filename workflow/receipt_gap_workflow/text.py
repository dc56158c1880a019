"""Writing JSON, CSV and text tables, and a few helpers for sentences."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

from receipt_gap_workflow.files import replacing, write_atomically

Json = dict[str, Any]

SCREEN_COLUMNS, SCREEN_LINES = 100, 40
_FORMULA_STARTS = ("=", "+", "-", "@")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False).encode


def table(
    headers: Sequence[str],
    rows: Sequence[Sequence[object]],
    text_columns: int = 1,
    has_rule: bool = True,
) -> str:
    """Lay out a table for the terminal. The first `text_columns` are aligned to the left."""
    from tabulate import tabulate  # slow to load, and most jobs print no table

    align = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    style = "simple" if has_rule else "plain"
    return tabulate(rows, headers, style, disable_numparse=True, colalign=align if rows else None)


def wrapped(
    words: str,
    indent: str = "",
    most_lines: int | None = None,
    break_long_words: bool = True,
    later_indent: str | None = None,
) -> str:
    """Wrap a paragraph to the screen, and never at a hyphen, which may be part of a name.

    Unless `later_indent` is given, its later lines start two columns further in than its first.
    """
    if later_indent is None:
        leading_spaces = len(words) - len(words.lstrip())
        later_indent = indent + " " * (leading_spaces + 2)
    return fill(
        words,
        SCREEN_COLUMNS,
        initial_indent=indent,
        subsequent_indent=later_indent,
        break_long_words=break_long_words,
        break_on_hyphens=False,
        max_lines=most_lines,
        placeholder=" ...",
    )


def counted(count: int, one: str, many: str = "") -> str:
    """Write a count with its noun, such as "2 jobs". `many` is for an irregular plural."""
    plural = many or f"{one}s"
    return f"{count:,} {one if count == 1 else plural}"


def numbered(lines: Iterable[str]) -> list[str]:
    """Indent the lines, and number them from 1."""
    return [f"  {number}. {line}" for number, line in enumerate(lines, start=1)]


def listed(words: Sequence[str], joiner: str = "and") -> str:
    """Join words as in "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}"


def first_few(names: Sequence[str], most: int) -> list[str]:
    """Keep at most so many names, and put a count such as "3 more" in place of the rest."""
    rest = len(names) - most
    return [*names[:most], f"{rest:,} more"] if rest > 0 else list(names)


class Streamed(NamedTuple):
    """A JSON list whose records are written as they are made. It must have at least one."""

    records: Iterator[Json]


class JsonLine(str):
    """A JSON object that is already encoded, and stays on one line."""


def json_line(record: Json) -> JsonLine:
    """Encode a record once, for documents that repeat it."""
    return JsonLine(_encode(record))


def json_text(document: object) -> str:
    """Encode a document with indents, but each innermost record on one line, for readable diffs."""
    pieces: list[str] = []
    _write(pieces.append, document, "\n")
    return "".join(pieces) + "\n"


def write_json(path: Path, document: object) -> None:
    """Write a document in the layout of `json_text`, replacing the file atomically."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as out:
        _write(out.write, document, "\n")
        out.write("\n")


_encode_scalar = lru_cache(maxsize=2**12, typed=True)(_encode)


def _write(write: Callable[[str], object], value: object, newline: str) -> None:
    """`newline` is a line break followed by the present indent."""
    inner = newline + "  "
    if isinstance(value, dict) and _has_records(value):
        separator = "{"
        for key, item in value.items():
            start = f"{separator}{inner}{_encode_scalar(key)}: "
            # Nearly every item is one of the first two kinds, which need no recursive call.
            if type(item) is JsonLine:
                write(start + item)
            elif item is None or type(item) in (int, str, bool):
                write(start + _encode_scalar(item))
            else:
                write(start)
                _write(write, item, inner)
            separator = ","
        write(newline + "}")
    elif isinstance(value, Streamed) or (isinstance(value, list) and _is_record_list(value)):
        separator = "["
        for item in value.records if isinstance(value, Streamed) else value:
            write(separator + inner)
            _write(write, item, inner)
            separator = ","
        write(newline + "]")
    else:
        write(_encode(value))


def _is_record_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _has_records(record: Json) -> bool:
    for item in record.values():
        if isinstance(item, (dict, JsonLine, Streamed)) or _is_record_list(item):
            return True
    return False


@contextmanager
def csv_file(path: Path, header: Sequence[str] = ()) -> Iterator[Callable[[Iterable[Json]], None]]:
    """Give a function that adds rows to a CSV file. The default header is the first row's keys."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    if header:
        writer.writerow(map(inert_cell, header))

    def add_rows(rows: Iterable[Json]) -> None:
        for row in rows:
            if not out.tell():
                writer.writerow(map(inert_cell, row))
            writer.writerow([inert_cell(c) if type(c) is str else c for c in row.values()])

    yield add_rows
    text = out.getvalue()
    # Without a byte-order mark, Excel reads UTF-8 as a legacy code page and garbles accents.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def write_csv(path: Path, rows: Iterable[Json]) -> None:
    """Write rows that all have the same keys."""
    with csv_file(path) as add_rows:
        add_rows(rows)


def inert_cell(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell


def original_cell(cell: str) -> str:
    """Undo `inert_cell`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell
