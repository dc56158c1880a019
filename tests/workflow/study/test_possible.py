"""Whether a harm can happen at all: known answers, and agreement with what runs do."""

from dataclasses import replace
from pathlib import Path

import pytest

from helpers import study
from receipt_gap.fields import CHANCE, declarations
from receipt_gap.model import simulate
from receipt_gap.service import runs
from receipt_gap.service.receivers import ENDINGS, LOSSES, Service
from receipt_gap.service.spec import every_layer
from receipt_gap.service.worst.variants import Variant
from receipt_gap_workflow.study.analyses import possibilities
from receipt_gap_workflow.study.possible import (
    LOST,
    Possible,
    checked_case,
)
from receipt_gap_workflow.study.study_file import read_study

NO_FAULTS = "{processing: 20ms, error_after_effect: 0, crash: 0, connection_breaks: 0}"
AFTER_THE_EFFECT = {"receiver.error_after_effect", "receiver.crash", "receiver.connection_breaks"}


def answers(receiver, policy="key: none", more=""):
    text = f"""
name: s
tick: 1ms
seeds: 1
defaults: {{jobs: 10, rate: 1/s, receiver: {receiver}, {more}}}
policies: [{{name: c, attempts: 3, timeout: 1s, {policy}}}]
"""
    return possibilities(next(study(text).cases))


def assumed(possibility):
    assert possibility.possible is Possible.NO
    return [f"{kind.value} {name}".strip() for kind, _, name in possibility.assumptions]


@pytest.mark.parametrize(
    ("receiver", "more", "keys"),
    [
        ("{processing: 20ms}", "", {*AFTER_THE_EFFECT, "ack_loss"}),
        (NO_FAULTS, "request_loss: 5%", {"ack_loss"}),
        (
            "{processing: 20ms, unavailable: 5%, error_before_effect: 5%, crash_before_effect: 5%}",
            "ack_loss: 0",
            AFTER_THE_EFFECT,
        ),
        (
            "{steps: [{work: 20ms, error: 5%}, {effect: effect}], crash: 0}",
            "ack_loss: 0",
            AFTER_THE_EFFECT - {"receiver.crash"},
        ),
    ],
)
def test_a_fault_before_the_effect_gives_a_duplicate_no_chance(receiver, more, keys):
    duplicate = answers(receiver, more=more)["effect", "duplicate"]
    assert (duplicate.possible, set(duplicate.keys)) == (Possible.IF_UNSTATED, keys)


@pytest.mark.parametrize(
    ("receiver", "more"),
    [
        ("{processing: 20ms}", "ack_loss: 1%"),
        ("{processing: 20ms, crash: 1%}", ""),
        ("{processing: {p50: 20ms, max: 2s}}", ""),
        ("{processing: 20ms, workers: 1}", ""),
        ("{steps: [{repeat: 2, steps: [{work: 1ms, error: 1%}, {effect: effect}]}]}", ""),
    ],
)
def test_a_stated_fault_or_a_slow_answer_makes_a_duplicate_possible(receiver, more):
    assert answers(receiver, more=more)["effect", "duplicate"].possible is Possible.YES


def test_a_failure_that_the_handler_ignores_harms_only_the_call_that_failed():
    found = answers(
        "{steps: [{effect: charge}, {call: mailer, on_failure: continue}]}",
        more="services: {mailer: {processing: 5ms, effect: email, unavailable: 1%}}",
    )
    assert {key for key, answer in found.items() if answer.possible is Possible.YES} == {
        ("email", "missed")
    }


def test_a_protected_retry_does_not_stand_in_for_the_faults_of_an_unprotected_one():
    duplicate = answers(
        "{design: unique-row, steps: [{call: bank, via: {attempts: 2, timeout: 100ms}}], "
        "crash: 0, error_after_effect: 0}",
        "key: per-operation",
        "ack_loss: 1%, services: {bank: {processing: 5ms, connection_breaks: 0}}",
    )["bank", "duplicate"]
    assert duplicate.possible is Possible.IF_UNSTATED
    assert set(duplicate.keys) == {"bank.ack_loss", "bank.crash", "bank.error_after_effect"}


