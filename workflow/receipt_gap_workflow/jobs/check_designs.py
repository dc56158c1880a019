"""The `check_designs` rule searches one share of all the lab's designs."""

from pathlib import Path

from receipt_gap_workflow.pipeline import workspace
from receipt_gap_workflow.results.lab import design_row, design_space
from receipt_gap_workflow.sources import code_hash, require_unedited
from receipt_gap_workflow.text import write_json


def run(code: str, part: int, rows: Path) -> None:
    """Write the verdicts of this part's designs to `rows`. The parts take designs in turn."""
    require_unedited(code, code_hash())
    designs = design_space()[part :: workspace.DESIGN_PARTS]
    write_json(rows, [design_row(design) for design in designs])
