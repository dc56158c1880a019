"""The jobs that run the models."""

from contextlib import ExitStack

import numpy as np

from receipt_gap_workflow.jobs import packs, shards
from receipt_gap_workflow.jobs.plan import check_code
from receipt_gap_workflow.results import parquet
from receipt_gap_workflow.results.tables import labelled, outcome_rows
from receipt_gap_workflow.stats.simulation import outcome_blocks
from receipt_gap_workflow.stats.tally import TALLY, Tally
from receipt_gap_workflow.study.histories import histories
from receipt_gap_workflow.text import Json

_ROWS_AT_ONCE = 2**17


def simulate(name: str) -> None:
    # Once glibc has freed a block this large, it reuses smaller ones without new page faults.
    np.empty(30 * 2**20, np.uint8)
    pack, slices = packs.load(name), list[Json]()
    check_code(pack.code)
    with parquet.writer(shards.table_path(pack, "outcomes")) as add:
        for own, point in zip(pack.slices, pack.points, strict=True):
            total: Tally | None = None
            for block, tally in outcome_blocks(point, own.seeds, pack.method, own.is_first):
                bare = outcome_rows(block)
                total = total + tally if total else tally
                for start in range(0, len(bare), _ROWS_AT_ONCE):
                    add(
                        labelled(
                            pack.labelling, "outcomes", point, bare.slice(start, _ROWS_AT_ONCE)
                        )
                    )
            slices.append(TALLY.write(total))
    check_code(pack.code)
    shards.write_record(pack, slices)


def trace(name: str) -> None:
    from receipt_gap_workflow.results.hashes import history_hash  # slow to load

    pack = packs.load(name)
    check_code(pack.code)
    slices: list[Json] = [{table: [] for table in pack.tables} for _ in pack.slices]
    with ExitStack() as files:
        add = {
            t: files.enter_context(parquet.writer(shards.table_path(pack, t))) for t in pack.tables
        }
        for own, point, hashes in zip(pack.slices, pack.points, slices, strict=True):
            for seed in own.seeds:
                for table, bare in histories(point, seed).items():
                    hashes[table].append(history_hash(bare))
                    add[table](labelled(pack.labelling, table, point, bare))
    check_code(pack.code)
    shards.write_record(pack, slices)
