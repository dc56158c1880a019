"""Timing work, and setting a figure beside its target."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

CORES = 2
FIRST_SEED = 10_000  # clear of the frozen study's seeds
COMMAND = [sys.executable, "-m", "receipt_gap_commands"]


class Figure(NamedTuple):
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        return not (self.at_least or 0) <= self.value <= (self.at_most or self.value)

    def __str__(self) -> str:
        value = f"{self.value:,.{0 if self.value >= 100 else 2}f}"
        target = f"at least {self.at_least:,}" if self.at_least else ""
        target = f"at most {self.at_most:,}" if self.at_most else target
        return f"{self.name:<68}{value:>12}  {target}{'  MISSED' * self.missed}"


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process
    cpu_seconds: float


def fastest(work: Callable[[], object], rounds: int = 5) -> float:
    """The least of several times, since noise only ever adds."""
    times = []
    for _ in range(rounds):
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return min(times)


def cost(command: list[str], folder: Path | str) -> Cost:
    # A child's peak memory starts from its parent's, so a small process has to launch it.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(time.perf_counter() - start, used.ru_maxrss, used.ru_utime + used.ru_stime)"
    )
    done = subprocess.run(
        [sys.executable, "-c", launcher, *command], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    seconds, kibibytes, cpu_seconds = map(float, done.stdout.split())
    return Cost(seconds, kibibytes * 1024 / 1e6, cpu_seconds)


def study_cost(text: str) -> Cost:
    """From an empty cache to verified results."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(text)
        return cost([*COMMAND, "run", "study.yaml", "--cores", str(CORES)], folder)
