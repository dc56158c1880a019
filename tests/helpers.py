import json
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from receipt_gap_workflow.jobs import (
    aggregate,
    collect,
    draw_report,
    reduce,
    simulate,
    trace,
    verify,
)
from receipt_gap_workflow.pipeline import launch, request
from receipt_gap_workflow.pipeline.plan import Plan
from receipt_gap_workflow.results.batches import parsed_batch
from receipt_gap_workflow.results.reduction import reduce_setting
from receipt_gap_workflow.stats.simulation import method_of, outcome_blocks
from receipt_gap_workflow.study import engines, layout
from receipt_gap_workflow.study.study import FORMAT_VERSION
from receipt_gap_workflow.study.study_file import read_study

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "examples"
REFERENCE = ROOT.parent / "shared" / "reference"
PUBLISHED_DIGEST = "ed93916b2cd7e5286b636e4a97d16b08c16ac6969a630accd88a01ce42ac5eea"
SMALL = "name: small\nseeds: {first: 9001, count: 4}\n"

SERVICE = SMALL + (
    "tick: 1ms\ndefaults:\n  jobs: 20\n  rate: 5/s\n  retention: 1s\n  receiver:\n"
    "    {processing: {mean: 300ms}, error_after_effect: 20%, design: redis-lock, lease: 1s}\n"
    "policies:\n  - name: mine\n    layers:\n"
    "      - {name: queue, attempts: 2, timeout: 3s, key: per-operation}\n"
    "      - {name: gateway, attempts: 3, timeout: 400ms, waits: [200ms]}\n"
)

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


class Ran(NamedTuple):
    plan: Plan
    said: str
    computed: dict[str, int]  # how many seeds of which settings were not in the cache

    @property
    def out(self):
        return self.plan.out

    @property
    def said_in_full(self):
        """What --verbose would print, with its lines joined."""
        return " ".join(launch.closing_words(self.plan, is_verbose=True).split())

    def summary(self, policy=0, point=0):
        return load(self.out / "results.json")["batches"][point]["summary"][policy]


def run_jobs(text, out=None, name="study.yaml"):
    """The rules' jobs in this process, without Snakemake."""
    plan, computed = request.accept(write(text, name), out and Path(out), None), Counter()
    with launch.Launch(plan).locks:
        for pack in plan.packs:
            if pack.record_path.exists():
                continue
            job = simulate if pack.kind == "outcomes" else trace
            job.run(pack.path, *map(pack.table_path, pack.tables), pack.record_path)
            if job is simulate:
                for piece in pack.slices:
                    computed[piece.setting.label] += len(piece.seeds)
        for part, path in enumerate(plan.reduced):
            reduce.run(plan.path, part, [pack.record_path for pack in plan.packs_in(part)], path)
        for part, path in enumerate(plan.collected):
            tables = [file.pack.table_path(file.table) for file in plan.table_parts_in(part)]
            collect.run(plan.path, part, tables, path)

        def staged(*names):
            return [plan.stage / name for name in names]

        inputs = plan.path, plan.reduced, plan.outcome_shards
        summaries = staged(*layout.summaries_of(plan.study))
        aggregate.run(*inputs, summaries, staged(*layout.single_file_names(plan.study)))
        record, words, page = staged(layout.VERIFICATION, "words.json", layout.REPORT)
        draw_report.run(*inputs, [], record, words, page)
        files = staged(*layout.staged_names(plan.study))
        verify.run(plan.path, record, words, files, plan.collected, plan.out)
    return Ran(plan, launch.closing_words(plan), dict(computed))


def compute(point, seeds, compiled, steps=1):
    return engines.engine_for(point).run(seeds, compiled, point.model.values(FORMAT_VERSION), steps)


def summaries(text):
    """Each point's summaries by policy, with nothing written but the study file."""
    found = study(text)
    method = method_of(found)._replace(lists_runs=False, steps=1)
    tallies = ([t for _, t in outcome_blocks(p, found.seeds, method)] for p in found.settings)
    return [
        parsed_batch(found, point, reduce_setting(found, point, own, {}).summary)["summary"]
        for point, own in zip(found.settings, tallies, strict=True)
    ]


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        p.relative_to(folder).as_posix(): p.read_bytes()
        for p in files
        if p.name not in ("environment.json", ".snakemake_timestamp")
    }


def load(path):
    return json.loads(Path(path).read_bytes())


def replace_in(path, old, new):
    text = Path(path).read_text(encoding="utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new, 1), encoding="utf-8")


def copy_checkout(target):
    """The source, for a test that edits it."""
    for name in ("model", "workflow", "commands", "profiles"):
        shutil.copytree(ROOT / name, target / name)  # with numba's cache, which goes by file times
    for name in ("Snakefile", "config.yaml", "scenarios.json"):
        shutil.copy(ROOT / name, target)
    return target


def brightness(page, colour):
    """Of one of the body's colours, from 0 to 255."""
    levels = re.findall(r"\d+", page.evaluate(f"getComputedStyle(document.body).{colour}"))
    return sum(map(int, levels[:3])) / 3


@contextmanager
def playing(*words):
    server = receipt_gap("play", "--no-browser", *words)
    try:
        yield re.search(r"http://127.0.0.1:\S+", server.stdout.readline())[0]
    finally:
        server.terminate()
        server.communicate()
