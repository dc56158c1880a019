"""Predictions for workers that are killed or frozen, and then the real thing."""

import asyncio
import os
import random
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from helpers import compute, study
from receipt_gap_workflow.text import table

pytestmark = pytest.mark.real

HERE, JOBS, KILLS = Path(__file__).parent, 120, 0.3
TWO_STEPS = f"""
name: two-steps
tick: 1ms
seeds: {{first: 9001, count: 2000}}
defaults:
  jobs: {JOBS}
  job_interval: 1s
  receiver:
    design: {{like: unique-row, identity: key}}
    steps:
      - {{call: payments, via: {{attempts: 1, key: KEY}}, crash: {KILLS}}}
      - effect: orders
  services:
    payments: {{design: {{like: unique-row, identity: key}}}}
policies: [{{name: client, attempts: 2, key: per-operation}}]
"""


def predicted(key):
    found = study(TWO_STEPS.replace("KEY", key))
    [run] = compute(found.settings[0], found.seeds, compiled=True).measured
    counts = {f"{e} {m}": run.effects[e][m] for e in run.effects for m in ("duplicates", "missed")}
    return {name: (own.mean(), own.min(), own.max()) for name, own in counts.items()}


def python(*words, **how):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, HERE / words[0], *map(str, words[1:])], **pipes, **how)


def kill(process):
    process.kill()
    process.communicate()


def observed(key):
    dice = random.Random(9001)
    with ExitStack() as stack:
        ports = {
            role: stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            for role in ("orders", "payments")
        }
        urls = {role: f"http://127.0.0.1:{own.getsockname()[1]}" for role, own in ports.items()}

        def start(role):
            listener = ports[role].fileno()
            return python(
                "two_steps.py", role, listener, urls["payments"], key, pass_fds=[listener]
            )

        stack.callback(kill, start("payments"))
        orders, client = start("orders"), stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(lambda: kill(orders))
        for job in range(JOBS):
            for _ in range(2):
                request = Request(f"{urls['orders']}/{job}", b"", {"Key": str(job)})
                answer = client.submit(urlopen, request, timeout=30)
                assert orders.stdout.readline() == "charged\n"
                if dice.random() < KILLS:
                    kill(orders)
                    orders = start("orders")
                else:
                    print(file=orders.stdin, flush=True)
                with suppress(ConnectionError), closing(answer.result()):
                    break
    found = {}
    for effect in ports:
        lines = Path(effect).read_text().split()
        found[f"{effect} duplicates"], found[f"{effect} missed"] = (
            len(lines) - len({*lines}),
            JOBS - len({*lines}),
        )
    return found


@pytest.mark.parametrize(("key", "other"), [("per-call", "forwarded"), ("forwarded", "per-call")])
def test_a_handler_killed_between_its_two_steps(key, other, monkeypatch, capsys):
    monkeypatch.setenv("no_proxy", "*")
    prediction, seen = predicted(key), observed(key)
    rows = [
        [name, "{:.1f} ({} to {})".format(*own), seen[name]] for name, own in prediction.items()
    ]
    with capsys.disabled():
        print("\n" + table([f"kill -9, key {key}", "predicted", "observed"], rows))
    assert all(low <= seen[name] <= high for name, (_, low, high) in prediction.items())
    assert not all(low <= seen[name] <= high for name, (_, low, high) in predicted(other).items())


def until(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.parametrize(("frozen_ms", "effects"), [(500, 1), (5000, 2)])
def test_a_worker_frozen_for_less_and_for_more_than_its_lock(redis, frozen_ms, effects):
    from bullmq import Queue

    found = study(
        "name: frozen\ntick: 1ms\nseeds: {first: 9001, count: 50}\n"
        "policies: [{preset: bullmq, heartbeat: {every: 1s, timeout: 2s}, waits: [500ms]}]\n"
        "defaults: {jobs: 1, receiver: {processing: 3s, "
        f"pause: {{from: 300ms, to: {300 + frozen_ms}ms}}}}}}"
    )
    [run] = compute(found.settings[0], found.seeds, compiled=False).measured
    assert set(run.totals["duplicates"]) == {effects - 1}

    async def add(name):
        queue = Queue(name, {"connection": redis})
        await queue.add("job", {})
        await queue.close()

    with ExitStack() as stack:
        for _ in range(2):
            worker = python("bull_worker.py", f"q{frozen_ms}", redis)
            stack.callback(kill, worker)
            assert worker.stdout.readline() == "ready\n"
        asyncio.run(add(f"q{frozen_ms}"))
        until(lambda: Path("holder").exists() and Path("holder").read_text())
        holder = int(Path("holder").read_text())
        time.sleep(0.3)
        os.kill(holder, signal.SIGSTOP)
        time.sleep(frozen_ms / 1000)
        os.kill(holder, signal.SIGCONT)
        until(Path("effects").exists)
        time.sleep(5)  # for any second run to end
    assert len(Path("effects").read_text().split()) == effects
