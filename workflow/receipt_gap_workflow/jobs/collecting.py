"""The collect job: from shards to the parts of a table that is published as a folder."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

from receipt_gap_workflow.files import flush_to_disk, hash_file, naming
from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.jobs import shards
from receipt_gap_workflow.jobs.packs import Pack
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.text import write_json

_HASHES = "hashes.json"


def collect(name: str, part: str) -> None:
    plan = plans.load(name)
    plans.check_code(plan.code)
    folder, files = plan.collected[int(part)], plan.table_parts_in(int(part))
    hashes = {file: _write_part(*source, folder / file) for file, source in files.items()}
    write_json(folder / _HASHES, hashes)


def _write_part(pack: Pack, table: str, target: Path) -> str:
    """Returns its hash."""
    shard, digest = shards.read_record(pack), sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    if shard.labels != shards.labels_of(pack):
        from receipt_gap_workflow.results import parquet  # only a renaming needs pyarrow

        parquet.write(target, shards.read_rows(pack, table))
        return hash_file(target)
    with (
        naming(target),
        shards.table_path(pack, table).open("rb") as own,
        target.open("wb") as copy,
    ):
        while piece := own.read(2**18):
            digest.update(piece)
            copy.write(piece)
    if digest.hexdigest() != shard.file_hashes[table]:
        raise shards.damaged(pack)
    flush_to_disk(target)  # here, where jobs run side by side, and not all at the end
    return digest.hexdigest()


def move_parts(plan: Plan, target: Path) -> dict[str, str]:
    """Returns each part's hash."""
    hashes: dict[str, str] = {}
    for folder in plan.collected:
        for file, digest in json.loads((folder / _HASHES).read_bytes()).items():
            (target / file).parent.mkdir(exist_ok=True)
            shutil.move(folder / file, target / file)
            hashes[file] = digest
    return hashes
