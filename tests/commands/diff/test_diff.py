import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from helpers import ROOT, study, write
from receipt_gap_commands.diff import studies
from receipt_gap_commands.diff.studies import Outcome, compare_studies
from receipt_gap_workflow.study.stored import read_stored, to_json

BASE = """
name: shop
tick: 1ms
seeds: {first: 1001, count: 4}
defaults:
  jobs: 2000
  rate: 100/s
  ack_loss: 1%
  receiver:
    steps: [{work: {mean: 20ms}}, {effect: order}, {effect: email}]
settings:
  today: {}
policies:
  - {name: client, attempts: 3, timeout: 1s}
"""
LIMITED = BASE + "require: {latency_p50_seconds: {below: 50ms}}\n"
SWEEP = """
name: sweep
seeds: {first: 1001, count: 64}
defaults: {ack_loss: 40%}
sweep: {retention: {from: 1, to: 25, step: 1}, timeout: [4, 8]}
policies: [keyed]
"""
STORED = sorted((ROOT / "tests/stored").glob("format-*/results"))


def edited(text, *changes):
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.fixture
def diff(cli):
    def run(base, head, *options):
        return cli("diff", write(base, "base.yaml"), write(head, "head.yaml"), *options)

    return run


def test_a_worse_harm_fails_and_its_reverse_passes(diff):
    head = edited(BASE, "ack_loss: 1%", "ack_loss: 5%")
    worse, better = diff(BASE, head), diff(head, BASE)
    assert (worse.code, better.code) == (1, 0)
    assert "  ack_loss: 1% -> 5%\n" in worse.out
    assert re.search(r"duplicated jobs \(email\) +[\d,]+ -> [\d,]+ per million, worse", worse.out)
    assert "per million, better" in better.out


@pytest.mark.parametrize("workers", ["unlimited", "40"])
def test_worse_latency_is_shown_and_fails_only_through_a_limit(diff, workers):
    base, limited = (
        edited(text, "    steps:", f"    workers: {workers}\n    steps:", "2000", "500")
        for text in (BASE, LIMITED)
    )
    slower = diff(base, edited(base, "mean: 20ms", "mean: 90ms"))
    assert slower.code == 0 and "Latency or load is worse in 1." in slower.out
    broken = diff(limited, edited(limited, "mean: 20ms", "mean: 90ms"))
    assert broken.code == 1 and "no longer met: p50 latency below 50ms" in broken.out


@pytest.mark.parametrize(
    ("changes", "code", "words"),
    [
        (("shop", "other  # a comment"), 0, "nothing has changed"),
        (("today", "now", "client", "sdk"), 0, "Renamed: (today, client) -> (now, sdk)"),
        (("today: {}", "today: {}\n  later: {ack_loss: 9%}"), 0, "Cases added, and not run"),
        (("below: 50ms", "below: 40ms"), 0, "require.latency_p50_seconds.below: 0.05 -> 0.04"),
        (("count: 4", "count: 6", "jobs: 2000", "jobs: 900"), 0, "unpaired seeds"),
        (("jobs: 2000", "jobs: 200"), 3, "Under half as many jobs are run"),
        (("below: 50ms", "below: 5ms"), 1, "no longer met, now that it is tighter"),
        (("below: 50ms", "below: 5s", "mean: 20ms", "mean: 90ms"), 1, "no longer met: p50"),
        (("today", "now", "ack_loss: 1%", "ack_loss: 5%"), 1, "Taken to be renamed"),
        (("today", "now", "timeout: 1s", "timeout: 2s"), 3, "Taken to be renamed"),
        (("below: 50ms", "below: 5s"), 3, "Limits dropped or loosened: p50 latency below 50ms"),
        (("require:", "#"), 3, "Limits dropped or loosened"),
        (("50ms}", "50ms}, duplicates: {below: 1}"), 3, "new, not met: mean duplicates"),
        ((", {effect: email}", ""), 3, "Effects dropped: email"),
        (("{effect: email}", "{effect: email}, {effect: audit}"), 0, "receiver.steps.audit: none"),
        (("today: {}", "a: {jobs: 9}\n  b: {jobs: 8}"), 3, "no case in common"),
    ],
)
def test_the_outcome_of_an_edit(diff, changes, code, words):
    done = diff(LIMITED, edited(LIMITED, *changes))
    assert done.code == code and words in done.out, done.out


def calling_a_bank(steps):
    bank = "\n  services: {bank: {processing: 5ms, effect: charge, unavailable: 5%}}"
    old_steps = "[{work: {mean: 20ms}}, {effect: order}, {effect: email}]"
    return edited(BASE, old_steps, steps + bank, "attempts: 3", "attempts: 1")


def test_a_failure_that_is_now_swallowed_fails_though_no_more_jobs_are_missed(diff):
    base, head = map(calling_a_bank, ("[{call: bank}]", "[{call: bank, on_failure: continue}]"))
    worse, better = diff(base, head), diff(head, base)
    assert (worse.code, better.code) == (1, 0)
    assert "now possible: lost jobs (charge); was impossible" in worse.out
    assert re.search(r"lost jobs +0 -> [45]\d,\d+ per million, worse", worse.out)
    assert re.search(r"missed jobs +[\d,]+ per million, unchanged", worse.out)


