import json
from dataclasses import replace
from fractions import Fraction
from math import inf

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from helpers import EXAMPLES, SMALL, write
from receipt_gap import Outage, Policy, World, history
from receipt_gap.published import kernel
from receipt_gap.published.window import assess
from receipt_gap.service import runs
from receipt_gap.service.worst import assessment
from strategies import extended_worlds, heartbeats, policies, services, stacks

TEMPORAL = ["window", "--client", "temporal", "--timeout", "30s", "--retention", "sqs-fifo"]
TEMPORAL += ["--key", "per-operation", "--queue-wait", "0s"]
STATED = "--client temporal --timeout 1s --attempts 2 --key per-operation --queue-wait 9s"
CACHE = "design: cache, processing: 1ms"
STEADY_CACHE = f"{CACHE}, crash: 0, error_after_effect: 0"


def has_duplicate(world, policy, seeds):
    return kernel.outcomes(world, policy, range(seeds))[1].any()


def test_temporal_against_sqs(cli):
    done = cli(*TEMPORAL, "--attempts", 10, "--delay", "2s", "--json")
    answer = json.loads(done.out)
    assert (done.code, answer["safe"], answer["max_safe_attempts"]) == (1, False, 7)
    assert [answer["leaves"][n - 1]["latest"] for n in (7, 8, 10)] == [243, 337, 597]
    assert answer["shortest_safe_retention"] == 599


def test_it_says_when_no_retention_is_safe(cli):
    assert "Shortest retention that is safe: 597.001s" in cli(*TEMPORAL, "--attempts", 10).out
    without_a_key = cli(*TEMPORAL, "--attempts", 10, "--key", "none").out
    assert "No finite retention makes this safe." in without_a_key
    assert "Shortest retention" not in without_a_key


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


@pytest.mark.parametrize(
    ("options", "span"),
    [
        # Its waits are 300 s and 600 s, since the cap is 100 times the first.
        (
            "--client temporal --timeout 10s --attempts 3 --backoff base=5min --retention sqs-fifo",
            920,
        ),
        ("--client botocore-standard --key per-call --attempts 5 --retention sqs-fifo", 555),
        ("--client stripe-python --retention 5min", 401.5),
        ("--client openai-python --key per-call --retention 1205s", 1216.5),
        ("--timeout 1.4s --attempts 10 --key per-operation --retention 12s --tick 1s", 12.6),
        (
            "--timeout 1s --attempts 2 --key per-operation --retention 1min --wrapper 5 "
            "--wrapper-wait 15s",
            69,
        ),
    ],
)
def test_the_whole_of_the_worst_case_counts(cli, options, span):
    done = cli("window", *options.split(), "--json")
    answer = json.loads(done.out)
    assert (done.code, answer["causes"], answer["span"]) == (1, ["outlives-key"], span)


@pytest.mark.parametrize(
    ("options", "assumed"),
    [
        ("--client stripe-python --retention stripe", "StripeClient sends once"),
        ("--client stripe-python --retention stripe", "reply that trickles"),
        (f"{STATED} --retention nats-jetstream", "task queue"),
        (f"{STATED} --retention nats-jetstream", "MaxAge"),
        ("--client botocore-standard --key per-call --retention dynamodb", "counts retries"),
        (
            "--timeout 1s --attempts 2 --key per-operation --retention 1min --wrapper 5",
            "add up to 51s",
        ),
    ],
)
def test_a_safe_verdict_says_what_it_assumes(cli, options, assumed):
    done = cli("window", *options.split())
    assert done.code == 0 and assumed in " ".join(done.out.split())


def test_powertools_releases_its_record_on_an_error(cli):
    options = "--timeout 9s --attempts 2 --key per-operation --retention lambda-powertools --json"
    done = cli(
        "window", *options.split(), "--against", "error", "--processing", "1s", "--lease", "1h"
    )
    assert (done.code, json.loads(done.out)["causes"]) == (1, ["error"])


