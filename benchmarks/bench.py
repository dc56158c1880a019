"""Speed and memory against their targets, as ratios within one run.

    make bench                   everything, in a few minutes
    make bench ONLY="engines"    some of: engines, stacks, lab, replay, frozen, large

Exits with 1 if a target is missed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from receipt_gap_workflow.pages.server import MAX_JOBS, MAX_TICKS
from receipt_gap_workflow.sources import ROOT, SNAKEFILE

CORES = 2
FIRST_SEED = 10_000  # clear of the frozen study's seeds
COMMAND = [sys.executable, "-c", "from receipt_gap_workflow.cli.main import main; main()"]
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "8"]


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
        return f"{self.name:<62}{value:>12}  {target}{'  MISSED' * self.missed}"


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process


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
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", launcher, *command], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


def study_cost(text: str) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(text)
        return cost([*COMMAND, "run", "study.yaml", "--cores", str(CORES)], folder)


@cache
def engine_rates() -> dict[str, float]:
    """Runs a second on one core, on the default setting with the four policies."""
    import simpy_model
    from receipt_gap import POLICIES, World, kernel, simulate

    policies, few = list(POLICIES.values()), range(FIRST_SEED, FIRST_SEED + 300)
    runs = [(World(seed=seed), policy) for policy in policies for seed in few]
    compiled = [tuple(row) for p in policies for row in kernel.outcomes(World(), p, few).T]
    if not compiled == [simulate(*r) for r in runs] == [simpy_model.simulate(*r) for r in runs]:
        sys.exit("the kernel, model.py and the SimPy version disagree")

    def in_blocks(run: Callable[..., object], blocks: int) -> None:
        for block in range(1, blocks + 1):
            for policy in policies:
                run(World(), policy, range(block << 15, (block + 1) << 15))

    return {
        "SimPy": len(runs) / fastest(lambda: [simpy_model.simulate(*run) for run in runs]),
        "model.py": len(runs) / fastest(lambda: [simulate(*run) for run in runs]),
        "kernel, general path": (4 << 15) / fastest(partial(in_blocks, kernel.counts, 1)),
        "kernel": (64 << 15) / fastest(partial(in_blocks, kernel.outcomes, 16)),
    }


def engines() -> Iterator[Figure]:
    rates = engine_rates()
    for name, rate in rates.items():
        yield Figure(f"{name}: runs a second a core", rate)
    yield Figure("kernel over SimPy (the goal is 2,500)", rates["kernel"] / rates["SimPy"], 400)


def stacks() -> Iterator[Figure]:
    from receipt_gap_workflow.study import MEASURES

    from receipt_gap_workflow.engines import compute
    from receipt_gap_workflow.inputs.study_file import read_study

    def timed(text: str, seeds: int, compiled: bool) -> tuple[float, int]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "study.yaml").write_text(text)
            [point] = read_study(Path(folder, "study.yaml")).points
        work = partial(compute, point, range(FIRST_SEED, FIRST_SEED + seeds), compiled)
        attempts = int(work()[:, MEASURES.index("attempts")].sum())
        return fastest(work), attempts

    seconds, attempts = timed((ROOT / "examples/wrapper-in-an-outage.yaml").read_text(), 16, True)
    yield Figure(
        "kernel on the outage study: million attempts a second", attempts / seconds / 1e6, 5
    )
    steady = (
        "name: steady\nseeds: 1\ntick: {}\npolicies: [stripe-python]\n"
        "defaults: {{jobs: {}, job_interval: 1s, delay: 200ms, ack_loss: 0.3}}"
    )
    for name, seeds, compiled in (("kernel", 40, True), ("model.py", 1, False)):
        coarse, fine, more = (
            timed(steady.format(tick, jobs), seeds, compiled)[0]
            for tick, jobs in (("100ms", 10_000), ("1ms", 10_000), ("1ms", 100_000))
        )
        yield Figure(
            f"{name}: time at a tick of 1 ms over 100 ms (1, and noise)", fine / coarse, None, 1.15
        )
        yield Figure(f"{name}: time for ten times the jobs", more / fine, None, 13)


def lab() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        one = cost([*COMMAND, "lab", "check", "fenced"], folder)
        yield Figure("lab check of a named design: seconds", one.seconds, None, 2)
        every = cost([*SNAKEMAKE, "--snakefile", str(SNAKEFILE), "design_space"], folder)
        yield Figure("all 96 designs: seconds", every.seconds, None, 60)
        usage = fastest(lambda: subprocess.run([*COMMAND, "--help"], capture_output=True))
        yield Figure("receipt-gap --help: seconds", usage, None, 0.4)


def replay() -> Iterator[Figure]:
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        print("replay: skipped, since there is no chromium on PATH")
        return
    # From a change of control to the frame after the panels have been redrawn.
    repaint = """seed => new Promise(done => {
        const start = performance.now(), field = document.getElementById("seed");
        const painted = () => setTimeout(() => done(performance.now() - start));
        new MutationObserver(() => requestAnimationFrame(painted))
            .observe(document.getElementById("clock"), {childList: true});
        field.value = seed;
        field.dispatchEvent(new Event("input", {bubbles: true}));
    })"""
    server = subprocess.Popen([*COMMAND, "play", "--no-browser"], stdout=subprocess.PIPE, text=True)
    try:
        assert server.stdout
        address = next(word for word in server.stdout.readline().split() if "://" in word)
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=chromium).new_page()
            largest = f"?jobs={MAX_JOBS}&horizon={MAX_TICKS - 12}&budget=1000&ackLoss=0.9"
            for name, query in (("default", ""), ("largest", largest)):
                page.goto(address + query)
                page.click("#outcome")
                times = [page.evaluate(repaint, FIRST_SEED + n) for n in range(15)]
                yield Figure(
                    f"replay of the {name} world: median repaint, ms", median(times), None, 100
                )
    finally:
        server.terminate()


def frozen() -> Iterator[Figure]:
    empty, cold, again = [], [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "Snakefile").write_text('rule empty:\n    shell: "true"\n')
            empty.append(cost(SNAKEMAKE, folder))
            cold.append(cost([*SNAKEMAKE, "--snakefile", str(SNAKEFILE)], folder))
            again.append(cost([*SNAKEMAKE, "--snakefile", str(SNAKEFILE)], folder))
    unit = min(empty).seconds
    yield Figure("Snakemake with one empty rule: seconds", unit)
    yield Figure("cold frozen run over that", min(cold).seconds / unit, None, 10)
    yield Figure("rerun with nothing to do over that", min(again).seconds / unit, None, 4)
    yield Figure("frozen run: largest process, MB", max(c.megabytes for c in cold), None, 400)


def large() -> Iterator[Figure]:
    simpy_rate, study = engine_rates()["SimPy"], (ROOT / "examples/million-seeds.yaml").read_text()
    for millions in (10, 40, 100):
        run = study_cost(study.replace("1e6", str(millions * 25_000)))
        yield Figure(f"{millions} million runs: seconds", run.seconds)
        yield Figure(f"{millions} million runs: largest process, MB", run.megabytes, None, 500)
        if millions == 40:
            rate = millions * 1e6 / run.seconds / CORES
            yield Figure(
                "40 million runs: whole workflow over SimPy, a core", rate / simpy_rate, 200
            )
    sweep = "{budget: {from: 21, to: 60, step: 1}, timeout: {from: 1, to: 25, step: 1}}"
    run = study_cost(f"name: wide\nseeds: {{first: {FIRST_SEED}, count: 64}}\nsweep: {sweep}")
    yield Figure("1,000 settings of 64 seeds: seconds", run.seconds, None, 60)


def main(wanted: list[str]) -> int:
    parts = {part.__name__: part for part in (engines, stacks, lab, replay, frozen, large)}
    if unknown := set(wanted) - set(parts):
        sys.exit(f"no benchmark is called {unknown.pop()}; choose from {', '.join(parts)}")
    if hasattr(os, "sched_setaffinity"):  # else helper threads would borrow uncounted cores
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    missed = False
    for name in wanted or parts:
        for figure in parts[name]():
            print(figure, flush=True)
            missed |= figure.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
