"""The command itself: its refusals, its results folder, and the study that it saves."""

import json
from functools import partial
from pathlib import Path

import pytest
from fixing import STUDIES, case_file_of, small

from helpers import EXAMPLES, SERVICE, SMALL, finish, receipt_gap, study, write
from receipt_gap_commands.fix.answer import FIRST_FRESH_SEED
from receipt_gap_commands.fix.case_file import CaseFile, study_text
from receipt_gap_commands.fix.trials import FIRST_SEARCH_SEED, Trials
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.study_file import load_file, read_study

WITH_FILES = """
name: files
tick: 1ms
seeds: 1
defaults:
  jobs: 2000
  rate: 10/s
  receiver:
    steps: [{work: data/work.csv}, {effect: "no"}, {work: {csv: data/work.csv, max: 1s}}]
    unavailable: 10%
policies: [{preset: envoy, config: data/envoy.yaml}]
require: {missed_per_million: {below: 5000}}
"""
ROUTE = """
virtual_hosts:
  - domains: ["*"]
    routes:
      - match: {prefix: /}
        route: {cluster: api, timeout: 5s, retry_policy: {retry_on: 5xx, num_retries: 1}}
"""


def study_with_files():
    Path("project/data").mkdir(parents=True)
    write("latency_ms\n" + "10\n20\n" * 5000, "project/data/work.csv")
    write(ROUTE, "project/data/envoy.yaml")
    return write(WITH_FILES, "project/study.yaml")


def written_out(case_file, path):
    path.parent.mkdir(exist_ok=True)
    path.write_text(study_text(case_file.plain("copy", range(1, 2), path.parent), path, ["a: b"]))
    [case] = read_study(path).cases
    return case.setting.world, case.policy


@pytest.mark.parametrize("name", ["orders", "mitigations", "long-job", "saga", "pick-a-setting"])
def test_a_case_is_the_same_once_it_is_cut_out_of_its_study(name):
    file = load_file(EXAMPLES / f"{name}.yaml")
    case = list(read_study(file).cases)[-1]
    assert written_out(CaseFile.of(file, case), Path("one.yaml")) == (
        case.setting.world,
        case.policy,
    )


@pytest.mark.parametrize("target", ["elsewhere/one.yaml", "one.json"])
def test_a_saved_study_finds_its_files_from_where_it_is(target):
    path = study_with_files()
    [case] = read_study(path).cases
    assert written_out(case_file_of(path), Path(target)) == (case.setting.world, case.policy)
    assert "project/data/work.csv" in Path(target).read_text()
    assert str(Path.cwd()) not in Path(target).read_text()


def test_a_setting_can_change_a_layer_and_a_whole_step():
    settings = "settings: {a: , b: {gateway.timeout: 2s, queue.backoff.base: 1s}}"
    a, b = (case.policy.layers for case in study(SERVICE + settings).cases)
    assert (a[1].timeout, b[1].timeout, a[0].backoff.base, b[0].backoff.base) == (
        400,
        2000,
        0,
        1000,
    )
    with pytest.raises(InputError, match=r"did you mean 'gateway\.timeout'"):
        study(SERVICE + "settings: {b: {gatway.timeout: 2s}}")
    steps = "receiver: {steps: [{effect: a}, {work: 1ms}]}"
    path = small(steps, "attempts: 1", "settings: {b: {receiver.steps.2: {effect: b}}}")
    assert read_study(path).settings[0].effects == ("a", "b")


@pytest.mark.parametrize(
    ("figure", "is_shortened"),
    [
        ("missed_per_million", True),
        ("order.missed_per_million", True),
        ("latency_p99_seconds", True),
        ("missed", False),
        ("latency_max_seconds", False),
        ("attempts_per_job_ci_high", False),
    ],
)
def test_a_search_keeps_runs_whole_if_a_limit_depends_on_their_length(figure, is_shortened):
    path = small("receiver: {effect: order}", "attempts: 1", f"require: {{{figure}: {{below: 5}}}}")
    path.write_text(path.read_text().replace("jobs: 2000", "jobs: 100000"))
    [smallest, *_] = Trials(case_file_of(path), budget=10**6).samples
    assert (smallest.jobs_per_run < 100_000) == is_shortened


def test_bad_requests_are_refused_before_any_search(cli):
    taken = write("mine", "taken.yaml")
    one = STUDIES / "third-party.yaml"
    for words, cause in (
        ([EXAMPLES / "orders.yaml"], "--setting: choose one of 2"),
        ([EXAMPLES / "retry-storm.yaml", "--setting", "plain"], "--policy: choose one of 3"),
        ([one, "--policy", "nope"], "unknown policy"),
        ([write(SMALL)], "add a `tick`"),
        ([one, "--budget", "0"], "--budget"),
        ([one, "--write", taken], "exists already"),
    ):
        done = cli("fix", *words)
        assert done.code == 2 and cause in done.err, done
    assert taken.read_text() == "mine" and not Path("results").exists()


@pytest.mark.slow
def test_a_fix_is_confirmed_saved_and_audited_whatever_the_cores():
    path = study_with_files()
    # With no `max`, the file could not show that the limit is met.
    path.write_text(WITH_FILES.replace("{work: data/work.csv}, ", ""))
    fix_it = partial(receipt_gap, "fix", path, "--json", "--budget", "10")
    done = finish(fix_it("--write", "new/fixed.yaml", "--cores", "1"))
    assert done.code == 0, done.err
    answer = json.loads(done.out)
    fix, seeds = answer["fixes"][0], answer["seeds"]
    assert "envoy.attempts" in fix["changes"] and "deployed config" in fix["notes"][0]
    assert FIRST_FRESH_SEED == seeds["first"] < FIRST_SEARCH_SEED - seeds["count"]

    results = Path(answer["results"])
    rows = (results / "results.csv").read_text()
    assert (results / "report.html").exists() and "recommended" in rows
    verdicts = json.loads((results / "verification.json").read_text())["requirements"]
    assert (answer["verdict"], fix["verdict"]) == ("fails", "meets")
    assert (verdicts["fails"], verdicts["meets"]) == (1, len(answer["fixes"]))
    assert finish(receipt_gap("verify", results)).code == 0

    saved, confirmed = (
        read_study(Path("new/fixed.yaml")),
        read_study(results / layout.STUDY_FILES[0]),
    )
    [recommended] = confirmed.select("recommended")
    assert (saved.settings[0].world, saved.settings[0].policies, saved.seeds) == (
        recommended.world,
        recommended.policies,
        confirmed.seeds,
    )
    again = finish(fix_it("--cores", "2"))
    assert json.loads(again.out) == answer
