"""The `reduce` rule adds up the tallies of some settings, and works out their figures."""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from receipt_gap_workflow.pipeline import shards
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.pipeline.shards import PackKind
from receipt_gap_workflow.results.reduction import Reduced, reduce_setting, write_reduced
from receipt_gap_workflow.stats.tally import TALLY, TableHash
from receipt_gap_workflow.text import Json


def run(plan_file: Path, part: int, records: list[Path], reduced: Path) -> None:
    """Write to `reduced` the summary of each setting in this part of the study."""
    plan = Plan.load(plan_file)

    def recorded(kind: PackKind) -> Iterator[tuple[int, Json]]:
        """Yield the position of each slice's setting, and what its shard recorded."""
        for pack, path in zip(plan.packs_in(part), records, strict=True):
            if pack.kind != kind:
                continue
            entries = shards.read_record(pack, path.parent).slices
            for piece, entry in zip(pack.slices, entries, strict=True):
                if piece.position in plan.parts[part]:
                    yield piece.position, json.loads(entry)

    histories = defaultdict[int, dict[str, list[TableHash]]](lambda: defaultdict(list))
    for position, hashes_by_table in recorded("histories"):
        for table, hashes in hashes_by_table.items():
            histories[position][table] += [TableHash(*of_a_seed) for of_a_seed in hashes]

    def summarised() -> Iterator[Reduced]:
        for position, entries in groupby(recorded("outcomes"), key=itemgetter(0)):
            tallies = (TALLY.read(entry) for _, entry in entries)
            setting = plan.study.settings[position]
            yield reduce_setting(plan.study, setting, tallies, histories[position])

    write_reduced(reduced, summarised())
