"""`tolerate` keeps a harm in an effect's own figures, and takes it out of everything else."""

import csv
from pathlib import Path

import pytest

from helpers import replace_in, run_jobs, study, write
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.stats.evaluation import evaluate
from receipt_gap_workflow.study.stored import parameter_hashes

# The charge is safe. The email is sent again if its answer is lost, and dropped if it is refused.
SHOP = """
name: shop
tick: 1ms
seeds: 2
trajectories: none
defaults:
  jobs: 200
  rate: 10/s
  receiver:
    design: unique-row
    steps:
      - effect: charge
      - {call: mailer, via: {attempts: 2, timeout: 1s}, on_failure: continue}
  services: {mailer: {processing: 5ms, effect: email, ack_loss: 20%, unavailable: 30%}}
policies: [{name: c, attempts: 3, timeout: 10s, key: per-operation}]
"""
BOTH = "tolerate: {email: [duplicate, missed]}\n"


def summary(text):
    read = study(text)
    return evaluate(next(read.cases), read.seeds)


def totals(case):
    return {name: measure.mean for name, measure in case.measures.items()}


def test_each_tolerated_harm_leaves_the_totals_and_the_causes_but_not_its_effect():
    plain = summary(SHOP)
    assert min(totals(plain)[name] for name in ("duplicates", "missed", "partial", "lost")) > 0
    gone = {
        "duplicate": {"duplicates": 0, "duplicated_jobs": 0},
        "missed": {"missed": 0, "partial": 0, "lost": 0, "delivered": 200},
    }
    for harm, changes in gone.items():
        tolerant = summary(f"{SHOP}tolerate: {{email: {harm}}}")
        assert totals(tolerant) == totals(plain) | changes
        assert tolerant.jobs.effects == plain.jobs.effects
        assert {cause.harm for cause in tolerant.jobs.causes} == gone.keys() - {harm}


def test_a_harm_to_another_effect_still_counts():
    lossy = SHOP.replace("  jobs: 200", "  jobs: 200\n  request_loss: 60%")
    case = summary(lossy + BOTH)
    missed_charges = case.jobs.effects["charge"]["missed"].mean * 200 / 10**6
    assert totals(case)["missed"] == pytest.approx(missed_charges) and missed_charges > 0


def test_a_job_that_did_nothing_is_not_unconfirmed_because_that_is_tolerated():
    text = """
name: s
tick: 1ms
seeds: 1
defaults: {jobs: 50, rate: 1/s, receiver: {effect: read, unavailable: 100%}}
policies: [{name: c, attempts: 1}]
tolerate: {read: [missed]}
"""
    case = summary(text)
    assert (totals(case)["missed"], totals(case)["unconfirmed"], case.worst) == (0, 0, None)


def test_a_run_meets_its_limits_and_its_folder_is_audited_with_what_it_tolerates(cli):
    run_jobs(SHOP + BOTH + "require: {duplicated_jobs_per_job: {below: 5%}}", "out")
    [result] = csv.DictReader(Path("out/results.csv").read_text("utf-8-sig").splitlines())
    _, email = csv.DictReader(Path("out/effects.csv").read_text("utf-8-sig").splitlines())
    assert result["require"] == "meets" and float(email["duplicated_jobs_per_million"]) > 50_000
    assert cli("verify", "out").code == 0
    replace_in("out/study.json", '"email", "duplicate"', '"charge", "duplicate"')
    assert cli("verify", "out").code == 1


def test_the_terminal_shows_no_rate_and_no_cause_for_what_is_tolerated():
    text = """
name: s
tick: 1ms
seeds: 1
defaults: {jobs: 20, rate: 1/s, ack_loss: 30%, receiver: {effect: read}}
policies: [{name: c, attempts: 9, timeout: 1s}]
tolerate: {read: [duplicate]}
"""
    said = run_jobs(text).said
    assert "read (duplicate)" in said and "  duplicate " not in said and "Cause" not in said


def test_what_is_tolerated_is_hashed_and_its_order_is_not():
    plain, both, reordered = (
        parameter_hashes(study(SHOP + more))
        for more in ("", BOTH, "tolerate: {email: [missed, duplicate, missed]}")
    )
    assert plain != both == reordered


@pytest.mark.parametrize("command", [["window"], ["lab", "check", "--study"]])
def test_the_checker_leaves_out_only_what_is_tolerated(cli, command):
    codes = [
        cli(*command, write(SHOP + more)).code
        for more in ("", "tolerate: {email: duplicate}", "tolerate: {email: missed}", BOTH)
    ]
    assert codes == [1, 1, 1, 0]
    assert "email (duplicate, missed)" in cli(*command, "study.yaml").out


def test_window_accepts_a_lone_receiver_whose_effect_may_repeat(cli):
    text = """
name: s
tick: 1ms
seeds: 1
defaults: {jobs: 1, receiver: {processing: 1ms, effect: read}}
policies: [{name: c, attempts: 3, timeout: 1s, key: none}]
"""
    assert cli("window", write(text)).code == 1
    assert cli("window", write(text + "tolerate: {read: duplicate}")).code == 0


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("tolerate: {emial: [missed]}", "unknown effect 'emial'.*email"),
        ("tolerate: {email: [duplicates]}", "unknown harm 'duplicates'.*duplicate"),
        ("tolerate: {email: [unconfirmed]}", "unknown harm 'unconfirmed'"),
        ("tolerate: [email]", "name each effect with its harms"),
        ("tolerate: {email: }", "has no value"),
        (BOTH + "require: {email.missed_per_million: {below: 5}}", "`missed`, for email"),
        (BOTH + "require: {email.duplicates_per_million: {below: 5}}", "`duplicate`, for email"),
        (
            "tolerate: {email: duplicate, charge: duplicate}\n"
            "require: {worlds_with_duplicate: {below: 5%}}",
            "for every effect",
        ),
    ],
)
def test_a_mistake_or_a_contradiction_is_refused(more, words):
    with pytest.raises(InputError, match=words):
        study(SHOP + more)


def test_an_effect_that_only_some_settings_have_can_be_tolerated():
    quiet = "settings: {full: {}, quiet: {receiver: {steps: [{effect: charge}]}}}\n"
    assert [len(setting.tolerated) for setting in study(SHOP + quiet + BOTH).settings] == [2, 0]


def test_the_published_model_has_no_effects_to_name():
    with pytest.raises(InputError, match="add `tick: 1ms`"):
        study("name: s\nseeds: 1\ntolerate: {effect: [missed]}")
