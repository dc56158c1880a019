"""The service model against release 2.0.0's, each in a process of its own, in alternate rounds."""

import os
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from io import BytesIO
from pathlib import Path
from statistics import median

from measuring import FIRST_SEED, Figure
from receipt_gap_workflow.sources import ROOT

RELEASE = "5b6ca6c"
ROUNDS = 31
# Answers each example's name with its rate. Its first line is how long the first compile took.
_WORKER = f"""
import importlib, pathlib, sys, time
from receipt_gap.service import runs
read = importlib.import_module(sys.argv[1]).read_study
def rate(name, seeds):
    points = read(pathlib.Path("examples", name + ".yaml")).points
    start, own = time.perf_counter(), range({FIRST_SEED}, {FIRST_SEED} + int(seeds))
    each = (runs.run(p.world, stack, own, True) for p in points for stack in p.policies)
    sends = sum(run.timeline[1].sum() for run in each)
    return sends / (time.perf_counter() - start)
start = time.perf_counter()
rate("checkout", 1)
print(time.perf_counter() - start, flush=True)
for line in sys.stdin:
    print(rate(*line.split()), flush=True)
"""


class _Worker:
    def __init__(self, root: Path, reader: str, stack: ExitStack) -> None:
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        own = {"PYTHONPATH": f"{root / 'model'}:{root / 'workflow'}", "NUMBA_CACHE_DIR": cache}
        command = [sys.executable, "-c", _WORKER, f"receipt_gap_workflow.{reader}.study_file"]
        pipe = subprocess.PIPE
        self._process = stack.enter_context(
            subprocess.Popen(command, cwd=root, env=os.environ | own, stdin=pipe, stdout=pipe)
        )
        self.compile_seconds = self.ask("")

    def ask(self, line: str) -> float:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(line.encode())
        self._process.stdin.flush()
        return float(self._process.stdout.readline())


def against_release() -> Iterator[Figure]:
    source = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        tarfile.open(fileobj=BytesIO(source.stdout)).extractall(folder, filter="data")  # noqa: SIM115
        then, now = _Worker(folder, "inputs", stack), _Worker(ROOT, "study", stack)
        yield Figure("the first compile: seconds", now.compile_seconds)
        yield Figure("that over 2.0.0's", now.compile_seconds / then.compile_seconds, None, 1.5)
        for name, seeds in (("retry-storm", 6), ("checkout", 10)):
            line = f"{name} {seeds}\n"
            share = median(100 * now.ask(line) / then.ask(line) for _ in range(ROUNDS))
            yield Figure(f"{name}: % of 2.0.0's rate", share, 85)
