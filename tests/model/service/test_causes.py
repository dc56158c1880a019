"""The cause of each harm, against cases worked out by hand and against reruns without it."""

from collections import Counter

import pytest
from test_service_answers import summary, text

from graphs import CalmDrawer, Drawer, drawn_graph
from helpers import run_jobs, study
from receipt_gap.service import runs
from suppression import SUPPRESSIBLE, Fault, rerun, role_of

JOBS = "jobs: 300, rate: 1/s"
RETRIES = "attempts: 40, timeout: 10s, key: per-operation"
STOCK_THEN_STRIPE = (
    f"{JOBS}, receiver: {{design: unique-row, steps: ["
    "{call: stock, via: {attempts: 1, timeout: 1s, key: forwarded}, error: 70%}, "
    "{call: stripe, via: {attempts: 3, timeout: 1s, key: per-attempt}}]}, services: {"
    "stock: {processing: 5ms, effect: reserve, design: unique-row}, "
    "stripe: {processing: 5ms, effect: charge, design: unique-row, ack_loss: 10%}}"
)
LOST_OR_THROWN = f"{JOBS}, request_loss: 3%, receiver: {{error_before_effect: 30%}}"
ONLY_ERRORS = "attempts: 1000, timeout: 30s, retry_on: [error]"


def causes_of(defaults, policy, harm):
    """Return each cause of a harm as one line of text."""
    columns = ("effect", "fault", "service", "step", "gap", "answer")
    rows = (row for row in summary(defaults, policy)["causes"] if row["harm"] == harm)
    return {" ".join(filter(None, map(row.get, columns))) for row in rows}


DUPLICATES = {
    "an error before the effect is harmless": (
        STOCK_THEN_STRIPE,
        RETRIES,
        {"charge lost-answer stripe new-key"},
    ),
    "a lost answer that a key contained is harmless": (
        f"{JOBS}, receiver: {{steps: [{{call: bank, via: {{attempts: 30, timeout: 100ms, "
        "key: per-call}}, {work: 1ms, error: 20%}]}, "
        "services: {bank: {design: unique-row, ack_loss: 50%}}",
        "attempts: 40, timeout: 10s",
        {"bank error receiver 2 (work) new-key"},
    ),
    "failures between the two effects are harmless": (
        f"{JOBS}, request_loss: 30%, receiver: {{unavailable: 30%, steps: "
        "[{work: 1ms, error: 30%}, {effect: row, crash: 30%}]}",
        "attempts: 40, timeout: 10s",
        {"row crash receiver 2 (effect row) no-key"},
    ),
    "a callee's fault passes through the handler that throws": (
        f"{JOBS}, receiver: {{steps: [{{effect: row}}, {{call: mailer}}]}}, "
        "services: {mailer: {unavailable: 30%}}",
        "attempts: 40, timeout: 10s",
        {"row refused mailer no-key"},
    ),
    "a timeout is traced to the lost request that it waited for": (
        f"{JOBS}, receiver: {{steps: [{{effect: row}}, {{call: bank, via: {{attempts: 9, "
        "timeout: 1min, key: per-operation}}]}, "
        "services: {bank: {design: unique-row, request_loss: 10%}}",
        "attempts: 40, timeout: 10s",
        {"row lost-request bank no-key"},
    ),
    "a quick refusal is not why a slow callee timed out": (
        f"{JOBS}, receiver: {{steps: [{{effect: row}}, {{call: bank, via: {{attempts: 30, "
        "timeout: 1min, key: per-operation}}]}, "
        "services: {bank: {design: unique-row, processing: 15s, unavailable: 50%}}",
        "attempts: 2, timeout: 10s",
        {"row timeout bank no-key"},
    ),
    "the items of a batch share a step": (
        f"{JOBS}, receiver: {{steps: [{{repeat: 5, steps: [{{effect: item, error: 10%}}]}}]}}",
        "attempts: 40, timeout: 10s",
        {"item error receiver 1.1 (effect item) no-key"},
    ),
}
MISSES = {
    "the answer that is not retried": (
        LOST_OR_THROWN,
        ONLY_ERRORS,
        {"effect lost-request receiver not-retried timeout"},
    ),
    "a call that the handler goes on without": (
        f"{JOBS}, request_loss: 30%, ack_loss: 50%, receiver: {{design: unique-row, steps: "
        "[{effect: row}, {call: mailer, on_failure: continue}]}, "
        "services: {mailer: {error_before_effect: 20%}}",
        RETRIES,
        {"mailer error mailer processing told-done"},
    ),
    "the error that was stored": (
        f"{JOBS}, request_loss: 30%, retention: 1d, receiver: {{design: stored-errors, "
        "lease: 1h, error_before_effect: 20%}",
        RETRIES,
        {"effect error receiver processing stored-error"},
    ),
    "the crash that left a claim": (
        f"{JOBS}, request_loss: 30%, retention: 1d, receiver: {{design: redis-lock, "
        "lease: 1h, crash_before_effect: 20%}",
        RETRIES,
        {"effect crash receiver processing blocked"},
    ),
    "the crash that left a claim, though no retry reached it": (
        "jobs: 1, retention: 1d, request_outage: {from: 1s, to: 1h}, receiver: {processing: 2s, "
        "design: redis-lock, lease: 1h, crash_before_effect: 100%}",
        RETRIES,
        {"effect crash receiver processing gave-up"},
    ),
    "each effect that is lacking, with no timeout to end the call": (
        f"{JOBS}, request_loss: 10%, receiver: {{steps: [{{effect: a}}, {{effect: b}}]}}",
        "attempts: 1",
        {"a lost-request receiver gave-up", "b lost-request receiver gave-up"},
    ),
}


