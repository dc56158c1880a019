"""Systems that are broken, and that no figure or limit may show as sound."""

import pandas as pd
import pytest

from helpers import run_jobs, study, summaries
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.study.measures import CONFIRMED_LATENCIES

SERVICE = "rate: 240/s, receiver: {processing: {mean: 100ms}, workers: 40}"
OUTAGE = "request_outage: {from: 5s, to: 25s}"
FIVE = "attempts: 5, timeout: 1s, backoff: {base: 1s, jitter: full}"


def text(defaults, policy, require="", seeds=4):
    return (
        f"name: t\ntick: 1ms\nseeds: {{first: 9001, count: {seeds}}}\ndefaults: {{{defaults}}}\n"
        f"policies: [{{name: p, {policy}}}]\n" + (f"require: {{{require}}}" if require else "")
    )


def summary(*parts, **named):
    return summaries(text(*parts, **named))[0][0]


def verdicts(*parts, **named):
    return [limit["verdict"] for limit in summary(*parts, **named)["require"]["limits"]]


def per_job(own, measure):
    return own[f"{measure}_per_job"]["mean"]


def test_a_service_that_retries_sink_after_an_outage_has_not_recovered():
    own = summary(f"jobs: 24000, {OUTAGE}, {SERVICE}", FIVE, "recovery_p50: {below: 30s}", 8)
    assert (own["recovery_p50_seconds"], own["worlds_not_recovered"]["share"]) == (None, 1)
    assert (own["require"]["verdict"], own["worlds_still_draining"]) == ("fails", 0)


def test_the_same_outage_is_survived_with_one_attempt():
    own = summary(f"jobs: 24000, {OUTAGE}, {SERVICE}", "attempts: 1, timeout: 1s")
    assert own["recovery_p95_seconds"] == pytest.approx(1, abs=0.1)  # the last timeout


def test_a_storm_behind_a_full_queue_has_not_recovered_though_little_waits():
    world = f"jobs: 24000, {OUTAGE}, {SERVICE}".replace("40}", "40, queue: 300}")
    own = summary(world, "attempts: 9, timeout: 600ms, waits: [1s]")
    assert (own["worlds_not_recovered"]["share"], own["worlds_still_draining"]) == (1, 0)


def test_retries_that_were_always_needed_do_not_count_against_recovery():
    world = "jobs: 9000, rate: 100/s, delay: 1ms, ack_loss: 40%, ack_outage: {from: 30s, to: 35s}"
    assert summary(world, "attempts: 9, timeout: 100ms")["recovery_p95_seconds"] < 1


@pytest.mark.parametrize(
    ("jobs", "words"), [(2500, "not within 20s, still draining"), (1000, "cannot tell")]
)
def test_a_run_that_ends_too_soon_says_so_and_meets_no_limit(jobs, words):
    receiver = "receiver: {processing: 15ms, workers: 1, pause: {from: 10s, to: 30s}}"
    world, limit = f"jobs: {jobs}, job_interval: 20ms, {receiver}", "recovery_p50: {below: 1h}"
    ran = run_jobs(text(world, "attempts: 1", limit, seeds=8))
    assert words in ran.said and "never" not in ran.said
    assert ran.summary()["require"]["verdict"] == "undecided" and "ends too soon" in ran.said


@pytest.mark.parametrize("late", ["", ", late_acks: accepted", ", failures: unheard"])
def test_a_call_that_its_deadline_has_ended_never_succeeds(late):
    limits = "confirmed_per_job: {above: 99%}, latency_p99: {below: 2s}"
    policy = f"attempts: 1, timeout: 1s, deadline: 1s{late}"
    world = "jobs: 999, rate: 9/s, receiver: {processing: 1h}"
    assert verdicts(world, policy, limits) == ["fails", "fails"]


@pytest.mark.parametrize(
    ("policy", "latency"),
    [("", None), ("late_acks: accepted", 5), ("failures: unheard", 5), ("preset: once", 5)],
)
def test_a_late_answer_counts_only_where_it_is_accepted_and_is_then_late(policy, latency):
    own = summary("jobs: 1, receiver: {processing: 5s}", f"attempts: 1, timeout: 1s, {policy}")
    assert own["latency_p50_seconds"] == latency


def test_a_quick_refusal_is_not_a_quick_job():
    world = "jobs: 999, rate: 9/s, receiver: {unavailable: 100%}"
    assert verdicts(world, "attempts: 1", "latency_p99: {below: 2s}") == ["fails"]


@pytest.mark.parametrize(
    ("outer", "inner", "duplicated"),
    [
        ("key: per-operation", "key: per-call", 0.3**3),
        ("key: per-operation", "key: none", 0.3),
        ("key: per-operation", "", 0),
        ("key: none", "", 0.3**3),
        ("key: per-attempt", "key: per-operation", 0),
    ],
)
def test_the_innermost_stated_key_decides(outer, inner, duplicated):
    layers = f"{{preset: sqs-consumer, timeout: 9min, {outer}}}, {{preset: stripe-python, {inner}}}"
    own = summary("jobs: 5e4, rate: 9/s, delay: 1ms, ack_loss: 30%", f"layers: [{layers}]")
    assert per_job(own, "duplicated_jobs") == pytest.approx(duplicated, rel=0.05)


