"""What this working folder remembers of each results folder that it has published to."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.codec import TEXT, many, mapping, optional, record
from receipt_gap_workflow.files import files_under, hash_file, locked, remove, write_atomically
from receipt_gap_workflow.pipeline import workspace

_NAME = "receipt.json"


class ClosingWords(NamedTuple):
    """What a run prints when it ends, and prints again if nothing has changed."""

    results: str
    verbose_results: str
    fix_options: list[str] | None  # kept apart from their command, since a study file may move
    last_lines: str


class Receipt(NamedTuple):
    """What the latest run published in one results folder, and the cached work that it used."""

    study: str
    study_file: str
    out: str
    plan: str
    packs: list[str]
    file_hashes: dict[str, str]
    closing_words: ClosingWords


_RECEIPT = record(
    Receipt,
    **dict.fromkeys(("study", "study_file", "out", "plan"), TEXT),
    closing_words=record(
        ClosingWords,
        **dict.fromkeys(("results", "verbose_results", "last_lines"), TEXT),
        fix_options=optional(many(TEXT, list)),
    ),
    packs=many(TEXT, list),
    file_hashes=mapping(TEXT),
)


def write(receipt: Receipt) -> None:
    """Remember a run that has just published its results."""
    content = json.dumps(_RECEIPT.write(receipt)).encode()
    write_atomically(workspace.notes_on(Path(receipt.out)) / _NAME, content)


def _read(path: Path) -> Receipt | None:
    # A receipt only ever saves work, so one that is damaged is as good as none.
    with suppress(OSError, ValueError, LookupError, TypeError):
        receipt: Receipt = _RECEIPT.read(json.loads(path.read_bytes()))
        return receipt
    return None


def receipt_for(out: Path) -> Receipt | None:
    """Return the receipt of a results folder, if it has one that can be read."""
    return _read(workspace.notes_on(out) / _NAME)


def every_receipt() -> Iterator[Receipt]:
    """Yield the receipt of every results folder, newest first."""
    paths = sorted(workspace.FOLDERS.glob(f"*/{_NAME}"), key=lambda path: -path.stat().st_mtime_ns)
    return filter(None, map(_read, paths))


def hash_files(out: Path, names: list[str], known: dict[str, str]) -> dict[str, str]:
    """Return the hash of each file under these names, taking those in `known` as they are."""
    hashes = {}
    for file in (file for name in names for file in files_under(out / name)):
        if not file.name.startswith("."):
            relative = file.relative_to(out).as_posix()
            hashes[relative] = known.get(relative) or hash_file(file)
    return hashes


def clean(everything: bool) -> int:
    """Remove the cached work that no study's latest run uses, and return the bytes freed."""
    if not workspace.ROOT.exists():
        return 0
    with locked(workspace.ROOT, "a run is using the cache; clean it when that run has ended"):
        used: set[str] = set()
        for receipt in every_receipt():
            if Path(receipt.out).exists() and not everything:
                used.update([receipt.plan, *receipt.packs])
        caches = (path for path in workspace.ROOT.glob("*/") if path != workspace.FOLDERS)
        stale = [path for cache in caches for path in cache.glob("*") if path.stem not in used]
        stale += workspace.SHARDS.glob("*/.*.partial")
        freed = sum(file.stat().st_size for path in stale for file in files_under(path))
        for path in stale:
            remove(path)
        return freed
