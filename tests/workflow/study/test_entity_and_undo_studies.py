"""Studies with entities or undo, from the study file to the results, the audit and the replay."""

import re

import pandas as pd
import pytest
from test_entity_and_undo_keys import EVERYTHING

from helpers import EXAMPLES, SERVICE, SMALL, run_jobs, study
from receipt_gap_commands.replay.command import create_app
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study.service.analysis import service_ceilings


def example(name, jobs):
    text = (EXAMPLES / name).read_text().replace("jobs: 20000", f"jobs: {jobs}")
    lines = (line for line in text.splitlines(True) if not line.startswith(("name:", "seeds:")))
    return SMALL + "".join(lines) + "trajectories: []\n"


def test_stale_jobs_reach_the_files_the_limits_and_the_audit(cli):
    limit = "require: {status.stale_jobs_per_million: {below: 10000}}\n"
    ran = run_jobs(example("webhooks.yaml", 5000) + limit)
    results, effects, causes = (
        pd.read_csv(ran.out / f"{name}.csv") for name in ("results", "effects", "causes")
    )
    any_order, in_order, *checked = results.stale_jobs_per_million
    assert any_order > 10 * in_order > 0 and checked == [0, 0]
    assert list(effects.stale_jobs_per_million) == list(results.stale_jobs_per_million)
    assert list(results.require) == ["fails", "meets", "meets", "meets"]
    assert causes.per_million.sum() == pytest.approx(any_order + in_order)
    assert "of stale jobs" in ran.said and cli("verify", ran.out).code == 0
    # Sharing an entity is no collapse, so four seeds give a useful interval.
    assert results.stale_jobs_per_job_ci_high[0] < 2 * results.stale_jobs_per_job[0]
    assert results.missed_per_job_ci_high.max() < 0.001


def test_a_tolerated_stale_write_leaves_the_totals_and_stays_in_its_effect():
    ran = run_jobs(example("webhooks.yaml", 5000) + "tolerate: {status: stale}\n")
    assert not pd.read_csv(ran.out / "results.csv").stale_jobs_per_million.any()
    assert pd.read_csv(ran.out / "effects.csv").stale_jobs_per_million.any()


def test_a_study_with_no_overwrite_is_told_nothing_of_stale_jobs(cli):
    ran = run_jobs(SERVICE)
    world = cli("world", "--study", "study.yaml").out
    assert "duplicated_jobs" in world
    for text in (ran.said, world, (ran.out / "report.html").read_text()):
        assert "stale" not in text.replace(str(ran.out.resolve().parent), "")


def test_the_saga_names_the_failed_undo_before_the_commoner_causes():
    ran = run_jobs(example("saga.yaml", 20000))
    assert list(pd.read_csv(ran.out / "results.csv").require) == ["fails", "meets"]
    said = " ".join(ran.said.split())
    assert said.index("an undo failed") < said.index("the sender gave up")


def test_a_study_with_everything_is_audited_and_replayed(cli):
    text = EVERYTHING.replace("1%, after", "30%, after").replace("breaks: 2%", "breaks: 30%")
    ran = run_jobs(text + "trajectories: [9001]\n")
    assert cli("verify", ran.out).code == 0
    assert re.search(r"order +stale", ran.said) and not re.search(r"bank +stale", ran.said)
    replay = create_app(ran.plan.study).test_client()
    drawn = "".join(replay.get(f"/?job={job}").text for job in range(20))
    assert all(words in drawn for words in ("is undone", "second, independent", "breaks"))


def test_a_sender_that_makes_one_attempt_can_duplicate_by_a_second_call():
    text = SMALL + "tick: 1ms\ndefaults: {jobs: 1000, rate: 5/s, delay: 0}\npolicies:\n"
    text += "  - {name: a, attempts: 1, delivers_twice: {chance: 0.00001%, after: 1s}}\n"
    [case] = study(text).cases
    assert service_ceilings(case.setting.world, case.policy).duplicates_by_effect == {"effect": 1}


@pytest.mark.parametrize(
    ("world", "policy", "words"),
    [
        ("request_loss: 1%, entities: 2, delay: 0", "ordered: yes", "a has no timeout"),
        (
            "receiver: {steps: [{call: bank, via: {attempts: 1, timeout: 1s}, "
            "undo: {attempts: 1}}]}, services: {bank: {ack_loss: 1%}}",
            "timeout: 1s",
            "receiver's undo at bank has no timeout",
        ),
    ],
)
def test_a_wait_that_would_hold_others_up_for_ever_is_refused(world, policy, words):
    text = SMALL + f"tick: 1ms\ndefaults: {{jobs: 9, rate: 5/s, {world}}}\n"
    with pytest.raises(InputError, match=words):
        study(text + f"policies: [{{name: a, attempts: 1, {policy}}}]\n")
