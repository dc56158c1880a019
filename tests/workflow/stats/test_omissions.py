"""No limit is met because the study left something out, and a pass names what it rests on."""

import csv
from pathlib import Path

import pytest

from helpers import run_jobs, study, summaries
from receipt_gap_workflow.present.case_account import premises

SHOP = """
name: shop
tick: 1ms
seeds: {first: 9001, count: 8}
trajectories: none
defaults:
  jobs: 30
  rate: 10/s
  receiver: {steps: [{work: 20ms}, {effect: charge}, {call: mailer, on_failure: continue}]}
  services: {mailer: {processing: 5ms, effect: email}}
settings: {only: {CHANGES}}
policies: [{name: c, attempts: 5, timeout: 1s, key: none, POLICY}]
require: {LIMIT}
"""
CHARGES = "charge.duplicated_jobs_per_million: {below: 500000}"


def required(limit=CHARGES, changes="", policy=""):
    text = SHOP.replace("LIMIT", limit).replace("CHANGES", changes).replace("POLICY", policy)
    return summaries(text)[0][0]["require"]


def keys_asked_for(require):
    assert (require["verdict"], require["seeds_to_decide"]) == ("undecided", None)
    return require["because"].partition("or 0, to")[2].partition(". With")[0].split("`")[1::2]


@pytest.mark.parametrize("changes", ["", "mailer.crash: 1%", "receiver.unavailable: 5%"])
def test_stating_each_fault_that_is_named_as_zero_settles_the_limit(changes):
    keys = keys_asked_for(required(changes=changes))
    assert {"ack_loss", "receiver.crash", "receiver.error_after_effect"} <= set(keys)
    zeros = [changes, *(f"{key}: 0" for key in keys)] if changes else [f"{k}: 0" for k in keys]
    assert required(changes=", ".join(zeros))["verdict"] == "meets"
    assert keys_asked_for(required(changes=", ".join(zeros[:-1]))) == keys[-1:]


def test_a_chance_for_one_such_fault_settles_it_too():
    assert required(changes="ack_loss: 0.0001%")["verdict"] == "meets"


@pytest.mark.parametrize(
    ("limit", "fault"),
    [
        ("worlds_with_duplicate: {below: 50%}", "ack_loss"),
        ("duplicates_max: {below: 1}", "ack_loss"),
        ("missed_per_job: {below: 50%}", "request_loss"),
        ("delivered: {above: 15}", "request_loss"),
        ("email.missed_per_million: {below: 500000}", "mailer.unavailable"),
        ("lost: {below: 15}", "mailer.unavailable"),
        ("unconfirmed_per_job: {below: 50%}", "ack_loss"),
        ("confirmed_per_job: {above: 50%}", "request_loss"),
    ],
)
def test_every_form_of_a_limit_on_a_harm_asks_for_its_faults(limit, fault):
    assert fault in keys_asked_for(required(limit))
    assert required(limit, f"{fault}: 0.0001%")["verdict"] == "meets"


def test_a_fault_that_the_sender_never_sees_does_not_test_a_limit_on_confirmed():
    assert keys_asked_for(required("confirmed_per_job: {above: 50%}", "mailer.unavailable: 5%"))


@pytest.mark.parametrize(
    ("limit", "verdict"),
    [("latency_p50: {below: 1s}", "meets"), ("confirmed: {below: 15}", "fails")],
)
def test_other_limits_are_judged_as_they_stand(limit, verdict):
    assert required(limit)["verdict"] == verdict


def test_delivering_twice_needs_a_rate_even_beside_other_faults():
    require = required(changes="ack_loss: 1%", policy="delivers_twice: yes")
    assert require["verdict"] == "undecided" and "c can deliver twice" in require["because"]
    assert required(changes="ack_loss: 90%", policy="delivers_twice: yes")["verdict"] == "fails"


def lone(receiver, require="", more="", policy="key: per-operation", seeds=8):
    return f"""
name: s
tick: 1ms
seeds: {{first: 9001, count: {seeds}}}
trajectories: none
defaults: {{jobs: 200, job_interval: 50ms, receiver: {{{receiver}}}, {more}}}
policies: [{{name: c, attempts: 3, timeout: 1s, {policy}}}]
{f"require: {{{require}}}" if require else ""}
"""


DUPLICATES = "duplicated_jobs_per_job: {below: 10%}"


def test_a_design_that_rules_the_harm_out_needs_no_faults_and_no_rate():
    policy = "key: per-operation, delivers_twice: yes"
    text = lone("design: unique-row, processing: 20ms", DUPLICATES, policy=policy)
    assert summaries(text)[0][0]["require"]["verdict"] == "meets"


def assumed(*parts, **named):
    read = study(lone(*parts, **named))
    return "; ".join(premises(next(read.cases), read))


def test_a_result_rests_only_on_what_keeps_its_limited_harms_out():
    sound = assumed("design: unique-row, processing: 20ms", DUPLICATES)
    assert "same transaction" in sound and "for ever" in sound and "dies" not in sound
    fragile = "design: redis-lock, lease: 100ms, processing: 20ms"
    assert "no worker of the receiver dies" in assumed(fragile, DUPLICATES, "retention: 1h")
    assert assumed(fragile, "latency_p50: {below: 1s}", "retention: 1h") == ""


