"""What a simulate or trace job leaves: its tables, and a record that seals them."""

import json
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from receipt_gap_workflow.codec import TEXT, Codec, many, mapping, record
from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.files import hash_file, remove, write_atomically
from receipt_gap_workflow.jobs import work
from receipt_gap_workflow.jobs.packs import LABELLING, Pack
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.text import Json

if TYPE_CHECKING:
    import pyarrow as pa

RECORDS = {"outcomes": "tally.json", "histories": "hashes.json"}


class Shard(NamedTuple):
    labels: str  # a hash of the names that its tables were written with
    point_labels: list[str]
    policy_names: list[str]
    file_hashes: dict[str, str]
    slices: list[Json]  # for each, its tally, or each table's hashes


_SHARD = record(
    Shard,
    labels=TEXT,
    point_labels=many(TEXT, list),
    policy_names=many(TEXT, list),
    file_hashes=mapping(TEXT),
    slices=Codec(list, list),
)


def table_path(pack: Pack, table: str) -> Path:
    return work.SHARDS / pack.name / f"{table}.parquet"


def record_path(pack: Pack) -> Path:
    return work.SHARDS / pack.name / RECORDS[pack.kind]


def labels_of(pack: Pack) -> str:
    names = [[point.setting, point.swept] for point in pack.points]
    return work.name_for(LABELLING.write(pack.labelling), names)


def _seal(pack: Pack, content: bytes) -> bytes:
    return sha256(pack.name.encode() + content).hexdigest().encode()


def write_record(pack: Pack, slices: list[Json]) -> None:
    hashes = {table: hash_file(table_path(pack, table)) for table in pack.tables}
    labels = [point.label for point in pack.points]
    shard = Shard(labels_of(pack), labels, pack.labelling.policy_names, hashes, slices)
    content = json.dumps(_SHARD.write(shard)).encode()
    write_atomically(record_path(pack), b'["%s",\n%s]' % (_seal(pack, content), content))


def _read(pack: Pack) -> Shard | None:
    """None if it is missing, damaged or another pack's."""
    if not record_path(pack).is_file():
        return None
    first_line, _, rest = record_path(pack).read_bytes().partition(b"\n")
    if first_line != b'["%s",' % _seal(pack, rest[:-1]):
        return None
    shard: Shard = _SHARD.read(json.loads(rest[:-1]))
    return shard


def discard_if_damaged(pack: Pack) -> None:
    shard, paths = _read(pack), {table: table_path(pack, table) for table in pack.tables}
    if not shard or shard.file_hashes != {
        k: p.is_file() and hash_file(p) for k, p in paths.items()
    }:
        remove(work.SHARDS / pack.name)


def damaged(pack: Pack) -> Failure:
    return Failure(f"{work.SHARDS / pack.name} was damaged during the run; run it again")


def read_record(pack: Pack) -> Shard:
    if shard := _read(pack):
        return shard
    raise damaged(pack)


def read_rows(pack: Pack, table: str) -> "Iterator[pa.Table]":
    """A shard's rows, under the names that the study has now."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    from receipt_gap_workflow.results.tables import bare_columns, labelled

    shard, path = read_record(pack), table_path(pack, table)
    if hash_file(path) != shard.file_hashes[table]:
        raise damaged(pack)
    points: dict[str, Point] = dict(zip(shard.point_labels, pack.points, strict=True))
    file, policies = pq.ParquetFile(path), pa.array(shard.policy_names)
    names = ["seed", "policy", *bare_columns(table, file.schema_arrow.names)]
    batches = (pa.table(batch) for batch in file.iter_batches(2**14, columns=[*names, "point"]))
    for rows in batches if file.metadata.num_rows else [file.schema_arrow.empty_table()]:
        rows = rows.set_column(
            rows.column_names.index("policy"), "policy", pc.index_in(rows["policy"], policies)
        )
        runs, start = pc.run_end_encode(rows["point"].combine_chunks()), 0
        ends = zip(runs.values.to_pylist(), runs.run_ends.to_pylist(), strict=True)
        for label, end in ends if len(rows) else [(shard.point_labels[0], 0)]:
            yield labelled(pack.labelling, table, points[label], rows.select(names)[start:end])
            start = end
