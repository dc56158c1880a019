"""JSON and CSV as this project writes them."""

import csv
import io
import json
from collections.abc import Iterable

from receipt_gap_workflow.study import Json


def json_text(document: object) -> str:
    """Indented, except that an innermost record stays on one line, so that diffs are readable."""
    out = io.StringIO()
    _write(out, document, "\n")
    out.write("\n")
    return out.getvalue()


def _write(out: io.StringIO, value: object, newline: str) -> None:
    if isinstance(value, dict) and not _is_record(value):
        brackets, items = "{}", [(f"{_compact(key)}: ", item) for key, item in value.items()]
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
        isinstance(item, dict) or (isinstance(item, list) and item and isinstance(item[0], dict))
        for item in value.values()
    )


_compact = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


def csv_text(rows: Iterable[Json]) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    for row in rows:
        if not out.tell():
            writer.writerow(row)
        writer.writerow(map(_inert, row.values()))
    text = out.getvalue()
    # Without the mark, Excel reads UTF-8 as a legacy code page and garbles accents.
    return text if text.isascii() else f"\ufeff{text}"


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@")) else cell
