"""Speed and memory against their targets, as ratios within one run.

    make bench                   everything
    make bench ONLY="engines"    some of: engines, service, engine_rates, commands, replay, frozen,
                                 large, service_sweep, published_sweep, coverage, fix_times,
                                 fix_tuning, learn

Exits with 1 if a target is missed.
"""

import compileall
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import simpy_model
import simpy_service
from fix_search import fix_times, fix_tuning
from interval_coverage import coverage
from learning import learn
from measuring import (
    COMMAND,
    CORES,
    FIRST_SEED,
    MOST_MEGABYTES,
    Cost,
    Figure,
    cost,
    fastest,
    study_cost,
)
from receipt_gap import POLICIES, RANDOM, World, simulate
from receipt_gap.lab.designs import NAMED
from receipt_gap.published import kernel
from receipt_gap.service import runs as service_runs
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_commands.replay.playground import MAX_JOBS, MAX_TICKS
from receipt_gap_workflow.sources import ROOT, SNAKEFILE
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study_file import read_study
from side_by_side import SOURCE_FOLDERS, engine_rates, published_sweep, service_sweep

SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "8"]
EXAMPLES = ROOT / "examples"


def kernel_rate(run: Callable[..., object] = kernel.outcomes, blocks: int = 16) -> float:
    """Return the kernel's runs per second, on the default setting with the four policies."""

    def in_blocks() -> None:
        for block in range(1, blocks + 1):
            for policy in POLICIES.values():
                run(World(), policy, range(block << 15, (block + 1) << 15))

    return len(POLICIES) * (blocks << 15) / fastest(in_blocks)


def published_rates() -> dict[str, float]:
    """Return each implementation's runs per second on one core, once they are seen to agree."""
    policies, few = list(POLICIES.values()), range(FIRST_SEED, FIRST_SEED + 300)
    runs = [(World(seed=seed), policy) for policy in policies for seed in few]
    compiled = [tuple(row) for p in policies for row in kernel.outcomes(World(), p, few).T]
    expected = [simulate(*run) for run in runs]
    if compiled != expected or [simpy_model.simulate(*run) for run in runs] != expected:
        sys.exit("the kernel, model.py and the SimPy version disagree")

    return {
        "SimPy": len(runs) / fastest(lambda: [simpy_model.simulate(*run) for run in runs]),
        "model.py": len(runs) / fastest(lambda: [simulate(*run) for run in runs]),
        "kernel, general path": kernel_rate(kernel.counts, blocks=1),
        "kernel": kernel_rate(),
    }


def engines() -> Iterator[Figure]:
    """Time the published model's kernel and model.py against a SimPy version."""
    rates = published_rates()
    for name, rate in rates.items():
        yield Figure(f"{name}: runs a second a core", rate)
    yield Figure(
        "kernel over SimPy (the goal is 2,500)", rates["kernel"] / rates["SimPy"], at_least=400
    )
    few, many = (
        fastest(partial(simulate, World(FIRST_SEED, jobs, 10**9, None), RANDOM), rounds=2)
        for jobs in (20_000, 200_000)
    )
    yield Figure("model.py under `random`: time for ten times the jobs", many / few)


def cases_of(example: str) -> list[tuple[ServiceWorld, Stack]]:
    """Return the world and the policy of each case in an example of the service model."""
    cases = read_study(EXAMPLES / f"{example}.yaml").cases
    return [(case.setting.world, case.policy) for case in cases if isinstance(case, ServiceCase)]


def compiled_attempts(cases: list[tuple[ServiceWorld, Stack]], seed_count: int) -> int:
    """Run the cases compiled, and return how many attempts they made."""
    seeds = range(FIRST_SEED, FIRST_SEED + seed_count)
    return sum(int(service_runs.run(*case, seeds, True).totals["attempts"].sum()) for case in cases)


def simpy_attempts(cases: list[tuple[ServiceWorld, Stack]]) -> int:
    """Run the cases in SimPy on one seed, and return how many attempts they made."""
    return sum(simpy_service.simulate(*case, FIRST_SEED)["attempts"] for case in cases)


