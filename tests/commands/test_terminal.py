"""What a run prints, and where."""

import io
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from helpers import SERVICE, SMALL, finish, run_jobs, start, write
from receipt_gap_workflow import progress

# A small study can end before its first line of progress is due.
WITH_EVERY_LINE = """
from receipt_gap_commands.main import main
from receipt_gap_workflow import progress
progress._SECONDS_BETWEEN_LINES = 0
raise SystemExit(main())
"""


def on_a_terminal(*words):
    ours, theirs = pty.openpty()
    command, shown = [Path(sys.executable).with_name("receipt-gap"), *words], b""
    with subprocess.Popen(
        command, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(theirs)
        with suppress(OSError):  # which is how its end shows
            while part := os.read(ours, 65536):
                shown += part
    os.close(ours)
    return shown.decode()


def test_the_answer_comes_first_and_last_with_no_digest():
    lines = run_jobs(SERVICE + "require: {missed_per_job: {below: 50%}}").said.splitlines()
    assert lines[0] == lines[-1] == "Of 1 case, 1 meets the limits."
    assert not any("digest" in line or "interpreted" in line for line in lines)


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_verbose_gets_the_digest():
    shown = on_a_terminal("run", write(SERVICE))
    assert "Running" in shown and "\u2501" in shown and "steps done" not in shown
    assert "The digest of the 4 outcomes" in on_a_terminal("run", "study.yaml", "--verbose")
    shown = on_a_terminal("world", "--seed", "9001")
    assert shown.rindex("Working") < shown.index("seed 9001")


def test_a_log_gets_a_line_only_every_few_seconds(monkeypatch):
    log, now = io.StringIO(), 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    with progress.shown("Running", log):
        for now in range(1, 10):
            progress.report(now, 9, f"second {now}")
    assert log.getvalue() == "second 4\nsecond 8\n"


@pytest.mark.slow
def test_a_log_gets_the_count_of_steps():
    done = finish(start(sys.executable, "-c", WITH_EVERY_LINE, "run", write(SMALL)))
    assert done.code == 0 and re.search(r"^(\d+) of \1 steps done$", done.out, re.MULTILINE)


@pytest.mark.slow
def test_a_reader_that_leaves_does_not_stop_the_run():
    text = SERVICE + "sweep: {ack_loss: {from: 0, to: 0.5, step: 0.05}}"
    with start(sys.executable, "-c", WITH_EVERY_LINE, "run", write(text), "--cores", "1") as run:
        run.stdout.readline()
        run.stdout.close()
        assert "Traceback" not in run.stderr.read()
    assert Path("results/studies/small/verification.json").exists()


def test_a_recovery_is_not_the_last_word_on_a_run_that_did_harm():
    world = "{jobs: 300, rate: 10/s, delay: 1ms, ack_outage: {from: 1s, to: 3s}}"
    policy = "{name: p, attempts: 5, timeout: 1s}"
    lines = run_jobs(f"{SMALL}tick: 1ms\ndefaults: {world}\npolicies: [{policy}]").said.splitlines()
    assert lines[:2] == lines[-2:] and "Every world recovered" in lines[0]
    assert "duplicated jobs per million" in lines[-1]
