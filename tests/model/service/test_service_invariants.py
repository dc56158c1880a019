"""What must be true of any run of the service model."""

import random
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings

import simpy_service
from graphs import drawn_graph
from helpers import EXAMPLES, SMALL, compute, study
from receipt_gap.lab import machine
from receipt_gap.lab.designs import CHOICES, Design
from receipt_gap.lab.scenario import USUAL
from receipt_gap.service import runs
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.engine import agenda, draws, pools, state
from receipt_gap.service.engine.measurements import MAX_JOB_SENDS
from receipt_gap.service.engine.setup import rules_of
from receipt_gap.service.receivers import Receiver
from receipt_gap.service.senders import Layer, Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.errors import InputError
from receipt_gap_workflow.stats.tally import TALLY, tally
from receipt_gap_workflow.study.service.events import job_events
from receipt_gap_workflow.study.settings import ServiceSetting
from receipt_gap_workflow.study.study_file import read_study
from strategies import seeds, services, stacks, workable


def watched(world, stack, seed, compiled=False):
    watch = runs.Watch(range(world.jobs), lists_jobs=True)
    return runs.run(world, stack, range(seed, seed + 1), compiled, watch=watch)


@given(services, stacks, seeds)
@settings(max_examples=300)
def test_interpreted_equals_compiled(world, stack, seed):
    np.testing.assert_equal(
        *(tuple(watched(world, stack, seed, compiled)) for compiled in (False, True))
    )


@given(services, stacks, seeds)
@settings(max_examples=400)
def test_every_send_is_accounted_for_and_no_effect_lacks_an_admission(world, stack, seed):
    run = watched(world, stack, seed)
    events, sends = job_events(run.events, world), {}
    for event in (e for e in events if e.layer is None and e.job is not None):
        if event.type not in ("lapsed", "expired"):  # those are told under the record's owner
            sends.setdefault((event.job, event.attempt), []).append(event)
    fates = {"request-lost", "ack-lost", "ack", "ack-ignored", "dropped"}
    is_silent = world.receiver.crashes == "silent" and not stack.layers[-1].loses_crashed_jobs
    fates |= {"crash"} if is_silent else set()
    for send_events in sends.values():
        kinds = [event.type for event in send_events]
        held_for_good = (kinds[-1], send_events[-1].until) == ("held", None)
        assert kinds[0] == "send" and sum(kind in fates for kind in kinds) + held_for_good == 1
        effects = [n for n, kind in enumerate(kinds) if kind in ("delivered", "duplicate")]
        assert len(effects) <= 1 and all("admitted" in kinds[:n] for n in effects)

    seen = Counter(event.type for event in events)
    totals = {name: by_seed[0] for name, by_seed in run.totals.items()}
    assert (totals["attempts"], totals["duplicates"]) == (len(sends), seen["duplicate"])
    assert totals["delivered"] == seen["delivered"] == world.jobs - totals["missed"]
    assert run.latencies.total() + run.unanswered == seen["ready"] == world.jobs
    assert len(sends) <= (len(sends) if world.budget is None else world.budget)
    work = [(e.tick, e.until) for e in events if e.type == "admitted"]
    busiest = max((sum(a <= at < b for a, b in work) for at, _ in work), default=0)
    assert busiest <= (world.receiver.workers or busiest)


