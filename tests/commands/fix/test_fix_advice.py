"""What `fix` advises, on studies whose right answer is known."""

from itertools import pairwise
from pathlib import Path

import pytest
from fixing import STUDIES, Fixed, owning, small

from helpers import EXAMPLES
from receipt_gap_workflow.errors import InputError

slow = pytest.mark.slow
FORWARDED = {"receiver.steps.stripe.via.key": "forwarded"}
EMAIL_REMAINS = "no retry setting prevents both repeats and loss"
KEYLESS = "receiver: {processing: 5ms, effect: email}, request_loss: 5%, ack_loss: 5%"


def test_the_key_is_forwarded_and_stripe_is_left_alone():
    fixed = Fixed(STUDIES / "third-party.yaml")
    assert (fixed.code, fixed.changes, fixed.json["elsewhere"]) == (0, FORWARDED, None)
    assert "receiver.steps.stripe.via.key: per-call -> forwarded" in fixed.text
    assert "charge can no longer be duplicated" in fixed.text


@slow
def test_the_order_needs_a_change_in_db_and_the_email_stays_at_risk():
    fixed = Fixed(STUDIES / "checkout-review.yaml", budget=12)
    assert fixed.changes.items() >= FORWARDED.items()
    assert all(path.startswith(("receiver.", "envoy.", "sqs.")) for path in fixed.changes)
    assert "db" in fixed.json["elsewhere"]["services"] and "keep order" in fixed.text
    assert "email can be repeated or lost" in fixed.text and EMAIL_REMAINS in fixed.text


@slow
def test_db_is_changed_once_it_is_ours():
    fixed = Fixed(owning("checkout-review", "db"), budget=8)
    wanted = {**FORWARDED, "db.design": "unique-row", "receiver.steps.db.via.key": "forwarded"}
    assert fixed.changes.items() >= wanted.items()
    assert fixed.rates("duplicated_jobs", "order")[1] == 0


@slow
def test_missed_orders_are_not_turned_into_double_charges():
    fixed = Fixed(STUDIES / "fix-adds-a-harm.yaml", "today")
    assert fixed.rates("missed")[0] > 40_000 and fixed.rates("missed")[1] < 100
    for number in range(len(fixed.fixes)):
        assert fixed.rates("duplicated_jobs", "charge", number) == (0, 0)


@slow
def test_a_limit_that_takes_double_charges_to_meet_says_so():
    study = STUDIES.joinpath("fix-adds-a-harm.yaml").read_text()
    path = owning("fix-adds-a-harm")
    path.write_text(study + "require: {missed_per_million: {below: 1000}}")
    fixed = Fixed(path, "today", keep=["recovery", "outbox"])
    before, after = fixed.rates("duplicated_jobs", "charge")
    assert fixed.code == 0 and before == 0 and after > 40_000
    assert f"duplicated jobs (charge) 0 -> {after:,.0f} per million, worse" in fixed.text


@slow
def test_an_outbox_is_given_retries():
    fixed = Fixed(STUDIES / "outbox-needs-retries.yaml", "today")
    step = fixed.changes["receiver.steps.mailer"]
    assert (step["outbox"], step["via"]["attempts"]) == ("mailer", "unlimited")
    assert fixed.rates("missed", "email")[1] == 0 and "never hears its result" in fixed.text


@slow
@pytest.mark.parametrize("setting", ["today", "relay"])
def test_no_relay_is_advised_that_outlives_its_key(setting):
    fixed = Fixed(STUDIES / "outbox-outlives-key.yaml", setting, budget=40)
    assert fixed.fixes
    for number in range(len(fixed.fixes)):
        assert fixed.rates("duplicated_jobs", "email", number)[1] == 0
        assert fixed.rates("missed", "email", number)[1] < 100


@slow
def test_a_stored_error_is_released():
    fixed = Fixed(STUDIES / "stored-error.yaml", "today attempts=3")
    assert any(fix["changes"].get("receiver.design.on_error") == "release" for fix in fixed.fixes)
    assert "receiver.design.on_error: store -> release" in fixed.text
    assert "WORSE: order can now be duplicated" in fixed.text  # by an error after the effect
    assert all(fixed.rates("missed", "", n)[1] < 100 for n in range(len(fixed.fixes)))