@pytest.mark.parametrize(("defaults", "policy", "causes"), DUPLICATES.values(), ids=DUPLICATES)
def test_the_cause_of_a_duplicate(defaults, policy, causes):
    assert causes_of(defaults, policy, "duplicate") == causes


@pytest.mark.parametrize(("defaults", "policy", "causes"), MISSES.values(), ids=MISSES)
def test_the_cause_of_a_missed_effect(defaults, policy, causes):
    assert causes_of(defaults, policy, "missed") == causes


def test_an_unconfirmed_job_is_blamed_on_the_answer_that_it_did_not_get():
    causes = causes_of(
        f"{JOBS}, ack_loss: 10%, receiver: {{error_before_effect: 30%}}", ONLY_ERRORS, "unconfirmed"
    )
    assert causes == {"lost-answer receiver not-retried timeout"}


def test_a_run_says_which_answer_was_not_retried():
    said = run_jobs(text(LOST_OR_THROWN, ONLY_ERRORS)).said_in_full
    assert (
        "100% of missed jobs: a request to receiver was lost, and the sender stopped because "
        "`timeout` is not in its `retry_on`"
    ) in said
    assert "more attempts" not in said


def test_each_effect_has_its_own_shares():
    steps = "[{effect: a, error: 20%}, {effect: b, crash: 20%}]"
    ran = run_jobs(text(f"{JOBS}, receiver: {{steps: {steps}}}", "attempts: 40, timeout: 1s"))
    shares = {(row["effect"], row["fault"]): row["share"] for row in ran.summary()["causes"]}
    assert shares["b", "crash"] == 1 == pytest.approx(shares["a", "error"] + shares["a", "crash"])
    assert f"100% of duplicates for b, and {shares['a', 'crash']:.0%} for a: a worker" in ran.said


def roles(graphs, drawer, jobs):
    """Count the roles that the faults named in these graphs' causes have in the jobs they cite."""
    counts = Counter()
    for number in graphs:
        world, stack = drawn_graph(number, jobs, drawer)
        run = runs.run(world, stack, range(9001 + number, 9002 + number), compiled=False)
        assert "none" not in {why.fault for why in run.causes}
        counts.update(
            role_of(Fault.named_by(why), world, stack, why, seen)
            for why, seen in run.causes.items()
            if why.fault in SUPPRESSIBLE
        )
    assert counts.total() > len(graphs)
    return counts


def test_suppressing_a_harmless_fault_that_struck_first_does_not_change_the_outcome():
    defaults, policy, _ = DUPLICATES["a lost answer that a key contained is harmless"]
    case = next(study(text(defaults.replace("300", "30").replace("50%", "80%"), policy)).cases)
    world, stack = case.setting.world, case.policy
    [(why, seen)] = runs.run(world, stack, range(9001, 9002), compiled=False).causes.items()
    harmless = Fault("lost-answer", "bank", "")
    events = [rerun(world, stack, why, seen, off).events for off in ({}, {harmless: 0})]
    assert events[0] != events[1]
    assert role_of(harmless, world, stack, why, seen) == "no cause"
    assert role_of(Fault.named_by(why), world, stack, why, seen) == "alone"


def test_suppressing_the_named_fault_changes_the_outcome():
    assert roles(range(25), CalmDrawer, jobs=12)["no cause"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("drawer", "jobs", "alone", "no_cause"), [(CalmDrawer, 20, 0.93, 0.01), (Drawer, 4, 0.6, 0.1)]
)
def test_suppressing_the_named_fault_changes_the_outcome_in_many_graphs(
    drawer, jobs, alone, no_cause
):
    counts = roles(range(150), drawer, jobs)
    assert counts["alone"] >= alone * counts.total()
    assert counts["no cause"] <= no_cause * counts.total()