@given(services, stacks, seeds)
@settings(max_examples=60)
def test_sharding_changes_nothing(world, stack, seed):
    point, shard = ServiceSetting("", {}, world, (stack,)), range(seed // 2, seed // 2 + 7)
    whole, first, rest = (
        tally(compute(point, part, True, steps=16), (), True)
        for part in (shard, shard[:2], shard[2:])
    )
    assert TALLY.write(replace(first + rest, block_hashes=whole.block_hashes)) == TALLY.write(whole)


@pytest.mark.slow
def test_reusing_a_row_changes_nothing(monkeypatch):
    """A number that outlived its row would tie a result to the seeds that shared its shard."""

    def results():
        return [tuple(runs.run(*drawn_graph(n), range(100, 102), False)) for n in range(100, 200)]

    def new_row(_, pool, *limits):
        pool.used += 1
        return pool.used

    reusing = results()
    monkeypatch.setattr(pools, "_take", new_row)
    monkeypatch.setattr(runs, "_still_in_use", lambda _: [])
    np.testing.assert_equal(reusing, results())


DECISIONS = {"admitted": "admitted", "suppressed": "replayed", "acknowledged": "acknowledged"}
DECISIONS |= {"in-progress": "blocked", "held": "blocked"}


def disagreements_with_the_lab(world, stack, seed):
    """Each of one job's events is put to the lab, which has no clock, as the step that it is."""
    design = replace(world.receiver.design, expires="yes")
    run = watched(world, stack, seed)
    events = [e for e in job_events(run.events, world) if e.layer is None]
    keys = [str(e.key) for e in events if e.type == "send"]
    lab = machine.Machine(design, [USUAL["first"]._replace(key=key) for key in keys])
    shared, phases = lab.empty, [machine.NEW] * len(keys)

    # The lab takes a held request's next look in the same step, where a run has two events.
    first_look = machine.Machine(replace(design, busy="refuse"), lab.requests)

    def step(kind, event):
        nonlocal shared
        action = machine.Action(kind, event.attempt, event.store)
        rules = first_look if event.type == "held" else lab
        shared, phases[event.attempt], result = rules.step(shared, phases[event.attempt], action)
        return result

    def lapse_or_expire_by(now):
        for event in events:
            if event.type in ("lapsed", "expired") and event.tick == now and event not in done:
                record = lab.record_of(shared, event.attempt, event.store)
                if record and (event.type == "expired") == record.completed:
                    done.append(event)
                    step({"lapsed": "lapse", "expired": "expire"}[event.type], event)

    done = []
    for event in events:
        if event.type in ("lapsed", "expired") or event.type in DECISIONS:
            lapse_or_expire_by(event.tick)
        if event.type in DECISIONS:
            phases[event.attempt] = machine.NEW  # a held request comes again
            if (result := step("claim", event)) != DECISIONS[event.type]:
                yield event, result
        elif event.type in ("delivered", "duplicate", "repeat-ignored", "fenced"):
            if (step("effect", event) == "fenced") != (event.type == "fenced"):
                yield event, "fenced"
        elif event.type in ("error", "crash"):
            step("fail" if event.type == "error" else "lose", event)
        elif event.type in ("ack", "ack-lost", "ack-ignored"):
            assert not phases[event.attempt].is_running
        if event.type in ("completed", "delivered", "duplicate", "repeat-ignored"):
            later = [e.type for e in events if e.attempt == event.attempt]
            if not {"error", "crash"} & set(later):
                step("complete", event)
    if sum(shared.effects) != run.jobs["effects"][0]:
        yield "effects", sum(shared.effects)


def harsh_case(dice):
    """Timeouts, leases and keys about as long as the work, so that every rule is met often."""
    switches = {name: dice.choice([values[0], *values]) for name, values in CHOICES.items()}
    switches |= {"admission": "atomic", "provider_key": dice.choice(["none", "none", "lasting"])}
    receiver = Receiver(
        processing=Distribution("uniform", (0, 20)),
        **{name: Fraction(1, 5) for name in ("error_before_effect", "error_after_effect", "crash")},
        workers=dice.choice([None, 2]),
        design=workable(Design(**switches, stores=dice.choice([1, 1, 2]))),
        lease=dice.randint(1, 25),
    )
    world = ServiceWorld(
        1, ack_loss=Fraction(1, 2), retention=dice.randint(1, 40), receiver=receiver
    )
    key = dice.choice(["per-operation", "per-call", "per-attempt"])
    inner = Layer("inner", attempts=4, timeout=dice.randint(2, 12), waits=((0, 8),), key=key)
    return world, Stack("", (Layer("outer", attempts=2, timeout=dice.randint(9, 60)), inner))


def test_the_lab_makes_the_same_decisions():
    dice = random.Random(9001)
    for seed in range(9001, 11_001):
        case = harsh_case(dice)
        assert list(disagreements_with_the_lab(*case, seed)) == [], (case, seed)


def test_policies_get_the_same_random_draws():
    world = ServiceWorld(jobs=200, job_interval=9, request_loss=Fraction(1, 2))
    stacks = [Stack("", (Layer("", attempts=n, timeout=3),)) for n in (1, 4)]
    once, again = (watched(world, stack, 9001).jobs for stack in stacks)
    assert ((again["sends"] > 1) == (once["effects"] == 0)).all() and 70 < once[
        "effects"
    ].sum() < 130


def test_draws_do_not_repeat_across_seeds_and_a_tiny_chance_is_kept():
    rolls = {
        draws.roll(draws.mix(draws.mix(0, seed), job), 0, draws.REQUEST_LOSS)
        for seed in range(600)
        for job in range(500)
    }
    assert len(rolls) == 300_000  # 32 bits would repeat about ten times
    world = ServiceWorld(jobs=1, request_loss=Fraction("1.25e-10"))
    below = rules_of(world, Stack("", (Layer("", attempts=1),))).services[0].request_lost_below
    assert below / 2**62 == pytest.approx(1.25e-10)


@pytest.mark.parametrize(
    ("defaults", "policy", "cause"),
    [
        (
            "jobs: 3e6, job_interval: 1ms, receiver: {processing: 1h, workers: 1}",
            "attempts: 1",
            f"limit of {state.MAX_CALLS:,} calls",
        ),
        (
            "jobs: 1, horizon: 1h, receiver: {processing: 1h, workers: 1, queue: 0, "
            "pause: {from: 0s, to: 1s}}",
            "attempts: unlimited, timeout: 1s",
            f"limit of {MAX_JOB_SENDS:,} sends",
        ),
        (
            "jobs: 1, receiver: {unavailable: 1}",
            f"layers: [{', '.join(['{attempts: 100, timeout: 1s}'] * 8)}]",
            f"limit of {MAX_JOB_SENDS:,} sends",
        ),
    ],
)
def test_a_study_that_outgrows_a_limit_is_stopped_with_the_cause(defaults, policy, cause):
    with pytest.raises(InputError, match=cause):
        oversized = study(
            f"{SMALL}tick: 1ms\ndefaults: {{{defaults}}}\npolicies: [{{name: p, {policy}}}]"
        )
        compute(oversized.settings[0], range(1), compiled=True)


def test_a_run_stops_before_its_count_of_events_overflows(monkeypatch):
    """The real limit would take hours to reach. Each of these jobs sets one timer."""
    world, stack = ServiceWorld(jobs=10), Stack("", (Layer("", attempts=1, timeout=5),))
    monkeypatch.setattr(agenda, "MAX_SCHEDULED", 10)
    assert runs.run(world, stack, range(3), compiled=False).totals["confirmed"].sum() == 30
    monkeypatch.setattr(agenda, "MAX_SCHEDULED", 9)
    with pytest.raises(runs.RunStopped, match="in seed 0, the run scheduled more than the limit"):
        runs.run(world, stack, range(3), compiled=False)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "jobs"), [("checkout", 4000), ("retry-storm", 15_000)])
def test_the_benchmarks_simpy_version_agrees(name, jobs):
    for point in read_study(EXAMPLES / f"{name}.yaml").settings:
        for stack in point.policies[::2]:
            world = replace(point.world, jobs=jobs)
            assert simpy_service.disagreements(world, stack, 9001) == []
