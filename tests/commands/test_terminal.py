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

from helpers import ROOT, SERVICE, SMALL, finish, run_jobs, start, write
from receipt_gap_workflow import load_results, progress

STUDY_EXAMPLES = [
    path for path in sorted((ROOT / "examples").glob("*.yaml")) if "seeds:" in path.read_text()
]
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


def test_the_verdict_comes_first_and_once_with_no_digest():
    said = run_jobs(SERVICE + "require: {unconfirmed_per_job: {below: 50%}}").said
    assert said.startswith("small: MEETS (1 of 1 limit), in 80 jobs.") and said.count("MEETS") == 1
    assert not any(word in said for word in ("digest", "interpreted", "Find a fix"))


def assert_fits_one_screen(said):
    lines = said.splitlines()
    assert len(lines) <= 34, said  # which leaves room for the study's size and its progress
    assert all(len(line) <= 100 or "receipt-gap " in line for line in lines), said


@pytest.mark.slow
@pytest.mark.parametrize("path", STUDY_EXAMPLES, ids=lambda path: path.stem)
def test_every_example_fits_one_screen(path):
    few_seeds = re.sub(r"(?m)^seeds: .*", "seeds: {first: 9001, count: 2}", path.read_text())
    assert_fits_one_screen(run_jobs(few_seeds).said)


@pytest.mark.slow
def test_a_sweep_with_long_names_and_many_effects_fits_and_leads_with_each_policys_edge():
    steps = ", ".join(f"{{effect: {'long-' * 5}{n}, error: 2%}}" for n in range(8))
    policies = [f"{{name: {'policy-' * 4}{n}, attempts: {n}, timeout: 1s}}" for n in (1, 2, 3)]
    said = run_jobs(
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 20, rate: 1/s, receiver: {{steps: [{steps}]}}}}\n"
        f"policies: [{', '.join(policies)}]\n"
        "sweep: {ack_loss: [0%, 50%, 99%], request_loss: [0%, 1%], delay: [1ms, 2ms]}\n"
        "require: {confirmed_per_job: {above: 30%}, latency_p99: {below: 1min}}"
    ).said
    assert_fits_one_screen(said)
    edges = [line for line in said.splitlines() if line.startswith("  policy-")]
    assert [line.split(",")[0][-1] for line in edges[:3]] == ["2", "3", "2"]  # 1 always fails
    assert said.index("by ack_loss") < said.index("per million")


def test_a_harm_that_was_not_seen_is_said_to_be_impossible_or_to_need_an_unstated_fault():
    def lines(key):
        said = run_jobs(
            f"{SMALL}tick: 1ms\n"
            "defaults: {jobs: 9, rate: 1/s, delay: 1ms, receiver: {design: unique-row}}\n"
            f"policies: [{{name: p, attempts: 3, timeout: 1s, key: {key}}}]"
        ).said
        return {line.split()[0]: line for line in said.splitlines() if line.startswith("  ")}

    assert lines("per-operation")["duplicate"].endswith(" no")
    without_key = lines("none")
    assert without_key["duplicate"].endswith("by an unstated fault")
    assert "gives no chance to: ack_loss" in without_key["The"]


def test_a_retry_that_confirms_refunded_orders_is_the_worst_case_and_is_said_to_lose_them():
    steps = (
        "[{call: bank, via: {attempts: 1, key: forwarded}, undo: {attempts: 1}}, "
        "{work: 1ms, error: 20%}, {effect: order}]"
    )
    policies = ", ".join(
        f"{{name: p{n}, attempts: {n}, timeout: 1s, key: per-operation}}" for n in (1, 2)
    )
    ran = run_jobs(
        f"{SMALL}tick: 1ms\npolicies: [{policies}]\n"
        f"defaults: {{jobs: 100, rate: 1/s, receiver: {{steps: {steps}}}, "
        "services: {bank: {processing: 5ms, effect: charge, design: unique-row}}}"
    )
    lost = ran.summary(policy=1)["lost_per_job"]["mean"]
    assert ran.said_in_full.count("are lost") == 1 and "study.yaml --policy p2" in ran.said
    assert lost and f"{lost * 1e6:,.0f} jobs per million are lost" in ran.said_in_full


