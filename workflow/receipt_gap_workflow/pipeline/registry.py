"""What this working folder remembers of each results folder that it has published to."""

import json
import shutil
from collections.abc import Iterable
from hashlib import file_digest
from pathlib import Path

from receipt_gap_workflow.outputs import layout
from receipt_gap_workflow.pipeline import cache
from receipt_gap_workflow.pipeline.files import locked, write_atomically
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.sources import PACKAGE, hash_folder, hash_json
from receipt_gap_workflow.study import Json, to_json

_ENTRIES = cache.STATE / "studies"


def _entry_path(out: Path) -> Path:
    return _ENTRIES / f"{hash_json(str(out))[:32]}.json"


def _read(paths: Iterable[Path]) -> list[Json]:
    entries = []
    for path in paths:
        try:
            entries.append(json.loads(path.read_bytes()))
        except (FileNotFoundError, ValueError):
            continue  # an entry only ever saves work
    return entries


def entry_for(out: Path) -> Json:
    return next(iter(_read([_entry_path(out)])), {})


def entries() -> list[Json]:
    """Newest first."""
    return _read(sorted(_ENTRIES.glob("*.json"), key=lambda path: -path.stat().st_mtime_ns))


def _fingerprint(plan: Plan) -> str:
    """Of the study, the code, and the bytes now in the results folder."""
    hashes = {}
    for name in layout.files_of(plan.study):
        if (plan.out / name).is_file():
            with (plan.out / name).open("rb") as file:
                hashes[name] = file_digest(file, "sha256").hexdigest()
    return hash_json([to_json(plan.study), plan.sources, hash_folder(PACKAGE), hashes])


def is_current(plan: Plan) -> bool:
    if plan.jobs or (plan.out / layout.STAGING).exists():
        return False
    return entry_for(plan.out).get("fingerprint") == _fingerprint(plan)


def record(plan: Plan, published: bool) -> None:
    entry = entry_for(plan.out) | {
        "name": plan.study.name,
        "out": str(plan.out),
        "study_file": str(plan.study_file),
        "shards": [folder.name for folder in (*plan.folders.values(), plan.lab_folder)],
    }
    if published:
        entry["fingerprint"] = _fingerprint(plan)
    write_atomically(_entry_path(plan.out), json.dumps(entry).encode())


def clean(everything: bool) -> int:
    """Drop the shards that no study's latest run uses, and old runs' logs. Returns bytes freed."""
    if not cache.STATE.exists():
        return 0
    with locked(cache.STATE, "a run is using the cache; clean it when that run has ended"):
        live = [] if everything else [entry for entry in entries() if Path(entry["out"]).exists()]
        return _keep_only({name for entry in live for name in entry["shards"]})


def _keep_only(used: set[str]) -> int:
    stale = [folder for folder in cache.SHARDS.glob("*") if folder.name not in used]
    freed = 0
    for path in (*stale, *cache.RUNS.glob("*"), *cache.SHARDS.glob("*/.*.partial")):
        if path.is_dir():
            freed += sum(file.stat().st_size for file in path.rglob("*") if file.is_file())
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    return freed
