"""What the reduce rule makes of each setting, and the file that carries it to later rules."""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import islice
from operator import add
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.files import replacing
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.stats.evaluation import summarise_setting
from receipt_gap_workflow.stats.summary import SettingSummary
from receipt_gap_workflow.stats.tally import TableHash, Tally, TimelineSums
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study

# Settings that are pickled together share their equal records. All of a large sweep's would not
# fit in memory.
_SETTINGS_PER_PICKLE = 32


class Reduced(NamedTuple):
    """One setting's summary, the hashes of its rows in each table, and each policy's timeline."""

    summary: SettingSummary
    tables: dict[str, TableHash]
    timelines: list[TimelineSums]


def reduce_setting(
    study: Study,
    setting: Setting,
    tallies: Iterable[Tally],
    histories: Mapping[str, Sequence[TableHash]],
) -> Reduced:
    """Add up a setting's tallies and summarise them. `histories` has each kept seed's hashes."""
    tally = reduce(add, tallies)
    tables = {"outcomes": TableHash(len(study.seeds) * len(setting.policies), tally.values_sha256)}
    timelines = [policy.jobs.timeline.sums() for policy in tally.policies if policy.jobs]
    if timelines:
        rows = sum(len(timeline.sums["ready"]) for timeline in timelines)
        hashed = [{"step": timeline.step, **timeline.sums} for timeline in timelines]
        tables["timeline"] = TableHash(rows, hash_json(hashed))
    for table, by_seed in histories.items():
        tables[table] = joined_hash(by_seed)
    return Reduced(summarise_setting(study, setting, tally, compiled=False), tables, timelines)


def joined_hash(parts: Sequence[TableHash]) -> TableHash:
    """Return the hash of a table, given the hashes of its parts in order."""
    return TableHash(sum(part.rows for part in parts), hash_json([part.sha256 for part in parts]))


def write_reduced(path: Path, settings: Iterable[Reduced]) -> None:
    """Write a working file, which only the run or audit that wrote it will read."""
    remaining = iter(settings)
    with replacing(path) as partial, partial.open("wb") as file:
        while some := list(islice(remaining, _SETTINGS_PER_PICKLE)):
            pickle.dump(some, file, pickle.HIGHEST_PROTOCOL)


def read_reduced(paths: Iterable[Path]) -> Iterator[Reduced]:
    """Yield the settings in these working files, in order."""
    for path in paths:
        with path.open("rb") as file:
            while file.peek(1):
                yield from pickle.load(file)