def judged(cli, defaults, policy):
    text = f"{SMALL}tick: 1ms\ndefaults: {{{defaults}}}\npolicies: [{{name: p, {policy}}}]"
    return json.loads(cli("window", write(text), "--json").out)["stacks"][0]


def test_an_ordinary_safe_stack_is_called_safe(cli):
    answer = judged(
        cli,
        "jobs: 30000, job_interval: 20ms, delay: 50ms, retention: 2min",
        "attempts: 6, timeout: 2s, backoff: {base: 100ms, jitter: full}, key: per-operation",
    )
    assert (answer["safe"], answer["most_sends"], answer["longest_job"]) == (True, 6, 15.1)


@pytest.mark.parametrize(
    ("receiver", "causes"),
    [
        ("design: cache, processing: 900ms", []),
        ("design: cache, processing: 1100ms", ["overlap"]),
        ("design: cache, processing: 900ms, connection_breaks: 1e-9", ["overlap"]),
        ("design: cache, processing: 900ms, workers: 1", ["overlap", "may-queue"]),
        ("design: redis-lock, lease: 3s, processing: 2s", []),
        ("design: redis-lock, lease: 1.5s, processing: 2s", ["slow"]),
        ("design: redis-lock, lease: 3s, error_after_effect: 1e-9", ["error"]),
        ("design: redis-lock, lease: 3s, crash: 1e-9", ["crash"]),
        ("design: redis-lock, lease: 1h, crash: 1e-9", []),
        ("design: unique-row, processing: 2s, crash: 1%, error_after_effect: 1%", []),
        ("design: {like: unique-row, stores: 2}", ["separate-stores"]),
    ],
)
def test_the_receivers_design_is_judged_by_the_threats_that_can_happen(cli, receiver, causes):
    layers = "layers: [{attempts: 2, timeout: 5s, key: per-operation}, {attempts: 3, timeout: 1s}]"
    faults = ("crash", "crash_before_effect", "error_after_effect", "error_before_effect")
    faults += ("connection_breaks",)
    receiver += "".join(f", {fault}: 0" for fault in faults if fault not in receiver)
    receiver += "" if "processing" in receiver else ", processing: 0s"
    answer = judged(cli, f"jobs: 100, rate: 1/s, retention: 1min, receiver: {{{receiver}}}", layers)
    assert (answer["causes"], answer["most_sends"]) == (causes, 6)


@pytest.mark.slow
@given(services, stacks, st.booleans(), st.none() | heartbeats)
@settings(max_examples=500)
def test_no_run_of_the_service_model_passes_its_window(world, stack, at_the_edge, heartbeat):
    innermost = replace(stack.layers[-1], heartbeat=heartbeat)
    stack = replace(stack, layers=(*stack.layers[:-1], innermost))
    if at_the_edge:
        outermost = replace(stack.layers[0], key="per-operation")
        stack, world = (
            replace(stack, layers=(outermost, *stack.layers[1:])),
            replace(world, reset_at=None),
        )
        shortest = assessment.retry_window(assessment.assess(world, stack)).shortest_retention
        world = replace(world, retention=None if shortest == inf else shortest)
    window = assessment.retry_window(assessment.assess(world, stack))
    for own in (world, replace(world, ack_loss=Fraction(4, 5))):
        run = runs.run(own, stack, range(9001, 9041), compiled=True, steps=1)
        assert window.causes or not run.totals["duplicates"].any()
        assert max(run.jobs_by["attempts"]) <= window.bounds.sends
        assert run.longest_latency <= window.bounds.longest_job