def test_an_undo_that_is_dropped_fails_though_no_more_jobs_are_missed(diff):
    base = calling_a_bank(
        "[{call: bank, undo: {attempts: 5}}, {work: 1ms, error: 9%}, {effect: a}]"
    )
    done = diff(base, edited(base, ", undo: {attempts: 5}", ""))
    assert done.code == 1 and re.search(r"partial jobs +0 -> [\d,]+ per million, worse", done.out)


def test_a_harm_that_has_become_possible_fails_though_no_run_shows_it(diff):
    base = edited(BASE, "  ack_loss: 1%\n", "", "attempts: 3", "attempts: 1", "{mean: 20ms}", "2ms")
    head = edited(base, "attempts: 1", "attempts: 2")
    worse, better = diff(base, head), diff(head, base)
    assert (worse.code, better.code) == (1, 0)
    assert "now possible through unstated faults: duplicated jobs (order); was imp" in worse.out
    assert "now impossible: duplicated jobs (order)" in better.out
    assert "per million" not in worse.out


def test_a_harm_is_excused_only_if_both_sides_tolerate_it(diff):
    tolerant = BASE + "tolerate: {order: [duplicate], email: [duplicate]}\n"
    lossier = edited(tolerant, "ack_loss: 1%", "ack_loss: 3%")
    excused, starts = diff(tolerant, lossier), diff(BASE, tolerant)
    assert excused.code == 0 and "per million, worse (tolerated)" in excused.out
    assert starts.code == 3 and "tolerate.email: none -> [duplicate]" in starts.out
    assert "better" not in starts.out
    assert (diff(BASE, lossier).code, diff(tolerant, BASE).code) == (1, 3)


def test_a_write_that_no_longer_checks_its_version_is_worse(diff):
    base = edited(BASE, "{effect: order}", "{effect: order, overwrites: if-newer}")
    base = edited(base, "jobs: 2000", "jobs: 300\n  entities: 5")
    done = diff(base, edited(base, "if-newer", "yes"))
    assert done.code == 1 and "now possible: stale jobs (order); was impossible" in done.out
    assert re.search(r"stale jobs \(order\) +0 -> [\d,]+ per million, worse", done.out)


def test_a_dropped_case_needs_review(diff):
    done = diff(edited(BASE, "today: {}", "today: {}\n  outage: {ack_loss: 9%}"), BASE)
    assert done.code == 3 and "Cases dropped: (outage, client)." in done.out


def test_a_head_cannot_hide_a_worse_harm_behind_one_seed(diff):
    base = edited(BASE, "jobs: 2000", "jobs: 100", "count: 4", "count: 200")
    assert diff(base, edited(base, "count: 200", "count: 1", "loss: 1%", "loss: 2%")).code == 1


@pytest.mark.slow
def test_a_sweep_fits_on_a_screen_and_json_has_every_case(diff):
    head = edited(SWEEP, "40%", "60%")
    done = diff(SWEEP, head)
    lines = done.out.splitlines()
    assert done.code == 1 and len(lines) <= 40 and max(map(len, lines)) <= 100
    assert re.fullmatch(r"\.\.\. and \d+ more cases, which --json lists\.", lines[-1])
    document = json.loads(diff(SWEEP, head, "--json").out)
    assert (document["outcome"], len(document["cases"])) == ("worse", 50)
    assert document["cases"][0]["inputs"] == [{"path": "ack_loss", "old": "40%", "new": "60%"}]


def test_a_worse_figure_is_not_cut_off_by_many_unchanged_ones(diff):
    effects = ", ".join(f"{{effect: e{number}}}" for number in range(40))
    base = edited(BASE, "{effect: order}", effects, "2000", "300")
    head = edited(base, "{effect: email}", "{work: 0ms, error: 60%}, {effect: email}")
    out = diff(base, edited(head, "attempts: 3", "attempts: 3, retry_on: [timeout]")).out
    assert len(out.splitlines()) <= 40 and "more figures" in out
    assert re.search(r"missed jobs \(email\) +0 -> [\d,]+ per million, worse", out)


def test_names_stay_text_in_markdown(diff):
    base = edited(BASE, "today: {}", "'@team `a`': {}", "effect: email", "effect: e_m")
    base = edited(base, "policies:", "policies:\n  - {name: '@all *x* | #1', attempts: 1}")
    head = edited(base, "loss: 1%", "loss: 5%", "  - {name: '@all *x* | #1', attempts: 1}\n", "")
    out = diff(base, head, "--markdown").out
    assert "### `` @team `a`, client ``: worse" in out
    assert r"(@&#8288;team \`a\`, @&#8288;all \*x\* \| \#&#8288;1)" in out
    assert re.search(r"\| duplicated jobs \(e\\_m\) \| \*\*.* per million, worse\*\* \|", out)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.parent.name)
