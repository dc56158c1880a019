"""The `verify` rule checks what the other rules made, and only then publishes it."""

import json
import platform
import shutil
import subprocess
from importlib.metadata import distributions
from pathlib import Path

from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.files import naming, write_atomically
from receipt_gap_workflow.pipeline import receipts, results_folder, workspace
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.sources import ROOT, code_hash, require_unedited
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.stored import to_json
from receipt_gap_workflow.text import Json, write_json

_LIBRARIES = (
    "receipt-gap",
    "matplotlib",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "scipy",
    "snakemake",
)


def run(
    plan_file: Path, record: Path, words: Path, files: list[Path], parts: list[Path], out: Path
) -> None:
    """Publish the `files`, the collected `parts` and the `record` in the folder `out`."""
    plan = Plan.load(plan_file)
    files_by_name = dict(zip(layout.staged_names(plan.study), files, strict=True))
    with results_folder.publishing(out), results_folder.staging(out) as stage, naming(out):
        _require_declarations(plan, record, files_by_name.get(layout.LAB_RESULTS))
        part_hashes = _move_parts(parts, stage)
        for name, path in (files_by_name | {layout.VERIFICATION: record}).items():
            (stage / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, stage / name)
        write_atomically(stage / plan.copy.name, plan.file.content)
        write_json(stage / layout.STUDY, to_json(plan.study))
        write_json(stage / layout.ENVIRONMENT, _environment())
        receipt = receipts.Receipt(
            study=plan.study.name,
            study_file=str(plan.file.path),
            out=str(out.resolve()),
            plan=plan.name,
            packs=[pack.name for pack in plan.packs],
            file_hashes=receipts.hash_files(stage, plan.names, part_hashes),
            closing_words=receipts.ClosingWords(**json.loads(words.read_bytes())),
        )
        require_unedited(plan.code, code_hash())
        results_folder.install(plan, stage, out)
        receipts.write(receipt)


def _require_declarations(plan: Plan, record: Path, lab: Path | None) -> None:
    """Fail unless the outcomes have the pinned digest and the lab's cases ended as declared."""
    digest = json.loads(record.read_bytes())["outcomes_sha256"]
    lab_cases = json.loads(lab.read_bytes())["cases"] if lab else []
    if unmet := documents.unmet_declarations(plan.study, digest, lab_cases):
        raise Failure("verification failed, so no result was replaced:\n  " + "\n  ".join(unmet))


def _move_parts(folders: list[Path], stage: Path) -> dict[str, str]:
    """Move what the `collect` jobs made into `stage`, and return each file's hash."""
    hashes: dict[str, str] = {}
    for folder in folders:
        for name, digest in json.loads((folder / workspace.PART_HASHES).read_bytes()).items():
            (stage / name).parent.mkdir(exist_ok=True)
            shutil.move(folder / name, stage / name)
            hashes[name] = digest
    return hashes


def _environment() -> Json:
    commit = None
    if (ROOT / ".git").exists() and shutil.which("git"):
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        commit = subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "libraries": {
            name: library.version for name in _LIBRARIES for library in distributions(name=name)
        },
        "git_commit": commit or None,
    }
