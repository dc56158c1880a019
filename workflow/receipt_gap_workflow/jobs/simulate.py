"""The `simulate` rule runs one pack of seeds, and writes their outcomes and their tally."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from receipt_gap_workflow.pipeline import shards
from receipt_gap_workflow.results.tables import labelled, outcome_rows, write_parquet
from receipt_gap_workflow.stats.simulation import outcome_blocks
from receipt_gap_workflow.stats.tally import TALLY, Tally
from receipt_gap_workflow.study.runs import Block
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Labelling

_MOST_ROWS_AT_ONCE = 2**17
_FEW_ROWS = 2**14  # building a table of fewer costs more for its columns than for its rows


def run(pack_file: Path, outcomes: Path, tally: Path) -> None:
    """Write a row for each run to `outcomes`, and then the record that seals it to `tally`."""
    # Once glibc has freed a block this large, it reuses smaller ones without new page faults.
    np.empty(30 * 2**20, np.uint8)
    pack = shards.load_pack(pack_file)
    tallies: list[bytes] = []

    def blocks() -> Iterator[tuple[Setting, Block]]:
        """Simulate each slice, and note its tally."""
        for _, setting, seeds, is_cross_checked in pack.slices:
            total: Tally | None = None
            for block, block_tally in outcome_blocks(setting, seeds, pack.method, is_cross_checked):
                total = total + block_tally if total else block_tally
                yield setting, block._replace(measured=[])  # which frees all but the outcomes
            tallies.append(shards.slice_entry(TALLY.write(total)))

    write_parquet(outcomes, _labelled_rows(pack.labelling, blocks()))
    shards.write_record(pack, tally, [outcomes], tallies)


def _labelled_rows(
    labelling: Labelling, blocks: Iterable[tuple[Setting, Block]]
) -> Iterator[pa.Table]:
    """Yield the blocks' rows, with small blocks joined and large ones split."""
    for seeds, same_seeds in groupby(blocks, key=lambda pair: pair[1].seeds):
        together = max(_FEW_ROWS // (len(seeds) * len(labelling.policy_names)), 1)
        while batch := list(islice(same_seeds, together)):
            settings = [setting for setting, _ in batch]
            rows = outcome_rows(*(block for _, block in batch))
            # Joined blocks have so few rows that they are never split.
            for start in range(0, len(rows), _MOST_ROWS_AT_ONCE):
                piece = rows.slice(start, _MOST_ROWS_AT_ONCE)
                yield labelled(labelling, "outcomes", settings, piece)