@pytest.mark.parametrize(
    ("receiver", "policy", "duplicated", "missed"),
    [
        ("crash: 5%", "preset: grpc, deadline: 9s", 0.05, 0),
        ("crash: 5%, crashes: silent", "preset: grpc, deadline: 9s", 0, 0),
        ("crash_before_effect: 5%", "attempts: 1", 0, 0.05),
        ("error_after_effect: 5%", "attempts: 2, retry_on: unavailable", 0, 0),
        (
            "error_after_effect: 5%, error_answer: unavailable",
            "attempts: 2, retry_on: unavailable",
            0.05,
            0,
        ),
        ("crash: 5%, unavailable: 20%", "attempts: 2, retry_on: refused", 0, 0.04),
        (
            "processing: 2s",
            "layers: [{attempts: 2, retry_on: unavailable}, "
            "{preset: haproxy, attempts: 1, timeout: 1s}]",
            1,
            0,
        ),
    ],
)
def test_unavailable_can_follow_an_effect(receiver, policy, duplicated, missed):
    own = summary(f"jobs: 5e4, rate: 9/s, receiver: {{{receiver}}}", policy)
    found = [per_job(own, "duplicated_jobs"), per_job(own, "missed")]
    assert found == pytest.approx([duplicated, missed], rel=0.05)


def test_only_the_innermost_layer_can_tell_a_refusal():
    layers = "layers: [{attempts: 2, retry_on: refused}, {attempts: 2, timeout: 1s}]"
    with pytest.raises(InputError, match="only the innermost layer"):
        study(text("jobs: 1, delay: 1ms", layers))


def test_a_slowdown_that_equals_a_surge_still_ties_jobs_together():
    span = "{from: 1s, to: 2s, factor: 2}"
    world = f"jobs: 50, rate: 9/s, surge: {span}, receiver: {{processing: 1s, slowdown: {span}}}"
    assert summary(world, "attempts: 1")["sample"] == "seed"


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("latency_p99: {below: 300}", "300 needs a unit"),
        ("duplicated_jobs_per_job: {below: 5}", "can never fail.*did you mean 5%"),
        ("confirmed_per_job: {above: 99}", "can never be met"),
        ("missed_per_million: {below: 2e6}", "can never fail"),
        ("missed_per_million: {below: 1%}", "limits a count"),
        ("missed: {below: 10}", "at most 9"),
        ("worlds_with_missed_count: {below: 5}", "at most 4"),
        ("recovery: {below: 30s}", "no surge, slowdown, pause or outage"),
    ],
)
def test_a_limit_that_is_ambiguous_or_cannot_fail_is_refused(limit, cause):
    with pytest.raises(InputError, match=f"study.yaml:6: .*{cause}"):
        study(text("jobs: 9, rate: 1/s, delay: 1ms", "attempts: 1", limit))


def test_every_figure_in_results_csv_can_be_limited():
    parts = ("jobs: 9, rate: 1/s, delay: 1ms, ack_outage: {from: 1s, to: 2s}", "attempts: 1")
    names = pd.read_csv(run_jobs(text(*parts)).out / "results.csv").select_dtypes("number")
    names = names.drop(
        columns=["worst_seed", "seeds_needed", "assumes", "near_collapse"], errors="ignore"
    )
    for name in CONFIRMED_LATENCIES:
        names.pop(name)
        with pytest.raises(InputError, match="by failing its slow jobs"):
            verdicts(*parts, f"{name}: {{below: 0.5}}")
    assert len(names.columns) > 140
    for name in (name for name in names if not name.startswith("stale")):  # it has no `overwrites`
        assert len(verdicts(*parts, f"{name}: {{below: 0.5}}")) == 1


def test_nothing_meets_its_limits_on_a_key_that_was_not_stated():
    world, limit = "jobs: 999, rate: 9/s, delay: 1ms, retention: 1h", "duplicates: {below: 99}"
    policy = "preset: tenacity, attempts: 2, timeout: 1s"
    assert verdicts(world, policy, limit) == ["undecided"]
    assert verdicts(world, f"{policy}, key: per-operation", limit) == ["meets"]


@pytest.mark.parametrize(
    ("world", "timeout", "tick"),
    [
        ("rate: 800/s, receiver: {processing: 1.4ms, workers: 1}", "1s", "100us"),
        ("rate: 400/s, receiver: {processing: {p50: 1.4ms, p99: 2ms}, workers: 1}", "1s", "100us"),
        ("job_interval: 1.55ms, receiver: {processing: 2ms, workers: 1}", "1s", "10us"),
        ("rate: 1/s, receiver: {processing: 100ms}", "99.6ms", "100us"),
    ],
)
def test_a_tick_that_would_change_the_answer_is_refused_with_one_that_would_not(
    world, timeout, tick
):
    written = text(f"jobs: 99, {world}", f"attempts: 2, timeout: {timeout}")
    with pytest.raises(InputError, match=f"study.yaml:2: .*use `tick: {tick}`"):
        study(written)
    assert study(written.replace("tick: 1ms", f"tick: {tick}")).runs == 4


def test_a_slowly_growing_backoff_keeps_its_numbers_small():
    policy = "attempts: 5, timeout: 1s, backoff: {base: 1s, factor: 1.001}"
    [stack] = study(text("jobs: 1, delay: 1ms", policy)).settings[0].policies
    low, _ = stack.layers[0].wait_table[-1]
    assert low.denominator.bit_length() < 300 and low == pytest.approx(1000 * 1.001**9999)


def test_the_latency_of_confirmed_jobs_is_given_where_too_many_fail_for_a_quantile_of_all():
    figures = summary(
        "jobs: 999, rate: 9/s, receiver: {processing: 2s, unavailable: 60%}", "attempts: 1"
    )
    assert figures["latency_p50_seconds"] is None
    assert figures["confirmed_latency_p50_seconds"] == figures["confirmed_latency_p99_seconds"] == 2
