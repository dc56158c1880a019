"""Finished work, under .receipt-gap/ in the working folder.

A shard's folder is a hash of its parameters, its policies and the source that computes it. Its
name holds its seeds and a hash of all that and its bytes, so one that is damaged, moved or made by
other source is never taken for the real thing.
"""

import re
from collections.abc import Iterable
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.pipeline.files import write_atomically
from receipt_gap_workflow.sources import PACKAGE, hash_json, hash_source
from receipt_gap_workflow.study import Point

STATE = Path(".receipt-gap")
SHARDS = STATE / "shards"
RUNS = STATE / "runs"
LAB_SEEDS = range(1)  # the lab has no seeds, and its results are one shard


def point_keys(points: Iterable[Point], sources: dict[str, str]) -> list[str]:
    makers = hash_source(PACKAGE / "engines.py", PACKAGE / "outputs" / "tables.py")
    code = [sources["model"], sources["kernel"], makers]
    return [
        hash_json([code, repr(point.world), [repr(replace(p, name="")) for p in point.policies]])[
            :32
        ]
        for point in points
    ]


class Shard(NamedTuple):
    path: Path
    seeds: range

    def read(self) -> bytes | None:
        """None if it is not what its name says."""
        content = self.path.read_bytes()
        table = self.path.name.partition("-")[0]
        return content if _path(self.path.parent, table, self.seeds, content) == self.path else None


def _path(folder: Path, table: str, seeds: range, content: bytes) -> Path:
    stem = f"{table}-{seeds.start}-{len(seeds)}"
    seal = sha256(f"{folder.name}/{stem}".encode() + content).hexdigest()[:32]
    return folder / f"{stem}-{seal}.{'json' if table == 'boundary' else 'parquet'}"


def store(folder: Path, table: str, seeds: range, content: bytes) -> None:
    write_atomically(_path(folder, table, seeds, content), content)


def stored(folder: Path, table: str) -> list[Shard]:
    shards = []
    for path in folder.glob(f"{table}-*"):
        if named := re.match(r"\w+-(\d+)-(\d+)-", path.name):
            first, count = map(int, named.groups())
            shards.append(Shard(path, range(first, first + count)))
    return sorted(shards, key=lambda shard: (shard.seeds.start, -len(shard.seeds)))


def cover(shards: list[Shard], wanted: range) -> list[tuple[range, Shard | None]]:
    """The wanted seeds, each once and in order, with the shard that has them if one does."""
    parts: list[tuple[range, Shard | None]] = []
    done = wanted.start
    for shard in shards:
        start, stop = max(shard.seeds.start, done), min(shard.seeds.stop, wanted.stop)
        if start < stop:
            parts += [(range(done, start), None), (range(start, stop), shard)]
            done = stop
    return [part for part in (*parts, (range(done, wanted.stop), None)) if part[0]]
