"""An outbox that may never deliver loses a job that has been confirmed."""

import json

import pytest

from helpers import SMALL, write

ONCE = "attempts: 1, timeout: 30s"
FOREVER = "attempts: unlimited, timeout: 30s, backoff: {base: 1s}"
FENCED = "design: fenced, lease: 60s, processing: 1s"
STORES = "design: stored-errors, processing: 1ms"
RELEASES = "design: {like: ledger, on_error: release}, processing: 1ms"
SLOW_NETWORK = "delay: {min: 10ms, max: 10ms}, processing: 1ms"


def calls_bank(timeout):
    call = f"{{call: bank, via: {{attempts: 1, timeout: {timeout}, key: per-operation}}}}"
    return f"steps: [{call}, {{effect: mail}}]"


def losses(cli, relay, mailer, bank="processing: 1ms", twice="no"):
    """Return the last step of each counterexample of lost work, on which both commands agree."""
    study = write(
        f"""{SMALL}tick: 1ms
defaults:
  jobs: 20
  job_interval: 100ms
  receiver:
    design: {{like: ledger, reserve: no}}
    steps: [{{work: 1s}}, {{outbox: mailer, via: {{{relay}, key: per-operation}}}}]
  services: {{mailer: {{{mailer}}}{f", bank: {{{bank}}}" if "bank" in mailer else ""}}}
policies: [{{name: p, attempts: 1, timeout: 10s, key: per-operation, delivers_twice: {twice}}}]
"""
    )
    [by_window] = json.loads(cli("window", study, "--json").out)["stacks"]
    [by_lab] = json.loads(cli("lab", "check", "--study", study, "--json").out)["cases"]
    window_losses, lab_losses = (
        {step for effect in case["effects"] for step in effect["violations"].get("lost_work", [])}
        for case in (by_window, by_lab)
    )
    assert window_losses == lab_losses
    return " ".join(window_losses)


@pytest.mark.parametrize(
    ("mailer", "is_lost"),
    [
        (f"{FENCED}, reset_at: 500ms", True),
        (FENCED, False),
        (calls_bank("15ms"), True),  # the bank acts in time, and its answer comes too late
        (calls_bank("30ms"), False),
    ],
)
def test_an_outbox_gives_up_on_whatever_can_stop_its_handler(cli, mailer, is_lost):
    steps = losses(cli, ONCE, mailer, SLOW_NETWORK)
    assert "gives up on mailer" in steps if is_lost else not steps


@pytest.mark.parametrize(
    ("mailer", "bank", "is_lost"),
    [
        (f"{STORES}, retention: forever, error_before_effect: 1%", "", True),
        (f"{STORES}, retention: 1h, error_before_effect: 1%", "", False),
        (f"{STORES}, retention: forever, ack_loss: 1%", "", False),
        ("design: ledger, processing: 1ms, error_before_effect: 1%", "", True),
        (f"{RELEASES}, error_before_effect: 1%", "", False),
        (f"{RELEASES}, crash_before_effect: 1%", "", True),
        (f"{FENCED}, crash_before_effect: 1%", "", False),
        (f"design: unique-row, {calls_bank('1s')}", f"{RELEASES}, crash_before_effect: 1%", True),
        (f"design: ledger, {calls_bank('1s')}", "processing: 1ms, unavailable: 1%", True),
    ],
)
def test_an_outbox_that_retries_for_ever_can_be_blocked_for_ever(cli, mailer, bank, is_lost):
    steps = losses(cli, FOREVER, mailer, bank)
    assert "every retry of its outbox to mailer fails" in steps if is_lost else not steps


@pytest.mark.parametrize(
    ("mailer", "is_lost"),
    [
        ("design: {like: fenced, on_error: release-any}, lease: 60s, processing: 1s", True),
        (f"design: fenced, lease: 1ms, {calls_bank('5s')}", True),
        (FENCED, False),
    ],
)
def test_two_deliveries_of_an_outbox_can_stop_each_other_at_a_fence(cli, mailer, is_lost):
    bank, twice = "design: unique-row, processing: 1s", "{chance: 50%, after: 100ms}"
    steps = losses(cli, ONCE, mailer, bank, twice)
    assert "gives up on mailer" in steps if is_lost else not steps