@pytest.mark.parametrize(
    ("options", "needs"),
    [
        ("--client tenacity --timeout 1s --attempts 2", ["tenacity.key"]),
        ("--client temporal --timeout 1s --attempts 2", ["temporal.queue_wait", "temporal.key"]),
        (
            "--client sqs-consumer --key per-operation --attempts 9",
            ["sqs-consumer.queue_wait", "sqs-consumer.delivers_twice"],
        ),
        *(
            (
                f"--client {name} --key per-operation --queue-wait 1s --delivers-twice no",
                [f"{name}.attempts"],
            )
            for name in ("sqs-consumer", "celery-redis", "kafka-consumer", "nginx")
        ),
        ("--client grpc --timeout 1s --key per-operation", ["grpc.attempts", "grpc.backoff"]),
        ("--client grpc --timeout 1s --attempts 2 --key per-operation", ["grpc.backoff"]),
        (
            "--client grpc --timeout 1s --backoff base=1s,factor=1.0001,cap=1d --key per-operation",
            ["grpc.attempts"],
        ),
        ("--client sidekiq --attempts 2 --timeout 1s --key per-operation", ["sidekiq.queue_wait"]),
        ("--client haproxy --timeout 1s --key per-operation", ["haproxy.connect_timeout"]),
    ],
)
def test_safe_never_rests_on_what_was_not_stated(cli, options, needs):
    words = ["window", *options.split(), "--retention", "24h"]
    done, answer = cli(*words), json.loads(cli(*words, "--json").out)
    assert (done.code, answer["safe"], answer["needs"]) == (3, None, needs)
    assert done.out.startswith("UNKNOWN") and needs[0].partition(".")[2] in done.out.split("\n")[0]


STATED_SQS = "--client sqs-consumer --retention 1h --queue-wait 1min --attempts 10"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("--client sqs-consumer --key per-operation --retention forever", 0),
        (f"{STATED_SQS} --key per-call", 1),
        (f"{STATED_SQS} --key per-call --delivers-twice no", 0),
        (f"{STATED_SQS} --key per-operation", 3),
        (f"{STATED_SQS} --key per-operation --delivers-twice chance=0.1%,after=5min", 0),
        (f"{STATED_SQS} --key per-operation --delivers-twice chance=0.1%,after=55min", 1),
        ("--client grpc --deadline 10s --key per-operation --retention 1min", 0),
        ("--client sqs-consumer --key per-operation --retention 1h --queue-wait 10min", 1),
        ("--client sqs-consumer --attempts 1 --retention forever", 1),  # it can deliver twice
        ("--client grpc --deadline 5s --retention forever", 1),
        ("--client tenacity --timeout 1s --attempts 1 --retention 1h", 0),
    ],
)
def test_presets_at_their_worst(cli, options, code):
    assert cli("window", *options.split()).code == code


@pytest.mark.parametrize(
    ("options", "sends", "span"),
    [
        ("--client grpc --attempts 9 --deadline 1h", 9, 3600),
        ("--client envoy --attempts 10 --timeout 4s", 10, 15),  # the deadline ends connecting too
        ("--client envoy --attempts 9 --timeout 100s --deadline none", 9, 300),  # the idle timeout
        ("--client envoy --attempts 7 --timeout 1s --backoff base=1s --deadline none", 7, 76),
    ],
)
def test_presets_follow_their_makers(cli, options, sends, span):
    answer = json.loads(cli("window", *options.split(), "--retention", "1h", "--json").out)
    assert (answer["most_sends"], answer["span"]) == (sends, span)


@pytest.mark.parametrize(
    ("receiver", "policy", "causes"),
    [
        ("design: cache", "key: per-operation", ["overlap", "crash", "error"]),
        (f"{CACHE}, connection_breaks: 0", "key: per-operation", ["crash", "error"]),
        (STEADY_CACHE, "key: per-call", ["overlap"]),
        (f"{STEADY_CACHE}, connection_breaks: 0", "key: per-call", []),
        (STEADY_CACHE, "key: per-call, retry_on: timeout", []),
        (STEADY_CACHE, "key: per-call, failures: unheard", []),
        ("processing: 1ms, crashes: silent", "retry_on: broken", ["no-key"]),
        (
            "design: {like: redis-lock, recovery: none, on_error: release-any, busy: wait}, "
            "processing: 0s, error_before_effect: 0, error_after_effect: 0",
            "key: per-operation",
            ["crash"],
        ),
        ("processing: 1ms", "retry_on: unavailable", ["no-key"]),
        ("processing: 1ms", "retry_on: error", ["no-key"]),
        ("error_after_effect: 0", "retry_on: error", []),
        ("processing: 1ms", "retry_on: refused", []),
    ],
)
def test_a_fault_that_is_absent_may_happen_and_a_stated_zero_rules_it_out(
    cli, receiver, policy, causes
):
    world = f"jobs: 1, retention: 1h, receiver: {{{receiver}}}"
    assert judged(cli, world, f"attempts: 2, timeout: 1s, {policy}")["causes"] == causes


