"""The service model against answers that come from outside it."""

from math import factorial

import pytest

from helpers import EXAMPLES, compute, study, summaries
from receipt_gap.model import Policy, World
from receipt_gap.service import runs
from receipt_gap_workflow.study.measures import MEASURES
from receipt_gap_workflow.study.service.events import events_of
from receipt_gap_workflow.study.settings import PublishedSetting

HEAD = "name: t\ntick: 1ms\nseeds: {first: 9001, count: 4}\n"
MANY = "jobs: 250000, rate: 100/s"
KEYED = "key: per-operation, late_acks: ignored"


def text(defaults, policy):
    return f"{HEAD}defaults: {{{defaults}}}\npolicies: [{{name: p, {policy}}}]"


def summary(defaults, policy):
    return summaries(text(defaults, policy))[0][0]


def per_job(row, measure):
    return row[f"{measure}_per_job"]["mean"]


def event_log(defaults, policy):
    [point] = study(text(f"jobs: 1, {defaults}", policy)).settings
    return events_of(*point.cases, 9001, 0)


def when(events, kind, **fields):
    chosen = (e for e in events if e.type == kind and e._replace(**fields) == e)
    return [(e.tick - 1) / 1000 for e in chosen]


@pytest.mark.parametrize(("timeout", "share"), [("2.5s", 0.01), ("1s", 0.052)])
def test_the_share_duplicated_is_the_share_of_work_past_the_timeout(timeout, share):
    receiver = "receiver: {processing: {p50: 120ms, p99: 2.5s, max: 30s}}"
    row = summary(f"{MANY}, {receiver}", f"attempts: 2, timeout: {timeout}, late_acks: ignored")
    assert per_job(row, "duplicated_jobs") == pytest.approx(share, rel=0.03)


def test_work_that_outlasts_the_retries_is_reported_as_a_failure():
    world, client = (
        "receiver: {processing: 40s, design: ledger}",
        f"attempts: 3, timeout: 30s, {KEYED}",
    )
    quick = event_log(world, f"{client}, waits: [500ms]")
    assert when(quick, "timeout") == [30] and when(quick, "in-progress") == [30.5, 31]
    assert when(quick, "return", answer="in_progress") == [31] and when(quick, "delivered") == [40]
    patient = event_log(world, f"{client}, waits: [15s]")
    assert when(patient, "suppressed") == when(patient, "return", answer="success") == [45]


@pytest.mark.parametrize("work", ["processing: 10s", "steps: [{work: 10s}, {effect: row}]"])
@pytest.mark.parametrize(
    ("design", "loss_of_claim"),
    [("lease", "lease: 8s"), ("ledger", "reset_at: 8s")],
    ids=["lapse", "reset"],
)
def test_a_held_request_hears_as_soon_as_an_earlier_owner_completes_its_key(
    work, design, loss_of_claim
):
    """Sends leave at 0, 8.5 and 9.5 s. The second takes the claim, and the first ends at 10 s."""
    in_world, in_receiver = ("", loss_of_claim) if design == "lease" else (f"{loss_of_claim},", "")
    world = (
        f"{in_world} receiver: {{{work}, design: {{like: {design}, busy: wait}}, {in_receiver}}}"
    )
    events = event_log(world, f"attempts: 3, timeout: 1s, waits: [7.5s, 0s], {KEYED}")
    assert when(events, "admitted") == [0, 8.5]
    assert when(events, "return", answer="success") == [10]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_request_held_behind_a_dead_owner_hears_of_an_earlier_owners_success(compiled):
    """The first send ends at 10 s, and the second, which takes its claim, at 9 s. Each may die."""
    receiver = (
        "slowdown: {from: 0s, to: 1s, factor: 10}, "
        "processing: 1s, crash: 50%, crashes: silent, lease: 8s, design: {like: lease, busy: wait}"
    )
    client = f"attempts: 3, timeout: 1s, waits: [7s, 500ms], {KEYED}"
    [case] = study(text(f"jobs: 400, job_interval: 0s, receiver: {{{receiver}}}", client)).cases
    run = runs.run(case.setting.world, case.policy, range(9001, 9002), compiled)
    assert set(run.latencies) == {9000, 10_000}
    assert run.unanswered / 400 == pytest.approx(0.25, abs=0.07)  # Both must die.


def test_layers_multiply():
    layers = ", ".join(f"{{attempts: {n}, timeout: 1h}}" for n in (3, 3, 5))
    row = summary("jobs: 1, receiver: {unavailable: 100%}", f"layers: [{layers}]")
    assert (row["attempts"]["mean"], row["delivered"]["max"], row["latency_max_seconds"]) == (
        45,
        0,
        None,
    )


