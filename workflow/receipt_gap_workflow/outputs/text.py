"""JSON and CSV as this project writes them."""

import csv
import io
import json
from collections.abc import Iterable

from receipt_gap_workflow.study import Json


def json_text(document: object) -> str:
    """Indented, except that an innermost record stays on one line, so that diffs are readable."""
    return _indented(document, "\n") + "\n"


def _indented(value: object, newline: str) -> str:
    inner = newline + "  "
    if isinstance(value, dict) and not _is_record(value):
        lines = [f"{_compact(key)}: {_indented(item, inner)}" for key, item in value.items()]
        return "{" + inner + f",{inner}".join(lines) + newline + "}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return (
            "[" + inner + f",{inner}".join(_indented(item, inner) for item in value) + newline + "]"
        )
    return _compact(value)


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
