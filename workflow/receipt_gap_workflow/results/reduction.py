"""Reducing a point: from its tallies and its histories' hashes to its record."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import add

import numpy as np

from receipt_gap_workflow.results.batches import batch
from receipt_gap_workflow.results.reduced import Reduced, TableHash
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.stats.tally import Tally, Timeline
from receipt_gap_workflow.study.measures import TIMELINE_COUNTS
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import Json


def reduce_point(
    study: Study,
    point: Setting,
    tallies: Iterable[Tally],
    histories: Mapping[str, Sequence[TableHash]],
) -> Reduced:
    """`histories` has a hash for each kept seed, by table."""
    tally = reduce(add, tallies)
    tables = {"outcomes": TableHash(len(study.seeds) * len(point.policies), tally.values_sha256)}
    timelines = [timeline_json(own.jobs.timeline) for own in tally.policies if own.jobs]
    if timelines:
        tables["timeline"] = TableHash(
            sum(len(t["ready"]) for t in timelines), hash_json(timelines)
        )
    for table, seeds in histories.items():
        rows, hashes = zip(*seeds, strict=True)
        tables[table] = TableHash(sum(rows), hash_json(hashes))
    return Reduced(batch(study, point, tally), tables, timelines)


def timeline_json(timeline: Timeline) -> Json:
    """Up to the last step in which anything happens. `queue` is its length at each step's end."""
    used = int(np.flatnonzero(timeline.counts.any(axis=0)).max(initial=0)) + 1
    *counts, queue_changes = timeline.counts[:, :used]
    columns = (own.tolist() for own in (*counts, queue_changes.cumsum()))
    return {"step": 1 << timeline.shift, **dict(zip(TIMELINE_COUNTS, columns, strict=True))}
