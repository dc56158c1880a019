"""The `collect` rule copies shards' tables, to be the parts of a folder of Parquet."""

import shutil
from pathlib import Path

from receipt_gap_workflow.files import flush_to_disk, hash_file, naming
from receipt_gap_workflow.pipeline import shards, workspace
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.pipeline.shards import Pack
from receipt_gap_workflow.text import write_json


def run(plan_file: Path, part: int, tables: list[Path], folder: Path) -> None:
    """Copy each table into `folder` under its published name, and list the copies' hashes."""
    table_parts = Plan.load(plan_file).table_parts_in(part)
    hashes = {
        table_part.name: _copy(table_part.pack, source, folder / table_part.name)
        for table_part, source in zip(table_parts, tables, strict=True)
    }
    write_json(folder / workspace.PART_HASHES, hashes)


def _copy(pack: Pack, source: Path, target: Path) -> str:
    """Copy a shard's table under the names that the study has now, and return the copy's hash."""
    record = shards.read_record(pack, source.parent)
    target.parent.mkdir(parents=True, exist_ok=True)
    if record.labels != pack.labels:
        from receipt_gap_workflow.results.tables import write_parquet  # only this needs pyarrow

        write_parquet(target, shards.read_rows(pack, source))
        return hash_file(target)
    with naming(target):
        shutil.copyfile(source, target)
    digest = hash_file(target)
    if digest != record.file_hashes[source.stem]:
        raise shards.damaged(source.parent)
    flush_to_disk(target)  # here, where jobs run side by side, and not all at the end
    return digest