def rate_of(attempts: Callable[[], int]) -> float:
    """Return the attempts per second, at best, of as many rounds as fit in two seconds."""
    rates, began = list[float](), perf_counter()
    while (start := perf_counter()) < began + 2:
        rates.append(attempts() / (perf_counter() - start))
    return max(rates)


def service() -> Iterator[Figure]:
    """Time the service model against a SimPy version, and measure its largest runs."""
    for name, seeds in (("retry-storm", 6), ("checkout", 10), ("orders", 1)):
        cases = cases_of(name)
        shorter = [(replace(world, jobs=min(world.jobs, 20_000)), stack) for world, stack in cases]
        for case in shorter:
            for problem in simpy_service.disagreements(*case, FIRST_SEED):
                sys.exit(f"{name}, {case[1].name}: {problem}")
        ours = theirs = 0.0
        for _ in range(3):  # in turn, so that both meet the same drift in the machine's speed
            ours = max(ours, rate_of(partial(compiled_attempts, cases, seeds)))
            theirs = max(theirs, rate_of(partial(simpy_attempts, shorter)))
        yield Figure(f"{name}: SimPy, attempts a second", theirs)
        yield Figure(f"{name}: attempts a second a core", ours)
        least = 250 if name == "orders" else None  # the others are held by `engine_rates`
        yield Figure(f"{name}: over SimPy (the goal is 1,000)", ours / theirs, at_least=least)
    for name, (world, stack) in (
        ("checkout", cases_of("checkout")[1]),
        ("orders", cases_of("orders")[0]),
        ("shared workers", cases_of("retry-storm")[0]),
    ):
        # Ten small runs last as long as one large one, and so meet the same drift.
        few, many = (
            partial(compiled_attempts, [(replace(world, jobs=jobs), stack)], 10**7 // jobs)
            for jobs in (10**6, 10**7)
        )
        growth = median(10 * fastest(many, rounds=1) / fastest(few, rounds=1) for _ in range(5))
        yield Figure(f"{name}: time for ten times the jobs", growth, at_most=13)
    text = (EXAMPLES / "checkout.yaml").read_text().replace("seeds: 10", "seeds: 1000")
    run = study_cost(re.sub(r"\[cache.*\]", "[redis-lock]", text))
    yield Figure("10^8 jobs, the whole workflow: seconds", run.seconds, at_most=120)
    yield Figure("10^8 jobs: largest process, MB", run.megabytes, at_most=MOST_MEGABYTES)
    run = study_cost((EXAMPLES / "orders.yaml").read_text().replace("1000000", "10000000"))
    yield Figure(
        "orders, 10^7 jobs a run: largest process, MB", run.megabytes, at_most=MOST_MEGABYTES
    )


def commands() -> Iterator[Figure]:
    """Time the commands that should answer while their user waits."""
    with tempfile.TemporaryDirectory() as folder:

        def seconds(*words: str) -> float:
            run = partial(
                subprocess.run, [*COMMAND, *words], capture_output=True, text=True, cwd=folder
            )
            if (done := run()).returncode not in (0, 1) or done.stderr:
                sys.exit(done.stderr)
            return fastest(run, rounds=2)

        yield Figure("receipt-gap --help: seconds", seconds("--help"), at_most=0.4)
        for action, most in (("check", 2), ("fix", 10)):
            slowest = max(seconds("lab", action, name) for name in NAMED)
            yield Figure(f"lab {action}, the slowest named design: seconds", slowest, at_most=most)
        every = cost([*SNAKEMAKE, "--snakefile", str(SNAKEFILE), "design_space"], folder)
        yield Figure("design_space: seconds", every.seconds, at_most=60)

        rows = (f"{n},{n * 7919 % 1_000_003 / 1000}\n" for n in range(10**6))
        Path(folder, "latency.csv").write_text("id,latency_ms\n" + "".join(rows))
        Path(folder, "study.yaml").write_text(
            "name: read\nseeds: 1\ntick: 1ms\npolicies: [once]\n"
            "defaults: {jobs: 1, receiver: {processing: latency.csv}}"
        )
        yield Figure(
            "reading a million different samples: seconds",
            seconds("window", "study.yaml"),
            at_most=10,
        )


def replay() -> Iterator[Figure]:
    """Time the replay's repaints in a browser."""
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
                    f"replay of the {name} world: median repaint, ms", median(times), at_most=100
                )
    finally:
        server.terminate()


