"""Whose a results folder is, and replacing its files without harming anyone else's."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import files_under, flush_to_disk, hash_file, locked, remove
from receipt_gap_workflow.jobs import receipts, work
from receipt_gap_workflow.jobs.plan import Plan
from receipt_gap_workflow.sources import hash_source
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.stored import read_stored
from receipt_gap_workflow.text import Json

_PART = re.compile(r"part-\d+\.parquet")


class Owner(NamedTuple):
    study: str | None
    names: set[str]  # of the files and tables that it wrote


def owner(out: Path) -> Owner:
    """The study file's copy is its own only for as long as nobody has edited it."""
    record: Json = {}
    with suppress(OSError, ValueError, TypeError):
        record = dict(json.loads((out / layout.VERIFICATION).read_bytes()))
    receipt = receipts.receipt_for(out)
    written = receipt.file_hashes if receipt else {}
    copies = {
        name
        for name in layout.STUDY_FILES
        if (out / name).is_file()
        if written.get(name) == hash_file(out / name)
        or (
            name in str(record.get("files"))
            and record.get("study_file_sha256") == hash_source(out / name)
        )
    }
    with suppress(OSError, InputError):
        study = read_stored(out / layout.STUDY)
        return Owner(study.name, {*layout.names_of(study), *copies})
    with suppress(LookupError, TypeError, AttributeError):
        names = {name.removesuffix("/part-0.parquet") for name in record["files"]}
        return Owner(record["study"], names & layout.EVERY_NAME - {*layout.STUDY_FILES} | copies)
    return Owner(None, set())


def check_free(plan: Plan) -> None:
    """Refuse a folder in which the study would replace, or mix with, files that are not its own."""
    out, study, (copy, copy_hash) = plan.out, plan.study, plan.copy
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; results need a folder")
    name, own = owner(out)
    replaces_frozen = layout.LAB_RESULTS in own and not study.is_frozen
    if name not in (None, study.name) or replaces_frozen:
        raise InputError(
            f"{out} holds the results of another study, {name!r}; choose another folder"
        )
    if name and copy not in own and (out / copy).is_file():
        if hash_source(out / copy) != copy_hash:
            raise InputError(
                f"{out / copy} has been edited, and this run would replace it; run that file, "
                "or move it away"
            )
        own.add(copy)
    for wanted in plan.names:
        for path in layout.dataset_files(out / wanted):
            if wanted not in own or not (path == out / wanted or _is_part(path, out / wanted)):
                raise InputError(
                    f"{path} is in the way, and this study did not write it; "
                    "move it, or choose another folder"
                )


def _is_part(path: Path, table: Path) -> bool:
    return path.parent == table and bool(_PART.fullmatch(path.name))


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


@contextmanager
def publishing(out: Path) -> Iterator[None]:
    """A job outlives a killed Snakemake, so the next run may have to wait for it."""
    with locked(work.about(out)):
        yield


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """An empty folder on the results' own disk, from which a move is a rename."""
    stage = out / layout.STAGING
    remove(stage)
    stage.mkdir(parents=True)
    try:
        yield stage
    finally:
        remove(stage)


def install(stage: Path, plan: Plan) -> None:
    """verification.json goes first and comes last, so a folder caught half-way has none."""
    out, names = plan.out, plan.names
    check_free(plan)
    in_order = sorted(names, key=lambda name: name == layout.VERIFICATION)
    files = [file.relative_to(stage) for name in in_order for file in files_under(stage / name)]
    for file in files:
        flush_to_disk(stage / file)
    for folder in {(out / file).parent for file in files}:
        if folder.is_dir():
            check_writable(folder)
    outdated = owner(out).names - set(names)
    for name in (layout.VERIFICATION, *outdated, *set(layout.TABLES.values()) & set(names)):
        _clear(out / name)
    for file in files:
        (out / file).parent.mkdir(exist_ok=True)
        (stage / file).replace(out / file)


def _clear(path: Path) -> None:
    """A file, or a table's own parts, and then its folder if nothing else is in it."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for part in path.iterdir():
        if _is_part(part, path) or part.name == layout.SNAKEMAKE_MARK:
            part.unlink()
    with suppress(OSError):
        path.rmdir()
