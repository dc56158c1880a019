"""An outbox that may never deliver loses a job that has been confirmed."""

import json

import pytest

from helpers import SMALL, write

FOREVER = "attempts: unlimited, timeout: 30s, backoff: {base: 1s}"
NO_ERRORS = "error_before_effect: 0, error_after_effect: 0"
NO_CRASHES = "crash_before_effect: 0, crash: 0"
FENCED = "design: fenced, lease: 60s, processing: 1s"
STORES = f"design: stored-errors, processing: 1ms, {NO_CRASHES}"
RELEASES = "design: {like: ledger, on_error: release}, processing: 1ms"
UNIQUE_ROW = "design: unique-row, processing: 1s"


def calls_bank(timeout):
    call = f"{{call: bank, via: {{attempts: 1, timeout: {timeout}, key: per-operation}}}}"
    return f"steps: [{call}, {{effect: mail}}], error_after_effect: 0, crash: 0"


def losses(cli, relay, mailer, bank=UNIQUE_ROW):
    """Return the steps of each counterexample of lost work."""
    study = write(
        f"""{SMALL}tick: 1ms
defaults:
  jobs: 20
  job_interval: 100ms
  receiver:
    design: unique-row
    steps: [{{work: 1s}}, {{outbox: mailer, via: {{{relay}, key: per-operation}}}}]
  services: {{mailer: {{{mailer}}}{f", bank: {{{bank}}}" if "bank" in mailer else ""}}}
policies: [{{name: p, attempts: 1, timeout: 10s, key: per-operation}}]
"""
    )
    [by_window] = json.loads(cli("window", study, "--json").out)["stacks"]
    [by_lab] = json.loads(cli("lab", "check", "--study", study, "--json").out)["cases"]
    window_losses, lab_losses = (
        {step for effect in case["effects"] for step in effect["violations"].get("lost_work", [])}
        for case in (by_window, by_lab)
    )
    assert window_losses <= lab_losses
    return " ".join(window_losses)


@pytest.mark.parametrize(
    ("relay", "why"),
    [
        ("attempts: 1", "gives up on mailer"),
        ("attempts: 1000, timeout: 30s", "gives up on mailer"),
        (f"{FOREVER}, deadline: 1d", "gives up on mailer"),
        (f"{FOREVER}, retry_on: [timeout]", "gives up on mailer"),
        ("attempts: unlimited, backoff: {base: 1s}", "has no timeout"),
        (FOREVER, None),
    ],
)
def test_any_request_of_an_outbox_may_be_lost_though_no_fault_is_stated(cli, relay, why):
    steps = losses(cli, relay, UNIQUE_ROW)
    assert why in steps if why else not steps


@pytest.mark.parametrize(
    ("mailer", "bank", "is_lost"),
    [
        (f"{STORES}, retention: forever", "", True),
        (f"{STORES}, retention: 1h", "", False),
        (f"{STORES}, retention: forever, {NO_ERRORS}", "", False),
        (f"design: ledger, processing: 1ms, {NO_CRASHES}", "", True),
        (f"{RELEASES}, {NO_CRASHES}", "", False),
        (RELEASES, "", True),
        (FENCED, "", False),
        (f"design: unique-row, {calls_bank('1s')}", RELEASES, True),
        (f"design: ledger, {calls_bank('1s')}", "processing: 1ms", True),
    ],
)
def test_an_outbox_that_retries_for_ever_can_be_blocked_for_ever(cli, mailer, bank, is_lost):
    steps = losses(cli, FOREVER, mailer, bank)
    assert "every retry of its outbox to mailer fails" in steps if is_lost else not steps


@pytest.mark.parametrize(
    ("mailer", "is_lost"),
    [
        (f"{UNIQUE_ROW}, unavailable: 100%", True),
        (f"{UNIQUE_ROW}, unavailable: 99%", False),
        (f"{UNIQUE_ROW}, request_loss: 100%", True),
        (f"{UNIQUE_ROW}, ack_loss: 100%", False),
        (f"{UNIQUE_ROW}, error_before_effect: 50%, crash: 50%", True),
        ("design: unique-row, steps: [{effect: mail, error: 100%}]", True),
        ("design: unique-row, processing: 1min, cancels: yes", True),
        ("design: unique-row, processing: {min: 1s, max: 1min}, cancels: yes", False),
        (f"design: unique-row, {calls_bank('500ms')}", True),
        (f"design: unique-row, {calls_bank('2s')}", False),
    ],
)
def test_retrying_for_ever_does_not_help_if_no_attempt_can_succeed(cli, mailer, is_lost):
    steps = losses(cli, FOREVER, mailer)
    assert "is sure to get through" in steps if is_lost else not steps


@pytest.mark.parametrize("calls", [1, 2])
def test_the_calls_of_one_attempt_can_use_up_a_rate_limit_every_time(cli, calls):
    call = "{call: bank, via: {attempts: 1, timeout: 5s, key: per-call}}"
    mailer = f"design: unique-row, steps: [{{repeat: {calls}, steps: [{call}]}}, {{effect: mail}}]"
    bank = f"{UNIQUE_ROW}, rate_limit: {{rate: 1/min, burst: 1}}"
    assert ("is sure to get through" in losses(cli, FOREVER, mailer, bank)) == (calls == 2)


@pytest.mark.parametrize("timeout", ["", "timeout: 5s, "])
def test_a_handler_that_waits_for_ever_keeps_its_claim_from_every_retry(cli, timeout):
    call = f"{{call: bank, via: {{attempts: 1, {timeout}key: per-operation}}}}"
    steps = losses(cli, FOREVER, f"design: unique-row, steps: [{call}, {{effect: mail}}]")
    assert not steps if timeout else "has no timeout" in steps
