"""`evaluate` gives in this process the summary that a full run writes."""

import doctest
import shutil
from pathlib import Path

import pytest

from helpers import EXAMPLES, SERVICE, SMALL, load, run_jobs, study, write
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.results.batches import parsed_batch
from receipt_gap_workflow.stats import evaluation
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.stats.summary import SettingSummary

PUBLISHED = SMALL + "sweep: {retention: [2, 8]}\nrequire: {duplicates: {below: 9}}"
SHARED_WORKERS = SMALL + (
    "tick: 1ms\ndefaults: {jobs: 60, rate: 5/s, ack_loss: 5%,\n"
    "  receiver: {workers: 9, processing: {csv: log.csv, max: 4s}, pause: {from: 2s, to: 3s}}}\n"
    "policies: [once, {name: three, attempts: 3}]\nsweep: {timeout: [300ms, 2s]}\n"
    "require: {duplicated_jobs_per_job: {below: 9%}, latency_p90: {below: 5s},\n"
    "  recovery: {below: 9s}, missed_max: {below: 3}}"
)


@pytest.fixture(autouse=True)
def log(in_an_empty_folder):
    """One request in ten was cut off, so a setting that reads this has a best case."""
    answered = "".join(f"{50 + n % 300}\n" for n in range(900))
    write(f"latency_ms\n{answered}" + "1500\n" * 100, "log.csv")


@pytest.mark.parametrize("text", [PUBLISHED, SERVICE, SHARED_WORKERS])
def test_each_case_evaluates_to_its_entry_in_results_json(text):
    ran = run_jobs(text + "\ntrajectories: none")
    asked, batches = ran.plan.study, load(ran.out / "results.json")["batches"]
    for setting, batch in zip(asked.settings, batches, strict=True):
        cases = tuple(evaluate(case, asked.seeds, asked) for case in setting.cases)
        evaluated = parsed_batch(asked, setting, SettingSummary(cases, (), (), ""))
        assert evaluated["summary"] == batch["summary"]
        assert all(bool(case.best_case) == (text == SHARED_WORKERS) for case in cases)


@pytest.mark.parametrize("text", [PUBLISHED, SERVICE, SERVICE.replace("tick: 1ms", "tick: 40ms")])
def test_without_its_study_a_case_has_the_same_figures_and_no_verdict(text):
    asked = study(text)
    for case in asked.cases:
        judged = evaluate(case, asked.seeds, asked)
        assert evaluate(case, asked.seeds) == judged._replace(require=None)


def test_it_uses_the_seeds_that_it_is_given_and_writes_nothing():
    [case] = study(SERVICE).cases
    before = set(Path().rglob("*"))
    first, second = evaluate(case, range(9001, 9003)), evaluate(case, range(9003, 9005))
    assert first != second and second.worst.seed in (9003, 9004)
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("seeds", [range(0), range(-1, 3), range(1, 9, 2), range(2**64, 2**64 + 1)])
def test_seeds_that_cannot_be_run_are_refused(seeds):
    [case] = study(SERVICE).cases
    with pytest.raises(InputError, match="seeds must be consecutive numbers from 0 to"):
        evaluate(case, seeds)


def test_the_example_in_its_docstring_runs():
    Path("examples").mkdir()
    shutil.copy(EXAMPLES / "outbox.yaml", "examples")
    failed, attempted = doctest.testmod(evaluation)
    assert attempted and not failed