def test_stated_zeros_rule_a_harm_out_and_become_its_assumptions():
    duplicate = answers(NO_FAULTS, more="ack_loss: 0, request_loss: 0")["effect", "duplicate"]
    assert assumed(duplicate) == [
        *("no-fault ack_loss", "no-fault error_after_effect", "no-fault crash"),
        *("no-fault connection_breaks", "no-redelivery", "work-time"),
    ]


def test_a_sound_design_does_not_rest_on_the_faults_that_are_stated_as_zero():
    receiver = "{design: unique-row, processing: 20ms, crash: 0}"
    duplicate = answers(receiver, "key: per-operation", "ack_loss: 0")["effect", "duplicate"]
    assert assumed(duplicate) == ["design transaction", "retention", "key"]


def test_a_time_that_is_left_out_makes_the_answer_unknown():
    receiver = "{design: cache, crash: 0, connection_breaks: 0, error_after_effect: 0}"
    duplicate = answers(receiver, "key: per-operation", "retention: 1h")["effect", "duplicate"]
    assert (duplicate.possible, duplicate.keys) == (Possible.UNKNOWN, ("receiver.processing",))


def test_delivering_twice_at_no_stated_rate_is_an_unstated_fault():
    duplicate = answers(NO_FAULTS, "delivers_twice: yes", "ack_loss: 0")["effect", "duplicate"]
    assert (duplicate.possible, duplicate.keys) == (Possible.IF_UNSTATED, ("c.delivers_twice",))


def test_the_checkers_other_harms_can_be_asked_for_by_name():
    answers("{design: ledger, processing: 20ms, crash: 1%}", "key: per-operation")
    case = next(read_study(Path("study.yaml")).cases)
    stuck = checked_case(case.setting.world, case.policy).possibility("effect", "stuck")
    assert stuck.possible is Possible.YES


def test_a_write_can_be_stale_only_if_one_job_can_overtake_another():
    def stale(work, overwrites="yes", more=""):
        receiver = f"{{steps: [{{work: {work}}}, {{effect: row, overwrites: {overwrites}}}]}}"
        return answers(receiver, more=f"entities: 5, {more}")["row", "stale"]

    assert "request_loss" in stale("5ms").keys
    assert stale("5ms", more="request_loss: 1%").possible is Possible.YES
    assert stale("{p50: 5ms, max: 9ms}").possible is Possible.YES
    assert stale("5ms", "if-newer", "request_loss: 1%").possible is Possible.NO


def test_the_published_model_has_what_is_possible_and_nothing_else():
    text = """
name: s
seeds: 1
defaults: {jobs: 4, delay: 3, horizon: unlimited, budget: unlimited}
sweep: {ack_loss: [0, 0.5], request_loss: [0, 0.5], timeout: [2, 40], retention: [forever, 2]}
policies:
  - {name: once, attempts: 1}
  - {name: bare, attempts: 3}
  - {name: keyed, attempts: 3, key: per-operation}
"""
    for case in study(text).cases:
        worlds = (replace(case.setting.world, seed=seed) for seed in range(100, 120))
        outcomes = [simulate(world, case.policy) for world in worlds]
        for harm, measure in (("duplicate", "duplicates"), ("missed", "missed")):
            is_seen = any(getattr(outcome, measure) for outcome in outcomes)
            possible = possibilities(case)["effect", harm].possible
            assert possible is (Possible.YES if is_seen else Possible.NO), (case, harm)


def test_the_failures_are_followed_for_every_chance_that_a_service_can_state():
    """A new fault needs its rule in worst/failures.py, or it would be taken to do no harm."""
    chances = {field.name for field in declarations(Service) if field.kind == CHANCE}
    assert chances == {*LOSSES, *ENDINGS, "unavailable", "connection_breaks"}