@pytest.mark.parametrize(
    ("design", "duplicates", "unconfirmed", "missed"),
    [
        ("redis-lock", 0.3 + 0.3**2 + 0.3**3, 0.3**4, 0),
        ("stored-errors", 0, 0.3, 0),
        ("unique-row", 0, 0, 0.3**4),
    ],
)
def test_errors_after_the_effect(design, duplicates, unconfirmed, missed):
    receiver = f"receiver: {{error_after_effect: 30%, design: {design}, lease: 1s}}"
    row = summary(f"{MANY}, retention: 1h, {receiver}", f"attempts: 4, timeout: 1s, {KEYED}")
    measured = [per_job(row, measure) for measure in ("duplicates", "unconfirmed", "missed")]
    assert measured == pytest.approx([duplicates, unconfirmed, missed], rel=0.04)


def test_separate_stores():
    world = f"{MANY}, ack_loss: 1, receiver: {{design: {{like: ledger, stores: 3}}}}"
    row = summary(world, f"attempts: 4, timeout: 1s, {KEYED}")
    assert 1 + per_job(row, "duplicates") == pytest.approx(3 * (1 - (2 / 3) ** 4), rel=0.002)


def test_the_queue_is_m_m_c_k():
    workers, places, load = 3, 7, 2.7
    weights = [
        load**n / (factorial(min(n, workers)) * workers ** max(n - workers, 0))
        for n in range(places + 1)
    ]
    refused = weights[-1] / sum(weights)
    in_system = sum(n * weight for n, weight in enumerate(weights)) / sum(weights)
    receiver = f"receiver: {{processing: {{mean: 1s}}, workers: 3, queue: {places - workers}}}"
    queueing = study(text(f"jobs: 250000, rate: 2.7/s, {receiver}", "attempts: 1"))
    [measured] = compute(queueing.settings[0], queueing.seeds, compiled=True).measured
    assert measured.totals["missed"].sum() / 1e6 == pytest.approx(refused, rel=0.02)
    seconds = sum(ticks * jobs for ticks, jobs in measured.latencies.items()) / 1e9
    assert seconds == pytest.approx(in_system / load, rel=0.015)  # Little's law


def test_the_checkout_table():
    rows = [row for [row] in summaries((EXAMPLES / "checkout.yaml").read_text())]
    assert [1e6 * per_job(row, "duplicates") for row in rows] == pytest.approx(
        [52_800, 1000, 0, 0], rel=0.1
    )
    assert [1e6 * per_job(row, "unconfirmed") for row in rows] == pytest.approx(
        [0, 0, 1000, 0], rel=0.1
    )
    assert [per_job(row, "attempts") for row in rows] == pytest.approx(
        [1.077, 1.216, 1.231, 1.103], abs=0.004
    )
    assert [row["latency_p99_seconds"] for row in rows] == pytest.approx(
        [1.38, 30, 30, 2.49], rel=0.02
    )


@pytest.mark.slow
def test_the_storm_table():
    plain, dropping = summaries((EXAMPLES / "retry-storm.yaml").read_text())
    rows = [*plain, dropping[1]]
    assert [per_job(row, "confirmed") for row in rows] == pytest.approx(
        [0.85, 0.2, 0.9, 1], abs=0.01
    )
    assert [per_job(row, "attempts") for row in rows] == pytest.approx(
        [1.35, 8.2, 1.002, 1.36], rel=0.015
    )
    recoveries = [row["recovery_p50_seconds"] for row in rows]
    assert recoveries.pop(1) is None
    assert recoveries == pytest.approx([34, 7.5, 14], rel=0.06)
    assert [row["worlds_not_recovered"]["share"] for row in rows] == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("keyed", "late"), [(False, "accepted"), (False, "ignored"), (True, "accepted")]
)
def test_agreement_with_the_published_model_where_they_overlap(keyed, late):
    world = World(jobs=1, horizon=40, budget=None, retention=9)
    policy = Policy(
        "p", attempts=5, waits=((0, 3),), keyed=keyed, accepts_late_acks=late == "accepted"
    )
    seeds = range(9001, 39_001)
    theirs = compute(PublishedSetting("", {}, world, (policy,)), seeds, compiled=True).values[0]
    [point] = study(
        text(
            "jobs: 1, horizon: 40ms, request_loss: 0.2, ack_loss: 0.4, delay: 6ms, retention: 9ms",
            f"attempts: 5, timeout: 8ms, late_acks: {late}, backoff: {{base: 3ms, factor: 1, "
            f"jitter: full}}, key: {'per-operation' if keyed else 'none'}",
        )
    ).settings
    ours = compute(point, seeds, compiled=True).values[0]
    for measure, one, other in zip(MEASURES, ours, theirs, strict=False):
        for value in {*one.tolist(), *other.tolist()}:
            assert (one == value).mean() == pytest.approx((other == value).mean(), abs=0.015), (
                measure
            )


@pytest.mark.parametrize(
    ("policy", "duplicates"),
    [
        ("attempts: 4", 0.5 + 0.5**2 + 0.5**3),
        ("attempts: 4, key: per-attempt", 0.5 + 0.5**2 + 0.5**3),
        ("attempts: 2, key: per-call, wrapper: {attempts: 3}", 0.5**2 + 0.5**4),
        ("attempts: 2, key: per-operation, wrapper: {attempts: 3}", 0),
    ],
)
def test_how_far_a_key_reaches(policy, duplicates):
    row = summary(f"{MANY}, delay: 5ms, ack_loss: 0.5", f"timeout: 1s, {policy}")
    assert per_job(row, "duplicates") == pytest.approx(duplicates, rel=0.01)


