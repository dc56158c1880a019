"""What this working folder remembers of each results folder that it has published to."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.codec import TEXT, many, mapping, record
from receipt_gap_workflow.files import files_under, hash_file, locked, remove, write_atomically
from receipt_gap_workflow.jobs import work

_NAME = "receipt.json"


class Receipt(NamedTuple):
    study: str
    study_file: str
    out: str
    plan: str
    packs: list[str]
    file_hashes: dict[str, str]
    closing_words: str


_RECEIPT = record(
    Receipt,
    **dict.fromkeys(("study", "study_file", "out", "plan", "closing_words"), TEXT),
    packs=many(TEXT, list),
    file_hashes=mapping(TEXT),
)


def write(receipt: Receipt) -> None:
    content = json.dumps(_RECEIPT.write(receipt)).encode()
    write_atomically(work.about(Path(receipt.out)) / _NAME, content)


def _read(path: Path) -> Receipt | None:
    # A receipt only ever saves work, so one that is damaged is as good as none.
    with suppress(OSError, ValueError, LookupError, TypeError):
        receipt: Receipt = _RECEIPT.read(json.loads(path.read_bytes()))
        return receipt
    return None


def receipt_for(out: Path) -> Receipt | None:
    return _read(work.about(out) / _NAME)


def every_receipt() -> Iterator[Receipt]:
    """Newest first."""
    paths = sorted(work.FOLDERS.glob(f"*/{_NAME}"), key=lambda path: -path.stat().st_mtime_ns)
    return filter(None, map(_read, paths))


def hash_files(out: Path, names: list[str], known: dict[str, str]) -> dict[str, str]:
    files = (file for name in names for file in files_under(out / name))
    found = {file.relative_to(out).as_posix(): file for file in files if file.name[0] != "."}
    return {name: known.get(name) or hash_file(file) for name, file in found.items()}


def clean(everything: bool) -> int:
    """Drop the work that no study's latest run uses. Returns the bytes freed."""
    if not work.STATE.exists():
        return 0
    with locked(work.STATE, "a run is using the cache; clean it when that run has ended"):
        live = [] if everything else [r for r in every_receipt() if Path(r.out).exists()]
        used = {name for receipt in live for name in (receipt.plan, *receipt.packs)}
        stale = [path for path in work.STATE.iterdir() if path.is_dir() and path != work.FOLDERS]
        stale = [path for folder in stale for path in folder.iterdir() if path.stem not in used]
        stale += work.SHARDS.glob("*/.*.partial")
        freed = sum(file.stat().st_size for path in stale for file in files_under(path))
        for path in stale:
            remove(path)
        return freed
