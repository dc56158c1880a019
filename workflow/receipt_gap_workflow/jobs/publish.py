"""The final rule: check what was made, write verification.json, and only then publish."""

import platform
import shutil
import subprocess
from importlib.metadata import distributions

from receipt_gap_workflow.errors import Failure
from receipt_gap_workflow.files import naming, write_atomically
from receipt_gap_workflow.jobs import collecting, folder, receipts, staged
from receipt_gap_workflow.jobs import plan as plans
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.sources import ROOT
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


def verify(name: str) -> None:
    plan = plans.load(name)
    study, out = plan.study, plan.out
    with folder.publishing(out), folder.staging(out) as stage, naming(out):
        record = staged.verification(plan)
        cases = staged.lab_cases(plan)
        if unmet := documents.unmet_declarations(study, record["outcomes_sha256"], cases):
            raise Failure(
                "verification failed, so no result was replaced:\n  " + "\n  ".join(unmet)
            )
        words = staged.closing_words(plan)
        known = collecting.move_parts(plan, stage)
        for made in layout.staged_names(study):
            (stage / made).parent.mkdir(exist_ok=True)
            shutil.copyfile(plan.stage / made, stage / made)
        write_atomically(stage / plan.copy[0], plan.file.content)
        write_json(stage / layout.STUDY, to_json(study))
        write_json(stage / layout.ENVIRONMENT, _environment())
        write_json(stage / layout.VERIFICATION, record)
        hashes = receipts.hash_files(stage, plan.names, known)
        plans.check_code(plan.code)
        folder.install(stage, plan)
        packs = [pack.name for pack in plan.packs]
        place = str(out.resolve())
        receipts.write(
            receipts.Receipt(study.name, str(plan.file.path), place, name, packs, hashes, words)
        )


def _environment() -> Json:
    commit = None
    if (ROOT / ".git").exists() and shutil.which("git"):
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        commit = subprocess.run(describe, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "libraries": {name: d.version for name in _LIBRARIES for d in distributions(name=name)},
        "git_commit": commit or None,
    }
