"""Whose a results folder is, and replacing its files without harming anyone else's."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.outputs import layout
from receipt_gap_workflow.pipeline import cache
from receipt_gap_workflow.pipeline.files import flush_to_disk, locked
from receipt_gap_workflow.sources import hash_json
from receipt_gap_workflow.study import FORMAT_VERSION, Study, read_stored


def owner(out: Path) -> tuple[str | None, set[str]]:
    """The study whose results are here, and the files that it wrote."""
    with suppress(FileNotFoundError, InputError):
        study = read_stored(out / layout.STUDY)
        return study.name, set(layout.files_of(study))
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        record = json.loads((out / layout.VERIFICATION).read_bytes())
        if record["format_version"] == FORMAT_VERSION:
            return record["study"], set(record["files"]) & layout.EVERY_FILE
    return None, set()


def check_free(out: Path, study: Study) -> None:
    """Refuse a folder in which the study would replace, or mix with, files that are not its own."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; results need a folder")
    name, own = owner(out)
    replaces_frozen = layout.LAB_RESULTS in own and not study.scenarios
    if name not in (None, study.name) or replaces_frozen:
        raise InputError(
            f"{out} holds the results of another study, {name!r}; choose another folder"
        )
    in_the_way = [out / file for file in layout.files_of(study) if (out / file).exists()]
    for table in layout.tables_of(study):
        in_the_way += layout.dataset_files(out, table)
    for path in in_the_way:
        if path.relative_to(out).as_posix() not in own:
            raise InputError(
                f"{path} is in the way, and this study did not write it; "
                "move it, or choose another folder"
            )


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """An empty folder on the results' own disk, from which a move is a rename."""
    # A job outlives a killed Snakemake, so the next run's may have to wait for it.
    with locked(cache.STATE / "publishing" / hash_json(str(out))[:32]):
        stage = out / layout.STAGING
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir(parents=True)
        try:
            yield stage
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def install(stage: Path, out: Path, study: Study) -> None:
    """verification.json goes first and comes last, so a folder caught half-way has none."""
    check_free(out, study)
    names = sorted(layout.files_of(study), key=lambda name: name == layout.VERIFICATION)
    for name in names:
        flush_to_disk(stage / name)
        (out / name).parent.mkdir(exist_ok=True)
        check_writable((out / name).parent)
    outdated = owner(out)[1] - set(names)
    for name in (layout.VERIFICATION, *outdated):
        (out / name).unlink(missing_ok=True)
        with suppress(OSError):
            if (out / name).parent != out:
                (out / name).parent.rmdir()
    for name in names:
        (stage / name).replace(out / name)