def test_a_harm_that_is_possible_one_way_still_rests_on_what_closes_the_others():
    words = assumed(
        "design: unique-row, processing: 20ms", DUPLICATES, "retention: 1s, ack_loss: 1%"
    )
    assert "same transaction" in words and "dies" not in words


RECOVERS = "worlds_not_recovered: {below: 50%}"
PAUSE = "pause: {from: 5s, to: 5.2s}"


def test_each_case_needs_its_own_disturbance_and_a_healthy_start():
    settings = f"""settings:
  calm:
  healthy: {{receiver: {{{PAUSE}}}}}
  failing: {{receiver: {{{PAUSE}, unavailable: 75%}}}}
"""
    ran = run_jobs(lone("processing: 10ms", RECOVERS, policy="") + settings, "out")
    rows = list(csv.DictReader(Path("out/results.csv").read_text("utf-8-sig").splitlines()))
    assert [row["require"] for row in rows] == ["undecided", "meets", "undecided"]
    assert [row["worlds_not_recovered_count"] for row in rows] == ["", "0", ""]
    assert [row["recovery_p50_seconds"] == "" for row in rows] == [True, False, True]
    assert [row["worlds_failing_before"] for row in rows] == ["0", "0", "8"]
    said = " ".join(ran.said.split())
    assert "nothing to recover from" in said and "failing before the disturbance" in said


@pytest.mark.parametrize(
    "limit", [RECOVERS, "worlds_not_recovered_count: {below: 1}", "recovery_p50: {below: 1h}"]
)
def test_a_run_with_no_later_job_decides_no_limit_on_recovery(limit):
    [[case]] = summaries(lone("processing: 10ms, pause: {from: 5s, to: 20s}", limit, policy=""))
    assert case["require"]["verdict"] == "undecided"
    assert case["worlds_not_recovered"] == {"count": None, "share": None, "ci95": None}


def test_cannot_tell_is_never_shown_as_not_recovered():
    text = lone("processing: 10ms, pause: {from: 5s, to: 20s}", policy="", seeds=2)
    ran = run_jobs(text + "sweep: {attempts: [1, 2, 3, 4]}", "out")
    for words in (" ".join(ran.said.split()), Path("out/report.html").read_text()):
        assert "cannot tell" in words
        assert "had not recovered" not in words and "is never" not in words


@pytest.mark.parametrize(
    "changes",
    [
        "receiver.workers: 500",
        "receiver.steps.1.work: {mean: 10ms}",
        "delay: {mean: 1ms}",
        "ack_outage: {from: 2h, to: 3h}",
        "receiver.pause: {from: 2h, to: 3h}",
        "receiver.kills: {every: 1s, grace: 30s}",
    ],
)
def test_a_wait_that_never_came_does_not_stand_in_for_the_faults_behind_a_duplicate(changes):
    assert "ack_loss" in keys_asked_for(required(changes=changes))


@pytest.mark.parametrize(
    "changes",
    [
        "horizon: 1d",
        "budget: 1000000",
        "receiver.workers: 500, receiver.queue: 500",
        "receiver.rate_limit: {rate: 1000/s, burst: 1000}",
    ],
)
def test_room_that_never_ran_out_does_not_stand_in_for_the_faults_behind_a_miss(changes):
    assert "request_loss" in keys_asked_for(required("missed_per_job: {below: 50%}", changes))


def test_a_slow_answer_or_an_outage_that_the_runs_met_is_judged_on_them():
    assert required(changes="receiver.steps.1.work: {mean: 300ms}")["verdict"] == "meets"
    outage = "request_outage: {from: 1s, to: 2s}"
    assert required("missed_per_job: {below: 50%}", outage)["verdict"] == "meets"


def test_a_lost_answer_does_not_stand_in_for_the_faults_that_keep_a_later_step_from_running():
    receiver = (
        "steps: [{call: stock, via: {attempts: 3, timeout: 1s, key: forwarded}}, {effect: a}]"
    )
    more = "ack_loss: 5%, services: {stock: {processing: 5ms, design: unique-row}}"
    [[case]] = summaries(lone(receiver, "a.missed_per_million: {below: 500000}", more))
    assert "stock.unavailable" in keys_asked_for(case["require"])


def test_one_reason_names_the_faults_behind_every_limit():
    keys = keys_asked_for(required(f"{CHARGES}, missed_per_job: {{below: 50%}}"))
    assert {"ack_loss", "request_loss"} <= set(keys)


@pytest.mark.parametrize(("stated", "verdict"), [("", "undecided"), ("queue_wait: 1s", "meets")])
def test_a_time_that_a_run_takes_as_zero_must_be_stated_if_the_limit_rests_on_it(stated, verdict):
    receiver = "design: {like: unique-row, expires: yes}, processing: 20ms"
    policy = f"preset: temporal, key: per-operation, {stated}"
    [[case]] = summaries(lone(receiver, DUPLICATES, "retention: 5min, ack_loss: 1%", policy))
    assert case["require"]["verdict"] == verdict
    assert stated or "state `c.queue_wait`" in case["require"]["because"]


def test_a_failing_case_says_once_and_in_full_why_another_limit_is_undecided():
    limits = f"{DUPLICATES}, latency_p50: {{below: 1ms}}"
    said = " ".join(run_jobs(lone("processing: 20ms", limits, policy="key: none")).said.split())
    assert "FAILS" in said and said.count("or 0, to") == 1
    assert "and `receiver.connection_breaks`." in said
