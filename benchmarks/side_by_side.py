"""This checkout against an earlier commit, on the same machine in the same minutes."""

import compileall
import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from statistics import median

from measuring import FIRST_SEED, MOST_MEGABYTES, Figure, study_cost
from receipt_gap_workflow.sources import ROOT

BASELINE = "ff2e1b4"
ROUNDS = 31  # in which each side's engine is timed in turn
SWEEP_STEPS = 100  # values of each of the two swept keys
SOURCE_FOLDERS = ("model", "workflow", "commands")

# This runs under either commit. For each study file and count of seeds that it is given on a line,
# it prints the sends per second. Its first line is how long the service model took to compile.
_WORKER = f"""
import pathlib, sys, time
from receipt_gap.published import kernel
from receipt_gap.service import runs
from receipt_gap_workflow.study.study_file import read_study

def sends(study, world, policy, seeds):
    if study.tick:
        return runs.run(world, policy, seeds, True).totals["attempts"].sum()
    return kernel.outcomes(world, policy, seeds)[5].sum()

def rate(path, count):
    study = read_study(pathlib.Path(path))
    settings = getattr(study, "settings", None) or study.points
    seeds = range({FIRST_SEED}, {FIRST_SEED} + int(count))
    start = time.process_time()
    total = sum(sends(study, s.world, policy, seeds) for s in settings for policy in s.policies)
    return total / (time.process_time() - start)

start = time.process_time()
rate("examples/checkout.yaml", 1)
print(time.process_time() - start, flush=True)
for line in sys.stdin:
    print(rate(*line.split()), flush=True)
"""


@contextmanager
def _baseline_checkout() -> Iterator[Path]:
    archive = subprocess.run(
        ["git", "archive", BASELINE], cwd=ROOT, capture_output=True, check=True
    )
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        for source in SOURCE_FOLDERS:  # as an install does
            compileall.compile_dir(Path(folder, source), quiet=1)
        yield Path(folder)


def _environment_for(checkout: Path) -> dict[str, str]:
    """Return the environment in which Python imports that checkout, whichever is installed."""
    path = os.pathsep.join(str(checkout / source) for source in SOURCE_FOLDERS)
    return os.environ | {"PYTHONPATH": path}


class _Worker:
    """A process that times one checkout's engines."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process
        self.compile_seconds = self._answer()

    def rate(self, study_file: str, seeds: int) -> float:
        """Return the sends per second of CPU time, over all the study's cases."""
        print(study_file, seeds, file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> float:
        assert self._process.stdout
        return float(self._process.stdout.readline())


@contextmanager
def _worker(checkout: Path, studies: Path) -> Iterator[_Worker]:
    """Start a worker that has nothing compiled yet, and that reads study files from `studies`."""
    with tempfile.TemporaryDirectory() as cache:
        environment = _environment_for(checkout) | {"NUMBA_CACHE_DIR": cache}
        command, pipe = [sys.executable, "-c", _WORKER], subprocess.PIPE
        with subprocess.Popen(
            command, cwd=studies, env=environment, stdin=pipe, stdout=pipe, text=True
        ) as process:
            yield _Worker(process)


def engine_rates() -> Iterator[Figure]:
    """Time both engines against the baseline's, in alternate rounds."""
    with (
        _baseline_checkout() as baseline,
        _worker(baseline, baseline) as then,
        _worker(ROOT, baseline) as now,
    ):
        yield Figure("the first compile: seconds", now.compile_seconds)
        slowdown = now.compile_seconds / then.compile_seconds
        yield Figure(f"that over {BASELINE}'s", slowdown, at_most=1.5)
        for study_file, seeds in (
            ("config.yaml", 2**15),
            ("examples/retry-storm.yaml", 6),
            ("examples/checkout.yaml", 10),
            ("examples/outbox.yaml", 2),
        ):
            for worker in (now, then):
                worker.rate(study_file, 1)  # which may have to compile
            ratios = (
                now.rate(study_file, seeds) / then.rate(study_file, seeds) for _ in range(ROUNDS)
            )
            yield Figure(f"{study_file}: % of {BASELINE}'s rate", 100 * median(ratios), at_least=80)


def _service_study(steps: int) -> str:
    return (
        f"name: wide\nseeds: {{first: {FIRST_SEED}, count: 64}}\ntick: 1ms\n"
        "defaults: {jobs: 20, rate: 20/s, receiver: {processing: {mean: 50ms}}}\n"
        "policies: [once, {name: three, attempts: 3}]\n"
        f"sweep:\n  receiver.workers: {{from: 1, to: {steps}, step: 1}}\n"
        f"  timeout: {{from: 10ms, to: {10 * steps}ms, step: 10ms}}\n"
    )


def _published_study(steps: int) -> str:
    values = f"{{from: 1, to: {steps}, step: 1}}"
    return (
        f"name: wide\nseeds: {{first: {FIRST_SEED}, count: 64}}\npolicies: [retry, keyed]\n"
        f"sweep: {{budget: {values}, timeout: {values}}}\n"
    )


def service_sweep() -> Iterator[Figure]:
    """Time a whole run of 10,000 settings of the service model, against the baseline."""
    return _sweep("service", _service_study(SWEEP_STEPS), _service_study(2), least_speedup=4)


def published_sweep() -> Iterator[Figure]:
    """Time a whole run of 10,000 settings of the published model, against the baseline."""
    return _sweep("published", _published_study(SWEEP_STEPS), _published_study(2), least_speedup=2)


def _sweep(model: str, study: str, small_study: str, least_speedup: int) -> Iterator[Figure]:
    # The small study has enough seeds to be compiled, so that neither side's time includes that.
    warm_up = small_study.replace("count: 64", "count: 30000")
    with _baseline_checkout() as baseline:
        costs = []
        for checkout in (baseline, ROOT):
            study_cost(warm_up, _environment_for(checkout))
            costs.append(study_cost(study, _environment_for(checkout)))
    then, now = costs
    name = f"{SWEEP_STEPS**2:,} settings, {model} model"
    yield Figure(f"{name}: seconds at {BASELINE}", then.seconds)
    yield Figure(f"{name}: seconds", now.seconds)
    yield Figure(f"{name}: times as fast", then.seconds / now.seconds, at_least=least_speedup)
    yield Figure(f"{name}: CPU ms per setting", 1000 * now.cpu_seconds / SWEEP_STEPS**2)
    yield Figure(f"{name}: largest process at {BASELINE}, MB", then.megabytes)
    yield Figure(f"{name}: largest process, MB", now.megabytes, at_most=MOST_MEGABYTES)
