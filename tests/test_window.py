import json
from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from helpers import EXAMPLES
from receipt_gap import Outage, Policy, World, history, kernel
from receipt_gap.window import assess
from strategies import extended_worlds, policies

TEMPORAL = ["window", "--client", "temporal", "--timeout", "30s", "--retention", "sqs-fifo"]


def has_duplicate(world, policy, seeds):
    return kernel.outcomes(world, policy, range(seeds))[1].any()


def test_temporal_against_sqs(cli):
    done = cli(*TEMPORAL, "--attempts", 10, "--delay", "2s", "--json")
    answer = json.loads(done.out)
    assert (done.code, answer["safe"], answer["max_safe_attempts"]) == (1, False, 7)
    assert [answer["leaves"][n - 1]["latest"] for n in (7, 8, 10)] == [243, 337, 597]
    assert answer["shortest_safe_retention"] == 599


@pytest.mark.parametrize(
    ("options", "code", "most"),
    [
        ("--attempts 7", 0, 7),
        ("--attempts 3", 0, 7),
        ("--attempts 8", 1, 7),
        ("", 1, 7),
        ("--attempts 7 --delay 57s", 0, 7),
        ("--attempts 7 --delay 57001ms", 1, 6),
        ("--retention forever", 0, None),
        ("--attempts 1 --key none", 0, 1),
        ("--attempts 5 --backoff base=10s,factor=1", 0, 8),
    ],
)
def test_verdicts(cli, options, code, most):
    done = cli(*TEMPORAL, *options.split(), "--json")
    assert (done.code, json.loads(done.out)["max_safe_attempts"]) == (code, most)
    assert cli(*TEMPORAL, *options.split()).code == code


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--client openai-python", "sends no key"),
        ("--client stripe-python --wrapper 2", "key changes"),
        ("--client stripe-python --key per-attempt", "key changes"),
        ("--client stripe-python --reset-at 1h", "receiver resets"),
    ],
)
def test_some_stacks_are_unsafe_at_any_retention(cli, options, why):
    done = cli("window", "--retention", "forever", *options.split())
    assert done.code == 1 and why in done.out and "assumes" in done.out


def test_a_study_file(cli):
    done = cli("window", EXAMPLES / "key-window.yaml", "--json")
    answer = json.loads(done.out)
    assert (done.code, answer["safe"], answer["max_safe_attempts"]) == (1, False, 7)
    assert [stack["safe"] for stack in answer["stacks"]] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--client temporal --retention 5min", "--timeout"),
        ("--client temporl --retention 5min", "did you mean 'temporal'"),
        ("--client stripe-python --retention 300", "needs a unit"),
        ("--client stripe-python --retention 0", "forever"),
        ("--client stripe-python", "--retention"),
        ("--timeout 1s --retention 5min", "--key"),
    ],
)
def test_bad_options(cli, options, cause):
    done = cli("window", *options.split())
    assert done.code == 2 and cause in done.err


@given(extended_worlds, policies(), st.sampled_from([0, 1, 3, 30, 60]), st.booleans())
@settings(max_examples=400)
def test_safe_means_that_no_world_has_a_duplicate(world, policy, interval, bounded):
    policy = replace(policy, keyed=True, sends_per_key=None, attempts=policy.attempts or 4)
    world = replace(
        world, reset_at=0, job_interval=interval, horizon=world.horizon if bounded else None
    )
    world = replace(world, retention=assess(world, policy).shortest_retention)
    assert assess(world, policy).safe
    for own in (world, replace(world, ack_loss=1, request_loss=0)):
        assert not has_duplicate(own, policy, 100)


@given(st.integers(2, 4), st.integers(1, 14), st.integers(1, 30), st.integers(0, 20))
@settings(max_examples=60)
def test_the_queueing_bound_holds_among_many_jobs(attempts, interval, timeout, jitter):
    world = World(jobs=300, job_interval=interval, horizon=None, budget=None, ack_loss=1, delay=1)
    policy = Policy("p", attempts=attempts, timeout=timeout, waits=((0, jitter),), keyed=True)
    first, longest = {}, 0
    for event in history(world, policy):
        if event.type == "send":
            longest = max(longest, event.tick - first.setdefault(event.job, event.tick))
    assert longest <= assess(world, policy).span


@given(policies(longest_wait=2), st.integers(1, 3), st.integers(2, 80))
def test_when_one_jobs_retries_can_outlive_the_key_some_world_shows_it(policy, delay, horizon):
    policy = replace(policy, keyed=True, sends_per_key=None, attempts=min(policy.attempts or 4, 4))
    silent = World(jobs=1, delay=delay, horizon=horizon, request_loss=0, ack_outage=Outage(0, 999))
    span = assess(silent, policy).span
    assume(span)
    world = replace(silent, retention=span)
    assert not assess(world, policy).safe
    assert has_duplicate(world, policy, 5000)