def test_an_older_folder_is_compared_on_its_own_numbers(cli, folder):
    stored = read_stored(folder / "study.json")
    Path("head").mkdir()
    write(json.dumps(to_json(replace(stored, seeds=range(1001, 1003)))), "head/study.json")
    cases = json.loads(cli("diff", folder, "head", "--json").out)["cases"]
    rows = csv.DictReader((folder / "results.csv").read_text(encoding="utf-8-sig").splitlines())
    for case, row, as_stored in zip(cases, rows, stored.cases, strict=True):
        figures = {each["measure"]: each["before"] for each in case["figures"] if not each["of"]}
        for measure, unit in (("duplicates", 1e6), ("missed", 1e6), ("attempts", 1)):
            per_run = figures[measure] / unit * as_stored.setting.world.jobs
            assert per_run == pytest.approx(float(row[f"{measure}_mean"]))


def test_a_folder_is_compared_with_a_study_file(cli):
    folder = ROOT / "tests/stored/format-3"
    done = cli("diff", folder / "results", folder / "study.yaml")
    assert done.code == 0 and "rules: service-2 -> service-3" in done.out


@pytest.mark.parametrize(
    ("path", "words"), [(".", "has no run's study.json"), ("no", "no: cannot")]
)
def test_bad_input_is_refused(cli, path, words):
    done = cli("diff", path, write(BASE))
    assert done.code == 2 and words in done.err


# Each kind of study, a harmless edit, and a real regression.
INDEPENDENT = edited(BASE, "jobs: 2000", "jobs: 5000") + "require: {duplicates: {below: 125}}\n"
STORMY = """
name: stormy
tick: 1ms
seeds: {first: 1001, count: 4}
defaults:
  jobs: 1500
  rate: 84/s
  receiver: {processing: {mean: 10ms}, workers: 1}
policies:
  - {name: client, attempts: 3, timeout: 450ms}
"""
KINDS = {
    "independent": (INDEPENDENT, ("loss: 1%", "loss: 0.99%"), ("loss: 1%", "loss: 1.5%")),
    "stormy": (STORMY, ("timeout: 450ms", "timeout: 451ms"), ("450ms", "200ms")),
    "sweep": (edited(SWEEP, "to: 25", "to: 10"), ("40%", "39.9%"), ("40%", "42%")),
}


def failures(base_text, head_text, trials, on_same_seeds):
    """Count the comparisons that exit with 1, each on seeds that no other one uses."""
    base, head, count = study(base_text), study(head_text), 0
    for trial in range(trials):
        first = 10_000 + 2000 * trial
        seeds = [range(start, start + len(base.seeds)) for start in (first, first + 500)]
        pair = replace(base, seeds=seeds[0]), replace(head, seeds=seeds[not on_same_seeds])
        count += compare_studies(*pair).outcome is Outcome.WORSE
    return count


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_noise_never_fails_and_a_regression_does(kind):
    text, harmless, regression = KINDS[kind]
    assert failures(text, text, 40, on_same_seeds=False) == 0
    assert failures(text, edited(text, *harmless), 10, on_same_seeds=True) == 0
    assert failures(text, edited(text, *regression), 10, on_same_seeds=True) == 10


@pytest.mark.slow
def test_the_answer_does_not_depend_on_the_cores(diff, monkeypatch):
    monkeypatch.setattr(studies, "_CASES_PER_ROUND", 20)
    outputs = []
    for cores in ({0}, {0, 1}):
        monkeypatch.setattr(studies.os, "sched_getaffinity", lambda _, cores=cores: cores)
        outputs.append(diff(SWEEP, edited(SWEEP, "40%", "42%"), "--json").out)
    assert outputs[0] == outputs[1] != ""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_documented_job_compares_a_branch_with_main(tmp_path):
    page = (ROOT / "docs/diff.md").read_text()
    script = re.search(r"(?s)run: \|\n(.*?)```", page)[1]
    base = edited(BASE, "{mean: 20ms}", "{file: work.csv}")

    def shell(commands, folder):
        path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
        variables = {"PATH": path, "HOME": str(tmp_path), "RUNNER_TEMP": str(tmp_path)}
        variables |= {"GITHUB_BASE_REF": "main", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
        return subprocess.run(["bash", "-ec", commands], cwd=folder, env=variables).returncode

    Path("origin").mkdir()
    write(base, "origin/study.yaml")
    write("latency_ms\n" + "20\n30\n" * 200, "origin/work.csv")
    commit = "git add -A; git -c user.name=a -c user.email=a@example.com commit -qm step"
    shell(f"git init -qb main; {commit}; git switch -qc slower", "origin")
    write("latency_ms\n" + "20\n1500\n" * 200, "origin/work.csv")
    shell(f"{commit}; git clone -q --depth 1 file://$PWD ../checkout", "origin")
    assert shell(script, "checkout") == 1
    assert "receiver.steps.1.work: measured" in Path("summary").read_text()