def test_a_wrapper_in_an_outage():
    [[per_call, per_operation]] = summaries((EXAMPLES / "wrapper-in-an-outage.yaml").read_text())
    assert per_call["duplicated_jobs"]["mean"] == pytest.approx((300 - 161.25) * 50, abs=10)
    assert per_operation["duplicated_jobs"]["max"] == 0


def test_the_wait_starts_when_the_timeout_ends():
    sends = when(
        event_log(
            "delay: 1ms, ack_loss: 1", "preset: temporal, key: none, timeout: 30s, attempts: 10"
        ),
        "send",
    )
    assert (sends[6], sends[7], sends[9], len(sends)) == (243, 337, 597, 10)


@pytest.mark.parametrize(
    ("outer", "inner", "sends"),
    [
        ("", "", [0, 1, 2]),
        ("", ", when_abandoned: stops", [0, 1]),
        ("", ", deadline: 1.2s", [0, 1]),
        ("", ", retry_on: [error]", [0]),
        ("", ", quota: {capacity: 3, cost: 2, refund: 1}", [0, 1]),
        (", late_acks: accepted", ", when_abandoned: stops", [0, 1, 2]),
    ],
)
def test_what_ends_an_inner_call(outer, inner, sends):
    outer = f"{{attempts: 1, timeout: 1.5s{outer or ', late_acks: ignored'}}}"
    layers = f"layers: [{outer}, {{attempts: 3, timeout: 1s{inner}}}]"
    assert when(event_log("receiver: {processing: 1h}", layers), "send") == sends


def test_a_queue_hears_no_failure_and_waits_out_its_timeout():
    events = event_log("receiver: {unavailable: 1}", "attempts: 3, timeout: 30s, failures: unheard")
    assert when(events, "send") == [0, 30, 60]


def test_a_slowdown_a_pause_and_a_surge():
    spans = "slowdown: {from: 0s, to: 1s, factor: 3}, pause: {from: 2s, to: 12s}"
    assert when(
        event_log(f"receiver: {{processing: 1s, {spans}}}", "attempts: 1"), "delivered"
    ) == [13]
    surge = "surge: {from: 1001ms, to: 2001ms, factor: 4}"
    [point] = study(text(f"jobs: 7, job_interval: 1s, delay: 1ms, {surge}", "attempts: 1")).settings
    ready = [when(events_of(*point.cases, 9001, job), "ready")[0] for job in range(7)]
    assert ready == [0, 1, 1.25, 1.5, 1.75, 2, 3]


def test_jobs_that_are_ready_together_do_not_queue_to_be_sent():
    row = summary("jobs: 5000, job_interval: 0s, delay: 1ms", "attempts: 1")
    assert row["latency_max_seconds"] == 0.002


def test_latency_quantiles_are_within_one_per_cent():
    row = summary(f"{MANY}, receiver: {{processing: {{min: 1min, max: 101min}}}}", "attempts: 1")
    measured = [row[f"latency_p{share}_seconds"] for share in (50, 90, 99)]
    assert measured == pytest.approx([51 * 60, 91 * 60, 100 * 60], rel=0.01)


def test_work_that_ends_as_its_timeout_does_is_in_time_and_a_key_has_gone_as_it_ends():
    events = event_log("receiver: {processing: 1s}", "attempts: 2, timeout: 1s")
    assert (when(events, "ack"), when(events, "timeout")) == ([1], [])
    lost = "ack_loss: 1, receiver: {processing: 1s, design: cache}"
    for retention, duplicates in (("1s", [3]), ("1001ms", [])):
        events = event_log(f"{lost}, retention: {retention}", f"attempts: 2, timeout: 2s, {KEYED}")
        assert when(events, "duplicate") == duplicates


def test_a_worker_is_fenced_only_once_its_claim_is_taken_and_then_answers_in_progress():
    slow = "receiver: {processing: 3s, design: fenced, lease: 1s}"
    assert when(event_log(slow, f"attempts: 1, timeout: 9s, {KEYED}"), "delivered") == [3]
    events = event_log(slow, f"attempts: 2, timeout: 2s, {KEYED}")
    assert when(events, "fenced") == when(events, "ack-ignored", answer="in_progress") == [3]
    assert when(events, "delivered") == [5]


@pytest.mark.parametrize(("design", "done"), [("ledger", [3]), ("fenced, lease: 9s", [])])
def test_a_reset_drops_a_claim_and_its_work_goes_on_unless_it_is_fenced(design, done):
    world = f"reset_at: 1s, receiver: {{processing: 3s, design: {design}}}"
    events = event_log(world, f"attempts: 1, timeout: 9s, {KEYED}")
    assert when(events, "delivered") == when(events, "completed") == done