@slow
def test_slow_work_gets_more_time_or_a_repeat_waits():
    fixed = Fixed(STUDIES / "busy-should-wait.yaml", "today")
    assert fixed.changes == {"c.timeout": "4s"}  # 3s would do, but the slowest work takes 2.9s
    fixed = Fixed(STUDIES / "busy-should-wait.yaml", "today", keep=["timeout", "backoff"])
    assert {"receiver.design.busy": "wait"} in [fix["changes"] for fix in fixed.fixes]
    assert fixed.rates("unconfirmed")[1] < 100


@slow
def test_a_lease_that_outlasts_every_retry_gets_a_fix_that_runs():
    fixed = Fixed(STUDIES / "long-lease.yaml")
    before, after = fixed.rates("missed")
    assert fixed.code == 0 and before > 90_000 and after < 100
    assert any("receiver.lease" in fix["changes"] for fix in fixed.fixes)


@slow
def test_a_chain_forwards_each_key_to_a_unique_row():
    names = ["receiver", "s1", "s2", "s3", "s4"]
    fixed = Fixed(owning("chain-of-five", *names[1:]), budget=15)
    keys = {f"{a}.steps.{b}.via.key": "forwarded" for a, b in pairwise(names)}
    assert fixed.changes == keys | {f"{name}.design": "unique-row" for name in names}
    assert fixed.rates("duplicated_jobs")[1] == 0


@slow
def test_a_search_that_is_cut_short_is_never_called_no_fix():
    fixed = Fixed(STUDIES / "mesh-of-sixteen.yaml", budget=2)
    assert (fixed.code, fixed.json["status"]) == (3, "out-of-budget")
    assert "UNFINISHED" in fixed.text and "NO FIX" not in fixed.text


@pytest.mark.slow
def test_a_keyless_email_has_no_fix_and_the_limit_that_remains_is_named():
    limits = "require: {duplicated_jobs_per_job: {below: 1%}, missed_per_job: {below: 1%}}"
    fixed = Fixed(small(KEYLESS, "attempts: 3, timeout: 1s", limits), keep=["design"])
    assert (fixed.code, fixed.json["status"]) == (1, "not-enough")
    assert "NO FIX" in fixed.text and "Limit: " in fixed.text and EMAIL_REMAINS in fixed.text


def test_never_retrying_is_offered_only_with_what_it_costs():
    limit = "require: {duplicated_jobs_per_job: {below: 1%}}"
    fixed = Fixed(small(KEYLESS, "attempts: 3, timeout: 1s", limit), keep=["design"])
    before, after = fixed.rates("missed")
    assert fixed.code == 0 and before < 1000 and after > 40_000
    assert f"{after:,.0f} per million, worse" in fixed.text and "never" in fixed.text


def test_retries_are_not_given_up_for_a_harm_that_is_only_possible():
    fixed = Fixed(small("receiver: {processing: 5ms}", "attempts: 3, timeout: 1s"), keep=["design"])
    assert (fixed.json["status"], fixed.fixes) == ("no-change-needed", [])
    assert "can be repeated or lost" in fixed.text


@slow
def test_a_tolerated_harm_gets_no_advice():
    services = "services: {mailer: {processing: 5ms, effect: email, unavailable: 5%}}"
    steps = "steps: [{effect: order}, {call: mailer, on_failure: continue}]"
    parts = f"receiver: {{design: unique-row, {steps}}}, {services}"
    policy = "attempts: 3, timeout: 1s, key: per-operation"
    assert Fixed(small(parts, policy)).fixes
    fixed = Fixed(small(parts, policy, "tolerate: {email: [duplicate, missed]}"))
    assert (fixed.code, fixed.fixes, fixed.json["elsewhere"]) == (0, [], None)


def test_a_service_that_is_not_ours_is_never_mentioned():
    def elsewhere(ours):
        parts = f"receiver: {{steps: [{{call: bank}}]}}, services: {{bank: {{{ours}}}}}"
        policy = "attempts: 3, timeout: 1s, key: per-operation"
        return Fixed(small(parts, policy), budget=20).json["elsewhere"]

    assert elsewhere("processing: 5ms")["services"] == ["bank"]
    assert elsewhere("processing: 5ms, ours: no") is None
    with pytest.raises(InputError, match=r"services\.bank\.ours: unknown value 'maybe'"):
        elsewhere("ours: maybe")


def test_a_misspelt_path_to_keep_is_refused():
    with pytest.raises(InputError, match=r"did you mean 'receiver\.design'"):
        Fixed(STUDIES / "third-party.yaml", keep=["receiver.desing"])


