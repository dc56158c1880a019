"""The `design_space` rule gathers every design's verdicts into boundary/designs.csv."""

import json
from itertools import chain, zip_longest
from pathlib import Path

from receipt_gap_workflow.files import write_atomically
from receipt_gap_workflow.pipeline import workspace
from receipt_gap_workflow.text import write_csv


def run(parts: list[Path], table: Path) -> None:
    """Write `table`, and keep a copy beside the parts to show later that it is up to date."""
    rows_by_part = [json.loads(path.read_bytes()) for path in parts]
    rows = [row for row in chain.from_iterable(zip_longest(*rows_by_part)) if row is not None]
    copy = parts[0].with_name(workspace.DESIGN_TABLE)
    write_csv(copy, rows)
    write_atomically(table, copy.read_bytes())
    print(f"{len(rows)} designs were searched; {table} has their verdicts.")
    print(
        "`receipt-gap lab designs` shows which threats break which, and `lab fix` what to change."
    )