def test_a_run_that_is_turned_away_can_undo_the_effect_of_the_one_that_succeeds():
    """Its call had no effect and nothing else fails, yet a failed call is undone too."""
    call = "{call: bank, via: {attempts: 1, key: per-operation}, undo: {attempts: 1}}"
    [case] = study(
        f"""
name: s
tick: 1ms
seeds: 1
defaults:
  jobs: 5
  job_interval: 1s
  receiver: {{steps: [{call}]}}
  services:
    bank: {{design: ledger, processing: 100ms, delay: {{min: 20ms, max: 20ms}}, effect: charge}}
policies:
  - {{name: c, attempts: 1, delivers_twice: {{chance: 100%, after: {{min: 80ms, max: 80ms}}}}}}
"""
    ).cases
    world, stack = case.setting.world, case.policy
    assert runs.run(world, stack, range(100, 101), compiled=False).totals["lost"].sum() == 5
    assert checked_case(world, stack).possibility("charge", LOST).possible is Possible.YES


@pytest.mark.parametrize(("cancels", "possible"), [("yes", True), ("no", False)])
def test_a_hedge_that_is_told_of_success_cancels_the_only_work(cancels, possible):
    receiver = f"{{design: seen-set, processing: 20ms, cancels: {cancels}}}"
    missed = answers(receiver, "key: per-operation, hedge: 5ms", "retention: 1h")[
        "effect", "missed"
    ]
    assert (missed.possible is Possible.YES) == possible


def test_a_deadline_alone_can_open_a_breaker_so_that_a_job_is_never_sent():
    breaker = "breaker: {failures: 1, of: 2, open: 1min, trials: 1}"
    for deadline, possible in (("10ms", Possible.YES), ("50ms", Possible.IF_UNSTATED)):
        missed = answers(NO_FAULTS, f"deadline: {deadline}, {breaker}")["effect", "missed"]
        assert missed.possible is possible


@pytest.mark.parametrize(
    ("relay", "broker", "possible"),
    [
        ("attempts: 1", "ack_loss: 1%", Possible.IF_UNSTATED),
        ("attempts: 9", "unavailable: 1%", Possible.YES),
        ("attempts: unlimited", "unavailable: 1%", Possible.NO),
    ],
)
def test_an_outbox_loses_a_job_only_if_a_fault_can_outlast_its_relay(relay, broker, possible):
    outbox = f"{{outbox: broker, via: {{{relay}, timeout: 1s, backoff: {{base: 1s, cap: 4s}}}}}}"
    [case] = study(
        "name: s\ntick: 1ms\nseeds: 1\npolicies: [{name: c, attempts: 1, timeout: 1s}]\n"
        f"defaults: {{jobs: 10, rate: 1/s, request_loss: 1%, receiver: {{steps: [{outbox}]}}, "
        f"services: {{broker: {{processing: 5ms, {broker}}}}}}}"
    ).cases
    answer = checked_case(case.setting.world, case.policy).possibility("broker", LOST)
    assert answer.possible is possible


def test_an_undo_that_may_be_delivered_twice_is_sent_once_in_the_case_as_it_is_run():
    steps = "[{call: bank, undo: {attempts: 1, delivers_twice: yes}}, {effect: order}]"
    [case] = study(
        "name: s\ntick: 1ms\nseeds: 1\npolicies: [{name: c, attempts: 1}]\n"
        f"defaults: {{jobs: 10, rate: 1/s, receiver: {{steps: {steps}}}, "
        "services: {bank: {processing: 5ms, effect: charge}}}"
    ).cases
    once = Variant(case.setting.world, case.policy).with_layers(
        lambda layer: replace(layer, delivers_twice=False)
    )
    assert any(layer.delivers_twice for layer in every_layer(case.setting.world, case.policy))
    assert not any(layer.delivers_twice for layer in every_layer(once.world, once.stack))
