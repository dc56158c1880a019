"""How long `receipt-gap fix` takes, and how its search compares with a grid and with Optuna.

The grid and Optuna's TPE choose among the same round values as the search, on the same seeds. A
count of simulated jobs does not depend on the machine.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import product
from math import inf
from pathlib import Path
from statistics import median

import optuna

from measuring import COMMAND, CORES, Figure, fastest
from receipt_gap_commands.fix.case_file import CaseFile
from receipt_gap_commands.fix.changes import Changes, Space
from receipt_gap_commands.fix.retry_moves import retry_space
from receipt_gap_commands.fix.search import Search
from receipt_gap_commands.fix.trials import Sample, Trials
from receipt_gap_workflow.sources import ROOT
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.study.study import StudyFile
from receipt_gap_workflow.study.study_file import read_study

STUDIES = ROOT / "tests" / "commands" / "fix" / "studies"
_BUDGET = 10**8  # the command's default
_CLOSE = 1.02
_MOST_TPE_TRIALS, _TPE_SEEDS = 200, 9
_TUNED = (".attempts", ".timeout", ".backoff")
# Each is a world, a policy that fails the limits in it, and the limits.
PROBLEMS = {
    "slow tail": (
        "receiver: {design: unique-row, processing: {p50: 100ms, p99: 2s, max: 10s}}, ack_loss: 1%",
        "attempts: 2, timeout: 200ms",
        "confirmed_per_job: {above: 99.9%}, latency_p99: {below: 4s}",
    ),
    "lossy network": (
        "delay: {p50: 40ms, p99: 400ms, max: 2s}, request_loss: 5%, ack_loss: 5%",
        "attempts: 2, timeout: 10s",
        "confirmed_per_job: {above: 99.9%}, latency_p99: {below: 2s}",
    ),
    "short key window": (
        "delay: {p50: 40ms, p99: 900ms, max: 5s}, request_loss: 10%, ack_loss: 10%, retention: 10s",
        "attempts: 8, timeout: 30s",
        "duplicated_jobs_per_million: {below: 500}, confirmed_per_job: {above: 99.5%}",
    ),
    "busy receiver": (
        "receiver: {design: ledger, processing: {p50: 300ms, p99: 3s, max: 8s}, unavailable: 5%}",
        "attempts: 3, timeout: 500ms",
        "confirmed_per_job: {above: 99.9%}, latency_p99: {below: 5s}",
    ),
    "outage": (
        "receiver: {design: unique-row, processing: {mean: 50ms}, "
        "incident: {from: 20s, to: 40s, unavailable: 100%}}",
        "attempts: 3, timeout: 100ms",
        "confirmed_per_job: {above: 99.9%}, latency_p99: {below: 60s}",
    ),
}


def fix_times() -> Iterator[Figure]:
    """Time the whole command against a Snakemake workflow that does nothing."""
    with tempfile.TemporaryDirectory() as folder:

        def run(*command: str) -> None:
            done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
            if done.returncode not in (0, 3):
                sys.exit(done.stdout + done.stderr)

        Path(folder, "Snakefile").write_text('rule empty:\n    shell: "true"\n')
        unit = fastest(partial(run, sys.executable, "-m", "snakemake", "--cores", "8"), rounds=3)
        fix = partial(run, *COMMAND, "fix", "--cores", str(CORES))
        fix(str(STUDIES / "third-party.yaml"))  # which compiles the engine, if need be
        for path, options, most in (
            (ROOT / "examples" / "orders.yaml", ("--setting", "today"), 30),
            (STUDIES / "checkout-review.yaml", (), 30),
            (STUDIES / "mesh-of-sixteen.yaml", (), 60),
        ):
            seconds = fastest(partial(fix, str(path), *options), rounds=1)
            yield Figure(f"fix {path.name}: seconds", seconds)
            yield Figure(f"fix {path.name}: over an empty workflow", seconds / unit, at_most=most)


def fix_tuning() -> Iterator[Figure]:
    """Tune a timeout, attempts and a backoff for the fewest sends that meet some limits."""
    for name, problem in PROBLEMS.items():
        for figure in _tuned(*problem):
            yield figure._replace(name=f"{name}: {figure.name}")


def _tuned(world: str, policy: str, limits: str) -> Iterator[Figure]:
    text = (
        f"name: tuning\ntick: 1ms\nseeds: 1\ndefaults: {{jobs: 2000, rate: 20/s, {world}}}\n"
        f"policies: [{{name: client, key: per-operation, {policy}}}]\nrequire: {{{limits}}}"
    )
    file = StudyFile(Path("tuning.yaml"), text.encode())
    case = next(read_study(file).cases)
    assert isinstance(case, ServiceCase)
    trials = Trials(CaseFile.of(file, case), _BUDGET)
    space = retry_space(trials.sites).only(lambda change: change.path.endswith(_TUNED))
    result = Search(trials, space).run(_BUDGET)
    # The others get the smallest sample on which the search ever accepts an answer.
    searched_jobs, sample = trials.simulated_jobs, trials.usual_sample

    trials.stop_at = sys.maxsize
    grid = _grid(trials, space, sample)
    best = min(sends for sends, excess in grid.values() if excess < 0)
    chosen = trials.trial(result.changes, sample)
    sends = chosen.cost.sends if chosen and result.meets_limits else inf
    yield Figure("sends per job, % over the grid's best", 100 * (sends / best - 1), at_most=2)
    share = 100 * searched_jobs / (len(grid) * sample.jobs)
    yield Figure(f"simulated jobs, % of the grid's {len(grid)} cases", share, at_most=10)
    needed = [_tpe_trials(space, grid, best, seed) for seed in range(_TPE_SEEDS)]
    for name, cases in (("median", median(needed)), ("worst", max(needed))):
        share = 100 * searched_jobs / (cases * sample.jobs)
        yield Figure(f"simulated jobs, % of TPE's {name}, {cases} cases (the goal is 50)", share)


_Grid = dict[tuple[int, ...], tuple[float, float]]


def _grid(trials: Trials, space: Space, sample: Sample) -> _Grid:
    """Return each case's sends per job, and by what share it is past its tightest limit."""
    grid: _Grid = {}
    for rungs in product(*(range(len(dial.rungs)) for dial in space.dials)):
        changes: Changes = frozenset()
        for dial, rung in zip(space.dials, rungs, strict=True):
            changes = dial.turned_to(rung, changes)
        trial = trials.trial(changes, sample)
        assert trial
        grid[rungs] = trial.cost.sends, max(trial.shares_of_limits.values()) - 1
    return grid


def _tpe_trials(space: Space, grid: _Grid, best: float, seed: int) -> int:
    """Count the different cases that TPE tries before one is close to the grid's best.

    That flatters it, since without the grid it could not know when to stop.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, tried = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)), set()
    for _ in range(_MOST_TPE_TRIALS):
        trial = study.ask()
        rungs = tuple(trial.suggest_int(dial.path, 0, len(dial.rungs) - 1) for dial in space.dials)
        tried.add(rungs)
        sends, excess = grid[rungs]
        if excess < 0 and sends <= best * _CLOSE:
            break
        # TPE uses only the order of the values, so any case past a limit comes after all others.
        study.tell(trial, sends if excess < 0 else 1000 + excess)
    return len(tried)
