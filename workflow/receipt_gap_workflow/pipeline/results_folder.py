"""Finding which study owns a results folder, and replacing its files without harming others."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.files import (
    check_writable,
    files_under,
    flush_to_disk,
    hash_file,
    locked,
    remove,
)
from receipt_gap_workflow.pipeline import receipts, workspace
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.sources import hash_source
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.stored import read_stored
from receipt_gap_workflow.text import Json

_PART = re.compile(r"part-\d+\.parquet")


def _owner(out: Path) -> tuple[str | None, set[str]]:
    """Return the name of the study whose results are in a folder, if any, and what it wrote.

    They are read from study.json, or failing that from verification.json.
    """
    record: Json = {}
    with suppress(OSError, ValueError, TypeError):
        record = dict(json.loads((out / layout.VERIFICATION).read_bytes()))
    copies = {name for name in layout.STUDY_FILES if _is_unedited_copy(out / name, record)}
    with suppress(OSError, InputError):
        study = read_stored(out / layout.STUDY)
        return study.name, {*layout.names_of(study), *copies}
    with suppress(LookupError, TypeError, AttributeError):
        listed = {name.removesuffix("/part-0.parquet") for name in record["files"]}
        names = (listed & layout.EVERY_NAME) - set(layout.STUDY_FILES)
        return record["study"], names | copies
    return None, set()


def _is_unedited_copy(path: Path, record: Json) -> bool:
    """The copy of a study file belongs to the results only until somebody edits it."""
    if not path.is_file():
        return False
    receipt = receipts.receipt_for(path.parent)
    if receipt and receipt.file_hashes.get(path.name) == hash_file(path):
        return True
    is_listed = path.name in str(record.get("files"))
    return is_listed and record.get("study_file_sha256") == hash_source(path)


def check_free(plan: Plan) -> set[str]:
    """Refuse a folder in which the study would replace, or mix with, files that are not its own.

    Returns the names of the study's earlier results there.
    """
    out, study, copy = plan.out, plan.study, plan.copy
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; results need a folder")
    name, replaceable = _owner(out)
    replaces_frozen = layout.LAB_RESULTS in replaceable and not study.is_frozen
    if name not in (None, study.name) or replaces_frozen:
        raise InputError(
            f"{out} holds the results of another study, {name!r}; choose another folder"
        )
    if name and copy.name not in replaceable and (out / copy.name).is_file():
        if hash_source(out / copy.name) != copy.sha256:
            raise InputError(
                f"{out / copy.name} has been edited, and this run would replace it; run that file, "
                "or move it away"
            )
        replaceable.add(copy.name)
    for wanted in plan.names:
        for path in layout.dataset_files(out / wanted):
            is_a_result = path == out / wanted or _is_part(path, out / wanted)
            if wanted not in replaceable or not is_a_result:
                raise InputError(
                    f"{path} is in the way, and this study did not write it; "
                    "move it, or choose another folder"
                )
    return replaceable


def _is_part(path: Path, table: Path) -> bool:
    return path.parent == table and bool(_PART.fullmatch(path.name))


def publishing(out: Path) -> AbstractContextManager[None]:
    """Hold the lock on publishing. A job can outlive a killed Snakemake, so this may wait."""
    return locked(workspace.notes_on(out))


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """Yield an empty folder on the results' own disk, from which a move is a rename."""
    stage = out / layout.STAGING
    remove(stage)
    stage.mkdir(parents=True)
    try:
        yield stage
    finally:
        remove(stage)


def install(plan: Plan, stage: Path, out: Path) -> None:
    """Move the plan's results from `stage` into `out`, and remove those that are outdated.

    verification.json is removed first and put in last, so a folder caught half-way has none.
    """
    outdated = check_free(plan) - set(plan.names)
    in_order = sorted(plan.names, key=lambda name: name == layout.VERIFICATION)
    files = [file.relative_to(stage) for name in in_order for file in files_under(stage / name)]
    for file in files:
        flush_to_disk(stage / file)
    for folder in {(out / file).parent for file in files}:
        if folder.is_dir():
            check_writable(folder)
    tables = set(layout.TABLES.values()) & set(plan.names)
    for name in (layout.VERIFICATION, *outdated, *tables):
        _clear(out / name)
    for file in files:
        (out / file).parent.mkdir(exist_ok=True)
        (stage / file).replace(out / file)


def _clear(path: Path) -> None:
    """Remove a file, or else a table's parts and then its folder if that leaves it empty."""
    if not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for part in path.iterdir():
        if _is_part(part, path) or part.name == layout.SNAKEMAKE_MARK:
            part.unlink()
    with suppress(OSError):
        path.rmdir()
