"""The `celery-redis` preset against real workers, with a short visibility timeout."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from celery import Celery
from redis import Redis

from helpers import compute, study

pytestmark = pytest.mark.real


class Case(NamedTuple):
    jobs: int
    seconds: float  # of work
    processes: int
    effects: int
    settings: str = ""  # of the preset
    prefetch: int = 1
    kills: str = ""
    timeout: int = 3  # seconds


CASES = {
    "a task that ends in time": Case(1, 1, 2, effects=1),
    "a task that outlasts the timeout": Case(1, 4.5, 2, effects=2),
    "a backlog longer than the timeout": Case(6, 1, 1, effects=6),
    # The timeout leaves Celery time to notice the death. The case ends as soon as it has.
    "a killed child process": Case(1, 3, 1, effects=0, kills="child", timeout=20),
    "a killed worker": Case(1, 1, 1, effects=1, settings="crashed_jobs: retried", kills="worker"),
}
PREFETCHED = Case(6, 1, 1, effects=9, settings="timeout_from: sent", prefetch=6)


def predicted(case):
    """The numbers of effects that seeds give. The first attempt is the one that is killed."""
    crash = ", crash_before_effect: 50%" * bool(case.kills)
    found = study(
        "name: celery\ntick: 1ms\nseeds: {first: 9001, count: 20}\n"
        f"defaults: {{jobs: {case.jobs}, job_interval: 0s, "
        f"receiver: {{workers: {case.processes}, processing: {case.seconds}s{crash}}}}}\n"
        f"policies: [{{preset: celery-redis, timeout: {case.timeout}s, waits: [500ms], "
        f"{case.settings}}}]"
    )
    [run] = compute(found.settings[0], found.seeds, compiled=False).measured
    effects = run.totals["delivered"] + run.totals["duplicates"]
    was_killed = (run.totals["attempts"] > 1) | (run.totals["delivered"] == 0)
    return set(effects[was_killed] if case.kills else effects)


def lines_of(path):
    return path.read_text().split() if path.exists() else []


def until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def kill_worker(worker):
    with suppress(ProcessLookupError):
        os.killpg(worker.pid, signal.SIGKILL)
    worker.wait()


def observed(case, broker, folder):
    """The effects, once the broker has nothing left to deliver and no task is running."""
    folder.mkdir()
    command = [sys.executable, "-m", "celery", "--app=celery_tasks", "worker"]
    command += [
        "--logfile=worker.log",
        "--without-gossip",
        "--without-mingle",
        f"--concurrency={case.processes}",
    ]
    settings = {"BROKER": broker, "PREFETCH": str(case.prefetch), "TIMEOUT": str(case.timeout)}
    environment = os.environ | settings | {"PYTHONPATH": str(Path(__file__).parent)}
    holders, effects = folder / "holders", folder / "effects"
    with ExitStack() as stack:

        def start_worker():
            worker = subprocess.Popen(
                command, cwd=folder, env=environment, process_group=0, stdout=subprocess.DEVNULL
            )
            stack.callback(kill_worker, worker)
            return worker

        app = stack.enter_context(Celery(broker=broker, set_as_current=False))
        for job in range(case.jobs):
            app.send_task("work", (job, case.seconds), queue="jobs")
        worker = start_worker()
        until(lambda: lines_of(holders))
        if case.kills == "child":
            os.kill(int(lines_of(holders)[0]), signal.SIGKILL)
        elif case.kills:
            kill_worker(worker)
            start_worker()
        redis = stack.enter_context(Redis.from_url(broker))

        def is_idle():
            is_running = len(lines_of(holders)) > len(lines_of(effects)) + bool(case.kills)
            return not is_running and not redis.exists("jobs", "unacked")

        # A message is in neither key for a moment as a worker takes it, so look twice.
        until(lambda: is_idle() and (time.sleep(0.5) or is_idle()))
    return len(lines_of(effects))


@pytest.fixture(scope="module")
def seen(redis, tmp_path_factory):
    """Side by side, each in a database of its own, since they mostly wait."""
    folder, cases = tmp_path_factory.mktemp("celery"), [*CASES.values(), PREFETCHED]
    with ThreadPoolExecutor(len(cases)) as threads:
        effects = {
            case: threads.submit(observed, case, f"{redis}/{number}", folder / str(number))
            for number, case in enumerate(cases, start=8)
        }
    return {case: own.result() for case, own in effects.items()}


@pytest.mark.parametrize("name", CASES)
def test_the_effects_are_as_predicted(seen, name):
    case = CASES[name]
    assert predicted(case) == {seen[case]} == {case.effects}


def test_a_worker_that_prefetches_the_backlog_repeats_jobs(seen):
    """Just which jobs run twice depends on when the scans fall."""
    [effects] = predicted(PREFETCHED)
    assert effects == PREFETCHED.effects == pytest.approx(seen[PREFETCHED], abs=2)