@pytest.mark.parametrize(("inner", "last_send"), [("stops", 10), ("continues", 14)])
def test_no_retry_leaves_after_the_deadline_unless_an_inner_call_goes_on(cli, inner, last_send):
    answer = judged(
        cli,
        "jobs: 1, delay: 1ms, retention: 1h",
        "layers: [{attempts: 4, timeout: 3s, connect_timeout: 5s, deadline: 10s, key: per-call}, "
        f"{{attempts: 3, timeout: 2s, when_abandoned: {inner}}}]",
    )
    assert answer["span"] == max(row["latest"] for row in answer["leaves"]) == last_send
    assert all(row["earliest"] <= row["latest"] for row in answer["leaves"])


@pytest.mark.parametrize(("timeout_from", "causes"), [("sent", ["overlap"]), ("taken", [])])
@pytest.mark.parametrize(
    "clock", ["timeout: 2s", "timeout: 1h, heartbeat: {every: 1s, timeout: 2s}"]
)
def test_a_wait_for_a_worker_gives_an_overlap_only_if_the_clock_runs(
    cli, clock, timeout_from, causes
):
    receiver = "design: cache, processing: 1s, workers: 2, crash: 0, error_after_effect: 0"
    receiver += ", connection_breaks: 0"
    answer = judged(
        cli,
        f"jobs: 20, job_interval: 0s, retention: 1d, receiver: {{{receiver}}}",
        f"attempts: 2, key: per-operation, {clock}, timeout_from: {timeout_from}",
    )
    assert answer["causes"] == causes


@pytest.mark.parametrize(
    ("receiver", "policy", "is_warned"),
    [
        ("processing: 1s", "preset: sidekiq", True),
        ("steps: [{effect: row}]", "preset: celery-redis", True),
        ("processing: 1s, crash: 0, crash_before_effect: 0", "preset: sidekiq", False),
        ("processing: 1s", "preset: sidekiq, crashed_jobs: retried", False),
        ("processing: 1s", "layers: [sidekiq, {attempts: 1, timeout: 2s}]", False),
    ],
)
def test_it_warns_of_a_job_that_can_be_lost_with_its_worker(cli, receiver, policy, is_warned):
    assert (
        bool(judged(cli, f"jobs: 1, receiver: {{{receiver}}}", policy)["loses_jobs"]) == is_warned
    )
    assert ("a job can be lost" in cli("window", "study.yaml").out) == is_warned


def test_a_key_that_is_not_forwarded_is_unsafe(cli):
    layers = "{preset: sqs-consumer, key: per-operation}, {preset: stripe-python, key: per-call}"
    answer = judged(cli, "jobs: 1, delay: 1ms, retention: stripe", f"layers: [{layers}]")
    assert answer["causes"] == ["key-changes"]


@pytest.mark.parametrize(
    ("options", "code", "sends", "span"),
    [
        ("--client envoy --attempts 2 --retention 1s", 1, 2, 15),
        ("--client envoy --attempts 2 --retention 16s", 0, 2, 15),
        ("--client envoy --attempts 6 --timeout 3s --deadline 5s --retention 4s", 1, 6, 5),
        ("--client istio --attempts 2 --retention 24h", 3, 2, 20.027),
        ("--client istio --attempts 2 --retention forever", 0, 2, 20.027),
        ("--client botocore-legacy --retention dynamodb", 1, 10, 1165.55),
    ],
)
def test_with_no_design_a_failure_may_come_at_once_or_at_the_last_moment(
    cli, options, code, sends, span
):
    done = cli("window", *options.split(), "--key", "per-operation", "--json")
    answer = json.loads(done.out)
    assert (done.code, answer["most_sends"], answer["span"]) == (code, sends, span)


