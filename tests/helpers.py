import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from receipt_gap_workflow.inputs.study_file import read_study
from receipt_gap_workflow.pipeline import jobs, request

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
REFERENCE = ROOT.parent / "shared" / "reference"
PUBLISHED_DIGEST = "ed93916b2cd7e5286b636e4a97d16b08c16ac6969a630accd88a01ce42ac5eea"
SMALL = "name: small\nseeds: {first: 9001, count: 4}\n"

needs_reference = pytest.mark.skipif(
    not REFERENCE.is_dir(), reason="the original's results are not beside this checkout"
)


class Done(NamedTuple):
    code: int
    out: str
    err: str


def start(*words, cwd=None):
    """In a process group of its own, so that a test can signal all of it."""
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [str(word) for word in words],
        cwd=cwd,
        stdout=pipe,
        stderr=pipe,
        text=True,
        process_group=0,
        # A test run that was started in the background ignores Ctrl-C, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    out, err = process.communicate(timeout=240)
    return Done(process.returncode, out, err)


def snakemake(*words, cwd=None, root=ROOT):
    return start(sys.executable, "-m", "snakemake", "-s", root / "Snakefile", *words, cwd=cwd)


def receipt_gap(*words, cwd=None):
    return start(Path(sys.executable).with_name("receipt-gap"), *words, cwd=cwd)


def write(text, name="study.yaml"):
    path = Path(name)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def study(text, name="study.yaml"):
    return read_study(write(text, name))


def run_jobs(text, out=None, **options):
    """The workflow's jobs without Snakemake. Returns the plan and the closing words."""
    plan = request.prepare(write(text), out and Path(out), options.pop("setting", None), **options)
    for path in plan.discard:
        path.unlink()
    for number in range(len(plan.jobs)):
        jobs.simulate(plan, number, Path(os.devnull))
    return plan, jobs.verify(plan)


def planned_runs(plan):
    """How many seeds of which settings the plan computes."""
    counts = {}
    for task in (task for job in plan.jobs for task in job if task.table == "outcomes"):
        label = plan.study.points[task.point].label
        counts[label] = counts.get(label, 0) + task.seed_count
    return counts


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        p.relative_to(folder).as_posix(): p.read_bytes()
        for p in files
        if p.name != "environment.json"
    }


def load(path):
    return json.loads(Path(path).read_bytes())


def replace_in(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), encoding="utf-8")


def copy_checkout(target):
    """The source, for a test that edits it."""
    for name in ("model", "workflow"):
        shutil.copytree(ROOT / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Snakefile", "config.yaml", "scenarios.json"):
        shutil.copy(ROOT / name, target)
    return target
