"""The real workflow, while things go wrong."""

import os
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from helpers import (
    SMALL,
    contents,
    copy_checkout,
    finish,
    load,
    receipt_gap,
    replace_in,
    run_jobs,
    snakemake,
    start,
    write,
)

pytestmark = pytest.mark.slow

STUDY = (
    "name: s\nseeds: {first: 9001, count: 40}\ntrajectories: [9001]\n"
    "sweep: {jobs: {from: 9, to: 13, step: 1}}"
)
OUT = Path("results/studies/s")
SHARD = ".receipt-gap/shards/*/tally.json"
PLAN = ".receipt-gap/studies/*/plan.pickle"


def wait_for(pattern, process):
    deadline = time.monotonic() + 120
    while not any(Path().glob(pattern)):
        assert process.poll() is None and time.monotonic() < deadline, finish(process)
        time.sleep(0.002)


def paused_at(pattern, process):
    """Stopped, so that a test's next step cannot lose a race with it."""
    wait_for(pattern, process)
    os.killpg(process.pid, signal.SIGSTOP)
    return process


def resumed(process):
    os.killpg(process.pid, signal.SIGCONT)
    return finish(process)


@pytest.mark.parametrize(
    ("how", "when"),
    [
        (signal.SIGKILL, SHARD),
        (signal.SIGINT, SHARD),
        (signal.SIGKILL, ".receipt-gap/logs/*.reduce-0.log"),
        (signal.SIGKILL, f"{OUT}/.receipt-gap-staging/*"),
    ],
)
def test_the_same_command_finishes_an_interrupted_run(cli, how, when):
    if "staging" in when:  # with earlier results, which Snakemake then backs up
        run_jobs(STUDY.replace("to: 13", "to: 9"))
    command = ("--cores", 2, "--configfile", write(STUDY))
    process = paused_at(when, snakemake(*command))
    os.killpg(process.pid, how)
    assert resumed(process).code != 0
    done = finish(snakemake(*command))
    assert done.code == 0, done.err
    assert when == SHARD or "rule simulate" not in done.err or "reduce" in when
    assert cli("verify", OUT).code == 0 and not any(OUT.glob(".*"))


def test_ctrl_c_is_reported_as_an_interruption_and_not_as_a_failure():
    process = paused_at(SHARD, receipt_gap("run", write(STUDY), "--cores", 2))
    os.killpg(process.pid, signal.SIGINT)
    done = resumed(process)
    assert done.code == 130 and "Interrupted" in done.err and "Error in rule" not in done.err


def test_jobs_that_outlive_a_killed_snakemake_do_no_harm(cli):
    process = receipt_gap("run", write(STUDY))
    wait_for(".receipt-gap/logs/*.verify.log", process)
    process.kill()
    process.wait()
    assert finish(receipt_gap("run", "study.yaml")).code == 0
    finish(process)
    assert cli("verify", OUT).code == 0


def test_a_folder_caught_half_replaced_is_not_verified_and_is_mended(cli, monkeypatch):
    rename, edited = Path.replace, SMALL + "defaults: {jobs: 5}\ncompare: []"
    for survivors in range(8):
        out, moved = run_jobs(SMALL).out, []

        def dying(source, target, out=out, moved=moved, survivors=survivors):
            if Path(target).is_relative_to(out) and "staging" not in str(target):
                if len(moved) == survivors:
                    raise KeyboardInterrupt
                moved.append(target)
            return rename(source, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", dying)
            run_jobs(edited)
        assert cli("verify", out).code == 1
        run_jobs(edited)
        assert cli("verify", out).code == 0


def test_a_second_run_is_refused_and_an_edited_study_mislabels_nothing(cli):
    first = paused_at(PLAN, receipt_gap("run", write(STUDY)))
    write(STUDY + "\ndefaults: {ack_loss: 0.9}")
    second, cleaned = finish(receipt_gap("run", "study.yaml")), cli("clean")
    assert resumed(first).code == 0
    assert second.code == 2 and "another run is writing to" in second.err
    assert cleaned.code == 2 and "a run is using the cache" in cleaned.err
    assert load(OUT / "study.json")["points"][0]["world"]["ack_loss"] == 0.4
    assert cli("verify", OUT).code == 0


def test_editing_the_model(tmp_path):
    checkout = copy_checkout(tmp_path / "checkout")
    model = checkout / "model/receipt_gap/model.py"
    before = contents(run_jobs(STUDY).out)

    replace_in(model, "# Luck", "# Chance")
    planned = finish(snakemake("--dry-run", "--configfile", "study.yaml", root=checkout))
    assert "rule simulate" in planned.out + planned.err
    process = snakemake("--cores", 1, "--configfile", "study.yaml", root=checkout)
    paused_at(".receipt-gap/logs/*.log", process)
    replace_in(model, "# Chance", "# Fortune")
    done = resumed(process)
    assert done.code == 1 and done.err.strip().endswith("edited during the run; run it again")
    assert contents(OUT) == before


def test_a_failed_verification_leaves_the_frozen_results_whole(frozen, tmp_path):
    checkout, before = copy_checkout(tmp_path / "checkout"), contents(frozen)
    replace_in(checkout / "config.yaml", "{budget: 24}", "{budget: 26}")
    replace_in(checkout / "scenarios.json", '"effects": 1', '"effects": 2')
    done = finish(snakemake("--cores", 2, root=checkout))
    assert done.code == 1 and "but expect_sha256 is ed93916b" in done.err
    assert "completed-retry against cache: effects is 1, but 2 is declared" in done.err
    assert contents(frozen) == before


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("cat /dev/zero > out/filler 2>/dev/null || true", "No space left on device"),
        ("mount -o remount,ro,bind out", "Read-only file system"),
    ],
)
def test_a_full_or_read_only_disk(fault, cause):
    private = ("unshare", "--map-root-user", "--mount", "sh", "-ec")
    before = contents(run_jobs(SMALL, out="before").out)
    Path("out").mkdir()
    mount = "mount -t tmpfs -o size=2m tmpfs out"
    if sys.platform != "linux" or finish(start(*private, mount)).code:
        pytest.skip("this machine does not let a test mount a small disk of its own")
    write(SMALL + "defaults: {jobs: 5}")
    command = Path(sys.executable).with_name("receipt-gap")
    run = shlex.join([str(command), "run", "study.yaml", "--out", "out"])
    script = f"{mount}; cp -r before/. out; {fault}; {run} || bad=1; cp -r out after; test $bad"
    done = finish(start(*private, script))
    assert done.code == 0 and cause in done.err and "Traceback" not in done.err
    Path("after/filler").unlink(missing_ok=True)
    assert contents("after") == before