def test_a_lone_receivers_counterexample_is_in_plain_words(cli):
    options = "--timeout 1s --attempts 2 --key per-operation --retention 1h --design ledger"
    assert (
        "Also, a job can be blocked for good: at receiver, request 1 is admitted; request 1 dies"
    ) in cli("window", *options.split()).out


def test_with_no_design_a_counterexample_has_no_transaction(cli):
    [steps] = json.loads(cli(*TEMPORAL, "--attempts", 10, "--json").out)["violations"].values()
    assert [step.removeprefix("at receiver, ") for step in steps] == [
        "request 1 is admitted",
        "request 1 causes effect",
        "the key expires",
        "request 2 is admitted",
        "request 2 causes effect",
    ]


def test_a_connection_may_break_unless_an_option_says_that_it_never_does(cli):
    options = "window --timeout 9s --attempts 2 --key per-operation --retention 1h --design cache"
    words = [*options.split(), "--processing", "1s"]
    done = cli(*words, "--against", "none")
    assert done.code == 1 and "(--connection-breaks 0)" in done.out
    assert cli(*words, "--against", "none", "--connection-breaks", "0").code == 0
    assert "--connection-breaks" not in cli(*words).out  # a crash would still duplicate
    assert cli(*TEMPORAL, "--attempts", 7, "--connection-breaks", "0").code == 0
    done = cli(*words, "--connection-breaks", "often")
    assert done.code == 2 and "--connection-breaks" in done.err


def test_a_study_file(cli):
    done = cli("window", EXAMPLES / "key-window.yaml", "--json")
    answer = json.loads(done.out)
    assert (done.code, answer["safe"], answer["max_safe_attempts"]) == (1, False, 7)
    assert [stack["safe"] for stack in answer["stacks"]] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--client temporal --retention 5min", "--timeout"),
        (
            "--client grpc --retention 5min",
            "has no deadline, so it would wait for ever; give --dead",
        ),
        ("--client temporl --retention 5min", "did you mean 'temporal'"),
        ("--client stripe-python --retention 300", "needs a unit"),
        ("--client stripe-python --retention 0", "forever"),
        ("--client stripe-python", "--retention"),
        ("--timeout 1s --retention 5min", "--key"),
        ("--client botocore-standard --attempts 4 --retention dynamodb", "--key none"),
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


@pytest.mark.parametrize(
    ("receiver", "verdict"),
    [
        (
            "design: seen-set, processing: 200ms",
            "UNSAFE: a retry can be told that the work is done",
        ),
        ("design: unique-row, processing: 200ms", "SAFE"),
        (
            "design: unique-row, steps: [{effect: order}, commit, {effect: email}]",
            "UNSAFE: a job can be confirmed without email.",
        ),
        ("design: unique-row, steps: [{effect: order}, {effect: email}, commit]", "SAFE"),
    ],
)
def test_work_that_is_confirmed_and_never_done_is_unsafe(cli, receiver, verdict):
    write(
        f"name: t\ntick: 1ms\nseeds: 1\n"
        f"defaults: {{jobs: 1, retention: 24h, receiver: {{{receiver}}}}}\n"
        "policies: [{name: c, attempts: 3, timeout: 5s, key: per-operation}]"
    )
    done = cli("window", "study.yaml")
    assert done.out.startswith(verdict) and done.code == (verdict != "SAFE")


def test_a_harm_that_is_possible_at_best_is_unsafe_whatever_else_is_unknown(cli):
    options = "--client sidekiq --key per-operation --attempts 3 --timeout 30s --retention 24h"
    done = cli("window", *options.split(), "--design", "seen-set", "--processing", "1s", "--json")
    answer = json.loads(done.out)
    assert (done.code, answer["safe"], answer["causes"]) == (1, False, ["lost-work"])
    assert answer["needs"] == ["sidekiq.queue_wait"]  # a duplicate still depends on it
