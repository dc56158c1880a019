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
MOST_MEGABYTES = 500  # for any one process
COMMAND = [sys.executable, "-m", "receipt_gap_commands"]


class Figure(NamedTuple):
    """A measurement, and the target that it is held to if it has one."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        """Whether the value is on the wrong side of its target."""
        is_too_low = self.at_least is not None and self.value < self.at_least
        is_too_high = self.at_most is not None and self.value > self.at_most
        return is_too_low or is_too_high

    def __str__(self) -> str:
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.2f}"
        remarks = []
        if self.at_least is not None:
            remarks.append(f"at least {self.at_least:,}")
        if self.at_most is not None:
            remarks.append(f"at most {self.at_most:,}")
        if self.missed:
            remarks.append("MISSED")
        return "  ".join([f"{self.name:<68}{value:>12}", *remarks])


class Cost(NamedTuple):
    """What a command took, counting all the processes that it started."""

    seconds: float
    megabytes: float  # of the largest process
    cpu_seconds: float


def fastest(work: Callable[[], object], rounds: int = 5) -> float:
    """Return the least of several timings, since noise only ever adds."""
    times = []
    for _ in range(rounds):
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return min(times)


def cost(command: list[str], folder: Path | str, environment: dict[str, str] | None = None) -> Cost:
    """Run a command in a folder and measure it, or exit with its errors."""
    # A child's peak memory starts from its parent's, so a small process has to launch it.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(time.perf_counter() - start, used.ru_maxrss, used.ru_utime + used.ru_stime)"
    )
    done = subprocess.run(
        [sys.executable, "-c", launcher, *command],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    seconds, kibibytes, cpu_seconds = map(float, done.stdout.split())
    return Cost(seconds, kibibytes * 1024 / 1e6, cpu_seconds)


def study_cost(text: str, environment: dict[str, str] | None = None) -> Cost:
    """Measure a run of this study, from an empty cache to verified results."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(text)
        return cost([*COMMAND, "run", "study.yaml", "--cores", str(CORES)], folder, environment)