def test_the_fix_command_names_the_failing_case_and_follows_a_study_that_has_moved():
    text = (
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 200, rate: 9/s, delay: 1ms, ack_loss: 30%}}\n"
        "policies: [{name: once, attempts: 1, timeout: 1s}, {name: p, attempts: 3, timeout: 1s}]\n"
        "require: {duplicated_jobs_per_job: {below: 5%}}"
    )
    assert "Find a fix: receipt-gap fix study.yaml --policy p\n" in run_jobs(text).said
    assert "receipt-gap fix 'new name.yaml' --policy p" in run_jobs(text, name="new name.yaml").said


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_verbose_gets_the_digest():
    shown = on_a_terminal("run", write(SERVICE))
    assert "Running" in shown and "\u2501" in shown and "steps done" not in shown
    assert "The digest of the 4 outcomes" in on_a_terminal("run", "study.yaml", "--verbose")
    shown = on_a_terminal("world", "--seed", "9001")
    assert shown.rindex("Working") < shown.index("seed 9001")


def test_a_log_gets_a_line_ever_less_often(monkeypatch):
    log, now = io.StringIO(), 0
    monkeypatch.setattr(progress, "monotonic", lambda: now)
    with progress.shown("Running", log):
        for now in range(1, 60):
            progress.report(now, 60, f"second {now}")
    assert log.getvalue() == "second 6\nsecond 17\nsecond 38\n"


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


def test_a_recovery_is_not_the_whole_answer_of_a_run_that_did_harm():
    world = "{jobs: 300, rate: 10/s, delay: 1ms, ack_outage: {from: 1s, to: 3s}}"
    policy = "{name: p, attempts: 5, timeout: 1s}"
    said = run_jobs(f"{SMALL}tick: 1ms\ndefaults: {world}\npolicies: [{policy}]").said
    answer = " ".join(said.partition("\n\n")[0].split())
    assert "Every world recovered" in answer and "duplicated jobs per million" in answer


def test_the_series_whose_verdict_changes_are_shown_before_those_that_always_fail():
    said = run_jobs(
        "name: small\nseeds: {first: 9001, count: 40}\ntrajectories: []\npolicies: [retry, keyed]\n"
        "sweep: {retention: [1, 2, 3, 4, 0], ack_loss: [40%, 41%, 42%, 43%]}\n"
        "require: {duplicates: {below: 1}}"
    ).said
    series = [line for line in said.splitlines() if ", by retention: " in line]
    assert all("keyed" in line and "meets from forever" in line for line in series[:4]), said
    assert "  ... and 2 more, in the report." in said
    # The table has the worst case although its retention makes no difference, and no figure twice.
    worst = re.search(r"(?m)^(.*): FAILS \(the worst", said)[1]
    heading = said[said.index("\ncase ") : said.index("\n---")]
    assert f"\n{worst} " in said and heading.count("duplicates") == 1


def test_cases_that_only_need_more_seeds_are_named_in_one_sentence():
    run = run_jobs(
        "name: small\nseeds: {first: 9001, count: 4}\ntrajectories: []\npolicies: [retry]\n"
        "sweep: {ack_loss: [35%, 40%, 45%]}\nrequire: {duplicates: {below: 13}}"
    )
    needed = load_results(run.out).summary.seeds_to_decide.dropna()
    [sentence] = re.findall(r"Undecided, .* more: about (\S+) to (\S+) seeds would", run.said)
    for shown, exact in zip(sentence, (needed.min(), needed.max()), strict=True):
        assert exact <= int(shown.replace(",", "")) < 1.1 * exact
    assert run.said.count("Undecided, ") == 1


def test_a_limit_has_the_name_and_the_unit_of_its_figure():
    said = run_jobs(
        f"{SMALL}tick: 1ms\ndefaults: {{jobs: 20, rate: 1/s, delay: 1ms, request_loss: 50%}}\n"
        "policies: [once]\n"
        "require: {confirmed_per_job: {above: 95%}, attempts_per_job: {below: 2}, "
        "latency_p99: {below: 1s}}"
    ).said
    assert re.search(r"Limit: confirmed above 95%: FAILS \([\d.]+%\)", said)
    assert "Limit: sends per job below 2" in said
    # These jobs are missed. An unconfirmed job is one that was delivered.
    assert "FAILS (over 1% not confirmed)" in said


@pytest.mark.parametrize("design", ["", ", design: unique-row"])
def test_a_key_that_no_service_looks_at_is_pointed_out(design):
    run = run_jobs(
        f"{SMALL}tick: 1ms\npolicies: [{{name: p, attempts: 2, timeout: 1s, key: per-operation}}]\n"
        f"defaults: {{jobs: 5, rate: 1/s, receiver: {{steps: [{{effect: row}}]{design}}}}}"
    )
    for text in (run.said, (run.out / "report.html").read_text()):
        assert ("A key stops no repeat" in text) == (not design)
