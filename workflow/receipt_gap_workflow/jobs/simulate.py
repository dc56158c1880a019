"""The `simulate` rule runs one pack of seeds, and writes their outcomes and their tally."""

from pathlib import Path

import numpy as np

from receipt_gap_workflow.pipeline import shards
from receipt_gap_workflow.results import parquet
from receipt_gap_workflow.results.tables import labelled, outcome_rows
from receipt_gap_workflow.stats.simulation import outcome_blocks
from receipt_gap_workflow.stats.tally import TALLY, Tally
from receipt_gap_workflow.text import Json

_ROWS_AT_ONCE = 2**17


def run(pack_file: Path, outcomes: Path, tally: Path) -> None:
    """Write a row for each run to `outcomes`, and then the record that seals it to `tally`."""
    # Once glibc has freed a block this large, it reuses smaller ones without new page faults.
    np.empty(30 * 2**20, np.uint8)
    pack = shards.load_pack(pack_file)
    tallies: list[Json] = []
    with parquet.writer(outcomes) as add_rows:
        for _, setting, seeds, is_cross_checked in pack.slices:
            total: Tally | None = None
            for block, counted in outcome_blocks(setting, seeds, pack.method, is_cross_checked):
                rows = outcome_rows(block)
                total = total + counted if total else counted
                for start in range(0, len(rows), _ROWS_AT_ONCE):
                    piece = rows.slice(start, _ROWS_AT_ONCE)
                    add_rows(labelled(pack.labelling, "outcomes", setting, piece))
            tallies.append(TALLY.write(total))
    shards.write_record(pack, tally, [outcomes], tallies)