@slow
def test_a_kept_call_is_not_rewritten_with_the_rest_of_its_handler():
    steps = "[{effect: order}, {commit: yes, crash: 3%}, {call: mailer, on_failure: continue}]"
    services = "services: {mailer: {processing: 5ms, effect: email, ours: no}}"
    parts = f"receiver: {{design: unique-row, steps: {steps}}}, {services}"
    path = small(parts, "attempts: 3, timeout: 2s, key: per-operation")
    assert "outbox" in str(Fixed(path, budget=3).changes)
    assert "outbox" not in str(Fixed(path, keep=["mailer"], budget=3).fixes)


def test_what_more_attempts_cost_in_an_outage_is_printed():
    policy = "attempts: 2, timeout: 1s, late_acks: ignored, backoff: {base: 1s, cap: 1s}"
    path = small("receiver: {processing: 5ms, unavailable: 20%}", policy)
    fixed = Fixed(path, keep=["design", "key", "backoff.base"], budget=20)
    [(changed, attempts)] = fixed.changes.items()
    seconds = 2 * int(attempts) - 1
    assert changed == "c.attempts"
    assert f"can now take {seconds}s (was 3s) and make {attempts} sends (was 2)." in fixed.text
    assert fixed.fixes[0]["worst_job"]["after"] == {"seconds": seconds, "sends": int(attempts)}


@slow
def test_latency_is_shown_however_full_the_screen_is(cli):
    cli("init")
    fixed = Fixed(Path("study.yaml"), "default receiver.design=redis-lock", budget=30)
    assert len(fixed.fixes) == 3 and len(fixed.screen.splitlines()) < 40
    assert "p99 latency" in fixed.screen.split("\n\n")[1]


@slow
def test_a_timeout_that_only_adds_load_is_raised():
    incident = "incident: {from: 20s, to: 40s, unavailable: 100%}"
    receiver = f"receiver: {{design: unique-row, processing: {{mean: 50ms}}, {incident}}}"
    policy = "attempts: 3, timeout: 100ms, key: per-operation"
    path = small(receiver, policy, "require: {confirmed_per_job: {above: 99.9%}}")
    assert Fixed(path, budget=60).changes.keys() == {"c.attempts", "c.backoff", "c.timeout"}


@slow
def test_a_search_that_is_cut_short_drops_the_changes_that_do_nothing():
    steps = "steps: [{call: db, via: {attempts: 3, timeout: 9ms}}, {call: mailer}]"
    db = "db: {processing: {mean: 5ms}, effect: order, ours: yes}"
    services = f"services: {{{db}, mailer: {{processing: 5ms, effect: email, ours: no}}}}"
    path = small(f"receiver: {{{steps}}}, {services}", "attempts: 3, key: per-operation")
    fixed = Fixed(path, budget=3)
    assert fixed.json["stopped_at_budget"] and "db.design" in fixed.changes
    assert "receiver.steps.mailer.via.key" not in fixed.changes


@slow
def test_a_stale_write_gets_a_version_check_or_else_ordering():
    fixed = Fixed(EXAMPLES / "webhooks.yaml", "last-write-wins", budget=2)
    assert fixed.changes == {"receiver.steps.status.overwrites": "if-newer"}
    assert fixed.rates("stale_jobs")[1] == 0
    fixed = Fixed(EXAMPLES / "webhooks.yaml", "last-write-wins", ["overwrites"], budget=2)
    assert fixed.changes["any-order.ordered"] == "yes"


@slow
def test_the_undo_of_a_parallel_call_is_given_retries():
    fixed = Fixed(EXAMPLES / "saga.yaml", "refund-once", ["once", "via"], budget=8)
    assert fixed.code == 0
    assert int(fixed.changes["receiver.steps.parallel.parallel.bank.undo.attempts"]) > 1


@slow
def test_a_batch_can_be_given_checkpoints_and_a_long_job_gets_no_long_transaction():
    batch = Fixed(EXAMPLES / "batch.yaml", "from-the-start", budget=5)
    assert any("checkpoint" in str(fix["changes"]) for fix in batch.fixes)
    long_job = Fixed(EXAMPLES / "long-job.yaml", "default heartbeat.timeout=15s", budget=5)
    assert "temporal.heartbeat.timeout" in long_job.changes
    assert long_job.changes.get("receiver.design") != "unique-row"
