"""Packs and shards. A pack is the work of one simulate or trace job, and a shard is its output.

A shard is one or two Parquet tables and a record. The record is written last, and holds the
tables' hashes and a hash of itself, so that damage is found before a shard is used.
"""

import json
import pickle
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.files import hash_file, remove, write_atomically
from receipt_gap_workflow.pipeline import workspace
from receipt_gap_workflow.sources import require_unedited, shard_code_hash
from receipt_gap_workflow.stats.simulation import Method
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Labelling
from receipt_gap_workflow.text import Json

if TYPE_CHECKING:
    import pyarrow as pa

PackKind = Literal["outcomes", "histories"]
_RECORD_NAMES = {"outcomes": "tally.json", "histories": "hashes.json"}


class Slice(NamedTuple):
    """Some consecutive seeds of one setting."""

    position: int  # of the setting in its study
    setting: Setting
    seeds: range
    is_cross_checked: bool  # whether its compiled runs are compared with interpreted ones


class Pack(NamedTuple):
    """Everything that one simulate or trace job needs."""

    name: str  # the cache key: a hash of all that the shard's values depend on
    kind: PackKind
    slices: tuple[Slice, ...]
    method: Method
    labelling: Labelling
    labels: str  # a hash of the names that the shard's rows carry
    code: str  # the `shard_code_hash` that it was planned with

    @property
    def tables(self) -> Sequence[str]:
        """The names of its shard's tables."""
        return ["outcomes"] if self.kind == "outcomes" else layout.HISTORIES

    @property
    def path(self) -> Path:
        """The file from which its job reads it."""
        return workspace.PACKS / f"{self.name}.pickle"

    @property
    def record_path(self) -> Path:
        """The file of its shard's record."""
        return workspace.SHARDS / self.name / _RECORD_NAMES[self.kind]

    def table_path(self, table: str) -> Path:
        """Return the file of one of its shard's tables."""
        return workspace.SHARDS / self.name / f"{table}.parquet"


class ShardRecord(NamedTuple):
    """What a shard holds besides its tables, and the names that those were written with."""

    labels: str
    setting_labels: list[str]
    policy_names: list[str]
    file_hashes: dict[str, str]
    slices: list[bytes]  # for each slice, its tally or its tables' hashes, as one line of JSON


def load_pack(path: Path) -> Pack:
    """Read a pack that this run has saved, and fail if the source has changed since."""
    pack: Pack = pickle.loads(path.read_bytes())
    require_unedited(pack.code, shard_code_hash())
    return pack


def slice_entry(value: Json) -> bytes:
    """Encode what a record holds of one slice."""
    return json.dumps(value, separators=(",", ":"), check_circular=False).encode()


def write_record(pack: Pack, path: Path, tables: list[Path], slices: list[bytes]) -> None:
    """Seal a shard whose tables are complete, unless the source changed while they were made."""
    require_unedited(pack.code, shard_code_hash())
    record = ShardRecord(
        labels=pack.labels,
        setting_labels=[piece.setting.label for piece in pack.slices],
        policy_names=pack.labelling.policy_names,
        file_hashes={table.stem: hash_file(table) for table in tables},
        slices=slices,
    )
    # The file is a JSON list, with an item on each line so that a reader parses only what it needs.
    *heading, _ = record
    content = b",\n".join([json.dumps(heading).encode(), *slices]) + b"]"
    write_atomically(path, _seal(pack, content) + b"\n" + content)


def _seal(pack: Pack, content: bytes) -> bytes:
    """Return a record's first line, which opens its list with a hash of the rest."""
    return f'["{sha256(pack.name.encode() + content).hexdigest()}",'.encode()


def _intact_record(pack: Pack, folder: Path) -> ShardRecord | None:
    """Return the record, or None if it is missing, damaged or another pack's."""
    path = folder / _RECORD_NAMES[pack.kind]
    if not path.is_file():
        return None
    seal, _, content = path.read_bytes().partition(b"\n")
    if seal != _seal(pack, content):
        return None
    heading, *slices = content.removesuffix(b"]").split(b",\n")
    return ShardRecord._make([*json.loads(heading), slices])


def read_record(pack: Pack, folder: Path) -> ShardRecord:
    """Return the record of the shard in this folder, or fail if it is damaged."""
    if record := _intact_record(pack, folder):
        return record
    raise damaged(folder)


def damaged(folder: Path) -> Failure:
    """Return the error for a shard that does not match its record."""
    return Failure(f"{folder} was damaged during the run; run it again")


def discard_if_damaged(pack: Pack) -> None:
    """Remove the pack's cached shard unless it is whole, so that Snakemake makes it again."""
    folder = pack.record_path.parent
    record = _intact_record(pack, folder)
    paths = [pack.table_path(table) for table in pack.tables]
    hashes = {path.stem: hash_file(path) for path in paths if path.is_file()}
    if not record or record.file_hashes != hashes:
        remove(folder)


def read_outcomes(packs: Sequence[Pack], paths: Sequence[Path]) -> "Iterator[pa.Table]":
    """Yield the rows of several shards' outcomes, in order."""
    for pack, path in zip(packs, paths, strict=True):
        yield from read_rows(pack, path)


def read_rows(pack: Pack, path: Path) -> "Iterator[pa.Table]":
    """Yield the rows of a shard's table, under the names that the study has now."""
    import pyarrow as pa  # slow to load, and Snakemake's own process never needs it
    import pyarrow.parquet as pq

    record, table = read_record(pack, path.parent), path.stem
    if hash_file(path) != record.file_hashes[table]:
        raise damaged(path.parent)
    if table == "outcomes" and record.labels == pack.labels:
        names = [column.name for column in pq.read_schema(path) if column.type == pa.string()]
        file = pq.ParquetFile(path, read_dictionary=names)
        yield from map(pa.table, file.iter_batches(2**16, use_threads=False))
        return
    file = pq.ParquetFile(path)
    if not file.metadata.num_rows:
        yield from _renamed(pack, record, table, file.schema_arrow.empty_table())
    for batch in file.iter_batches(2**14):
        yield from _renamed(pack, record, table, pa.table(batch))


def _renamed(pack: Pack, record: ShardRecord, table: str, rows: "pa.Table") -> "Iterator[pa.Table]":
    """Strip the rows of the names that they were written with, and label each setting's afresh."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from receipt_gap_workflow.results.tables import bare_columns, labelled

    bare = rows.select(bare_columns(table, rows.column_names))
    bare = bare.set_column(1, "policy", pc.index_in(rows["policy"], pa.array(record.policy_names)))
    if not len(rows):
        yield labelled(pack.labelling, table, [pack.slices[0].setting], bare)
    slices = dict(zip(record.setting_labels, pack.slices, strict=True))
    spans, start = pc.run_end_encode(rows["point"].combine_chunks()), 0
    for label, end in zip(spans.values.to_pylist(), spans.run_ends.to_pylist(), strict=True):
        yield labelled(pack.labelling, table, [slices[label].setting], bare[start:end])
        start = end