def frozen() -> Iterator[Figure]:
    """Time the frozen study against a Snakemake workflow that does nothing."""
    empty, cold, again = [], [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "Snakefile").write_text('rule empty:\n    shell: "true"\n')
            empty.append(cost(SNAKEMAKE, folder))
            cold.append(cost([*SNAKEMAKE, "--snakefile", str(SNAKEFILE)], folder))
            again.append(cost([*SNAKEMAKE, "--snakefile", str(SNAKEFILE)], folder))
    unit = min(empty).seconds
    yield Figure("Snakemake with one empty rule: seconds", unit)
    yield Figure("cold frozen run over that", min(cold).seconds / unit, at_most=8)
    yield Figure("rerun with nothing to do over that", min(again).seconds / unit, at_most=4)
    yield Figure(
        "frozen run: largest process, MB", max(c.megabytes for c in cold), at_most=MOST_MEGABYTES
    )


def large() -> Iterator[Figure]:
    """Measure runs of the published model that have millions of seeds."""
    text = (EXAMPLES / "million-seeds.yaml").read_text()
    # Each run is set against the kernel just before it, since a machine's speed drifts.
    rounds = [(kernel_rate(), study_cost(text)) for _ in range(9)]
    yield Figure("40 million runs: seconds", median(run.seconds for _, run in rounds))
    share = median(100 * 40e6 / run.seconds / CORES / rate for rate, run in rounds)
    yield Figure(
        "40 million runs: % of the kernel's rate a core (the goal is 50)", share, at_least=25
    )
    megabytes = max(run.megabytes for _, run in rounds)
    yield Figure("40 million runs: largest process, MB", megabytes, at_most=MOST_MEGABYTES)
    run, serial_seconds = cost_with_serial_part(text.replace("1e6", "2.5e6"))
    yield Figure("100 million runs: seconds", run.seconds)
    yield Figure("100 million runs: largest process, MB", run.megabytes, at_most=MOST_MEGABYTES)
    share = 100 * serial_seconds / run.cpu_seconds
    yield Figure("100 million runs: % of CPU time in serial jobs", share, at_most=10)


def cost_with_serial_part(text: str) -> tuple[Cost, float]:
    """Measure a study's run, and the CPU seconds of its jobs that cannot be shared among cores."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(text)
        options = ["--cores", str(CORES), "--", "--notemp", "--printshellcmds"]
        run = cost([*COMMAND, "run", "study.yaml", *options], folder)
        [log] = Path(folder, ".snakemake", "log").iterdir()

        def repeat(rule: str) -> float:
            commands = re.findall(rf"Shell command: (.*entry\.py'? {rule} .*)", log.read_text())
            return sum(cost(["sh", "-c", command], folder).cpu_seconds for command in commands)

        repeat("collect")  # `verify` has moved its outputs away
        return run, sum(map(repeat, ("aggregate", "draw_report", "verify")))


def main(wanted: list[str]) -> int:
    """Run these parts, or with none all of them, and return 1 if a target is missed."""
    every_part = (
        *(engines, service, engine_rates, commands, replay, frozen, large),
        *(service_sweep, published_sweep, coverage, fix_times, fix_tuning, learn),
    )
    parts = {part.__name__: part for part in every_part}
    if unknown := set(wanted) - set(parts):
        sys.exit(f"no benchmark is called {unknown.pop()}; choose from {', '.join(parts)}")
    # Otherwise helper threads would borrow uncounted cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    for source in SOURCE_FOLDERS:  # as an install does
        compileall.compile_dir(ROOT / source, quiet=1)
    missed = False
    for name in wanted or parts:
        for figure in parts[name]():
            print(figure, flush=True)
            missed |= figure.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
