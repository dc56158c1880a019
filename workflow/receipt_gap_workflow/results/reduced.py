"""A point once its tallies are summed: one line of JSON, from which all else is written."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.text import Json


class TableHash(NamedTuple):
    rows: int
    sha256: str


class Reduced(NamedTuple):
    batch: Json  # its entry in results.json
    tables: dict[str, TableHash]
    timelines: list[Json]  # by policy: `step` in ticks, and each count's sums over the seeds

    def line(self) -> bytes:
        return json.dumps(self, allow_nan=False).encode() + b"\n"


def read_reduced(paths: Iterable[Path]) -> Iterator[Reduced]:
    """One at a time, since a large sweep's would fill the memory."""
    for path in paths:
        with path.open("rb") as file:
            for batch, tables, timelines in map(json.loads, file):
                yield Reduced(batch, {k: TableHash(*v) for k, v in tables.items()}, timelines)
