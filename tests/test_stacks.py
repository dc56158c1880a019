"""Real retry stacks against answers worked out by hand."""

import pytest
from receipt_gap_workflow.study import MEASURES

from helpers import EXAMPLES, study
from receipt_gap.model import Sender, history
from receipt_gap_workflow.engines import compute
from receipt_gap_workflow.inputs.study_file import read_study

TIMED = "name: t\nseeds: 1\ntick: 1ms\n"


def point_of(policy, defaults="jobs: 1, delay: 1ms"):
    return study(f"{TIMED}defaults: {{{defaults}}}\npolicies: [{policy}]").points[0]


def means(point, measure, seeds):
    return compute(point, seeds, compiled=True)[:, MEASURES.index(measure)].mean(axis=1)


@pytest.mark.parametrize(
    ("policy", "per_job"),
    [
        ("{name: p, attempts: 4, timeout: 1s}", 0.5 + 0.5**2 + 0.5**3),
        ("{name: p, attempts: 4, timeout: 1s, key: per-attempt}", 0.5 + 0.5**2 + 0.5**3),
        (
            "{name: p, attempts: 2, timeout: 1s, key: per-call, wrapper: {attempts: 3}}",
            0.5**2 + 0.5**4,
        ),
        ("{name: p, attempts: 2, timeout: 1s, key: per-operation, wrapper: {attempts: 3}}", 0),
    ],
)
def test_duplicates_per_job(policy, per_job):
    point = point_of(policy, "jobs: 1000, job_interval: 10ms, delay: 5ms, ack_loss: 0.5")
    [mean] = means(point, "duplicates", range(1000, 1500))
    assert mean / 1000 == pytest.approx(per_job, rel=0.01)


def test_a_wrapper_in_an_outage():
    outage = read_study(EXAMPLES / "wrapper-in-an-outage.yaml")
    per_call, per_operation = means(outage.points[0], "duplicated_jobs", outage.seeds)
    assert per_call == pytest.approx((300 - 161.25) * 50, abs=10)
    assert per_operation == 0


def test_a_wrapper_is_a_longer_table():
    [policy] = point_of(
        "{name: p, attempts: 2, timeout: 1s, key: per-call, backoff: {base: 100ms, jitter: equal},"
        " wrapper: {attempts: 5, backoff: {base: 1s, factor: 3, cap: 5s}}}"
    ).policies
    inner = (50, 100)
    outer = [(wait, wait) for wait in (1000, 3000, 5000, 5000)]
    assert policy.attempts == 10
    assert [policy.wait_before(n) for n in range(1, 10)] == [
        w for o in outer for w in (inner, o)
    ] + [inner]
    assert [policy.key_of(n) for n in range(10)] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]


def test_the_wait_starts_when_the_timeout_ends():
    point = point_of(
        "{preset: temporal, timeout: 30s, attempts: 10}", "jobs: 1, delay: 1ms, ack_loss: 1"
    )
    sends = [
        (e.tick - 1) // 1000 for e in history(point.world, *point.policies) if e.type == "send"
    ]
    assert (sends[6], sends[7], sends[9], len(sends)) == (243, 337, 597, 10)


@pytest.mark.parametrize(
    ("own", "setting", "ticks"),
    [(", timeout: 1s", ", timeout: 2s", 1000), ("", ", timeout: 2s", 2000), ("", "", 80_000)],
)
def test_the_policys_timeout_wins_then_the_settings_then_the_presets(own, setting, ticks):
    point = point_of(f"{{preset: stripe-python{own}}}", f"jobs: 1, delay: 1ms{setting}")
    assert (point.policies[0].timeout or point.world.timeout) == ticks


def test_a_timed_study_inherits_no_frozen_default():
    point = point_of("{preset: keyed, attempts: 2, timeout: 1s}")
    world = point.world
    assert (world.budget, world.horizon, world.request_loss, world.ack_loss) == (None, None, 0, 0)
    assert point.policies[0].cost == 1


def test_a_finer_tick_adds_no_steps(monkeypatch):
    steps, next_chance = [], Sender.next_chance
    monkeypatch.setattr(Sender, "next_chance", lambda s, t: steps.append(t) or next_chance(s, t))
    point = point_of("stripe-python", "jobs: 50, job_interval: 1h, delay: 1s, ack_loss: 0.5")
    events = history(point.world, *point.policies)
    assert len(steps) <= 2 * len(events) and steps[-1] > 10**8
