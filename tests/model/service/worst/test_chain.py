"""A run, `window` and `lab check --study` must agree, on generated graphs and for every harm.

Whatever a run shows, `window` says is possible. Whatever `window` says is possible, the lab
reports. What is UNKNOWN to `window` never holds in the lab. A run's own `possible?` says yes of
whatever it shows.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from fractions import Fraction
from random import Random

import pytest

from graphs import (
    BackloggedDrawer,
    CalmDrawer,
    CarefulDrawer,
    Drawer,
    drawn_graph,
    enriched_graph,
    sparse_graph,
)
from receipt_gap.lab.designs import NAMED
from receipt_gap.lab.systems import harms_in
from receipt_gap.service import runs
from receipt_gap.service.receivers import RECEIVER_CHANCES
from receipt_gap.service.worst.assessment import assess, duplicable
from receipt_gap_commands.lab.study import USUAL_FAULTS
from receipt_gap_workflow.harms import EFFECT_HARMS
from receipt_gap_workflow.study.possible import (
    LOST,
    NOT_CONFIRMED,
    WHOLE_JOB,
    Possible,
    checked_case,
)
from receipt_gap_workflow.study.service import analysis
from receipt_gap_workflow.study.service.events import job_events

GUESSES = ("key", "attempts", "backoff", "queue_wait", "connect_timeout", "deadline")
FAULT_EVENTS = ("crash", "error", "killed", "cancelled")
HARMS = ("duplicate", "lost_work", "stuck", "lost_job")
ENRICHED_HARMS = ("stale", "left_standing")
GAPS_OF_LOST_WORK = ("told-done", "undone")
GAPS_OF_STANDING = ("undo-failed", "after-undo", "no-undo")


def drawn_case(number, jobs, drawer, graph):
    """A graph or a lone receiver. Half of them leave faults, times and layers' keys unstated."""
    world, stack = graph(number, jobs, drawer if number % 4 else Drawer)
    if number % 5 == 1:  # a lease that outlasts every retry is otherwise rare
        fenced = replace(world.receiver, design=NAMED["fenced"], lease=10**4 * drawer.unit)
        world = replace(world, receiver=fenced)
    dice = Random(f"unstated {number}")
    if dice.random() < 0.5:
        return world, stack

    def vaguer(service):
        if service.steps:
            return service
        chances = {name: dice.choice([None, 0, Fraction(1, 6)]) for name in RECEIVER_CHANCES}
        return replace(service, **chances, processing=dice.choice([None, service.processing]))

    layers = [replace(x, unstated=(dice.choice(GUESSES),)) for x in stack.layers]
    services = tuple(map(vaguer, world.services))
    world = replace(world, receiver=vaguer(world.receiver), services=services)
    return world, replace(stack, layers=tuple(layers))


def has_stuck_job(world, stack, events):
    """Whether a failed request's claim blocked two retries for good, or every retry of its job."""
    most_sends = analysis.most_sends(world, stack)["receiver"]
    designs = {service.name: service.design for service in world.every_service}
    by_handler = defaultdict(list)
    for event in events:
        if event.layer is None and event.job is not None:
            by_handler[event.job, event.service].append(event)
    for (_, service), seen in by_handler.items():
        types = [event.type for event in seen]
        fault = next((n for n, kind in enumerate(types) if kind in FAULT_EVENTS), None)
        if fault is None or types.count("claimed") != 1:
            continue
        blocked = types[fault:].count("in-progress")
        if {"released", "rolled-back", "completed"} & set(types):
            continue
        if designs[service].recovery == "none" and blocked:
            return True
        if service == "receiver" and blocked and blocked == most_sends - 1:
            return True
    return False


def outcomes_of(run):
    """Each effect and outcome that the run had, as `possible?` names them."""
    outcomes = {(why.effect, LOST) for why in run.causes if why.gap in GAPS_OF_LOST_WORK}
    for effect, totals in run.effects.items():
        outcomes |= {(effect, harm.name) for harm in EFFECT_HARMS if totals[harm.jobs].any()}
    if run.totals["unconfirmed"].any():
        outcomes.add((WHOLE_JOB, "unconfirmed"))
    if run.unanswered:
        outcomes.add((WHOLE_JOB, NOT_CONFIRMED))
    return outcomes


def harms_of(run):
    """Each effect and harm that the run had. The effect is None where it does not say which."""
    harms = {(name, "duplicate") for name, e in run.effects.items() if e["duplicates"].any()}
    harms |= {(why.effect, "lost_work") for why in run.causes if why.gap in GAPS_OF_LOST_WORK}
    harms |= {(name, "stale") for name, e in run.effects.items() if e["stale_jobs"].any()}
    if any(why.gap in GAPS_OF_STANDING for why in run.causes):
        harms.add((None, "left_standing"))
    if run.totals["lost"].any():
        harms.add((None, "lost_work"))
    if any(why.gap == "lost-with-worker" for why in run.causes):
        harms.add((None, "lost_job"))
    return harms


def reported(assessment):
    harms = harms_in(assessment.findings)
    if assessment.loses_jobs:
        harms.add((None, "lost_job"))
    return harms | {(None, harm) for _, harm in harms}


def hold_the_chain(cases, seeds=20, compiled=True):
    """Check each world and policy, and count the kinds of case that were among them."""
    seen = Counter()
    for number, (world, stack) in enumerate(cases):
        run_seeds = range(9001, 9001 + seeds)
        run = runs.run(world, stack, run_seeds, compiled, steps=1)
        for outcome in outcomes_of(run):
            answer = checked_case(world, stack).possibility(*outcome)
            assert answer.possible is Possible.YES, (number, outcome)
        for name, most in analysis.most_sends(world, stack).items():
            assert run.services[name]["sends"].max() <= most * world.jobs, number

        in_run = harms_of(run)
        watch = runs.Watch(range(world.jobs))
        watched = runs.run(world, stack, run_seeds[:1], compiled, watch=watch)
        if has_stuck_job(world, stack, job_events(watched.events, world)):
            in_run.add((None, "stuck"))
        window, lab = assess(world, stack), assess(world, stack, USUAL_FAULTS)
        # A run has a queue's real wait, which `window` may leave as an unknown.
        assert in_run <= reported(window) | window.needs.keys() | {
            (None, harm) for _, harm in window.needs
        }, number
        assert reported(window) <= reported(lab), number
        assert window.needs.keys() <= reported(lab) | lab.needs.keys(), number
        repeated = {effect for effect, harm in in_run if harm == "duplicate"}
        assert repeated <= duplicable(world, stack), number

        seen["graph" if world.is_graph else "lone receiver"] += 1
        seen["unknown"] += bool(window.needs)
        for harm in (*HARMS, *ENRICHED_HARMS):
            seen[f"{harm} in a run"] += any(harm == name for _, name in in_run)
            seen[f"{harm} ruled out"] += (None, harm) not in reported(lab)
    return seen


def assert_varied(seen, harms, *kinds):
    """The chain would hold trivially if no run showed a harm, or if the lab reported every harm."""
    ways = [f"{harm} {way}" for harm in harms for way in ("in a run", "ruled out")]
    fewest = (seen["graph"] + seen["lone receiver"]) // 100
    assert all(seen[kind] > fewest for kind in ("graph", "lone receiver", *kinds, *ways)), seen


def hold_with_many_faults(count, drawer=CarefulDrawer, jobs=25, graph=drawn_graph, **how):
    seen = hold_the_chain((drawn_case(n, jobs, drawer, graph) for n in range(count)), **how)
    assert_varied(seen, HARMS + ENRICHED_HARMS if graph is enriched_graph else HARMS, "unknown")


def test_the_chain_holds():
    hold_with_many_faults(100, jobs=10, seeds=1, compiled=False)


@pytest.mark.slow
def test_the_chain_holds_in_many_more_graphs():
    hold_with_many_faults(3000)


def test_the_chain_holds_with_entities_and_undo():
    hold_with_many_faults(40, jobs=10, graph=enriched_graph, seeds=1, compiled=False)


@pytest.mark.slow
@pytest.mark.parametrize("drawer", [CarefulDrawer, CalmDrawer])
def test_the_chain_holds_with_entities_and_undo_in_many_more_graphs(drawer):
    hold_with_many_faults(250, drawer, graph=enriched_graph)


@pytest.mark.slow
def test_the_chain_holds_where_requests_wait_for_a_worker():
    hold_with_many_faults(300, BackloggedDrawer)


def test_the_chain_holds_with_few_faults():
    seen = hold_the_chain((sparse_graph(n, 10) for n in range(80)), seeds=1, compiled=False)
    assert_varied(seen, ("duplicate", "lost_work", "stale"))


@pytest.mark.slow
def test_the_chain_holds_with_few_faults_in_many_more_graphs():
    seen = hold_the_chain((sparse_graph(n, 20) for n in range(1500)), seeds=10)
    assert_varied(seen, ("duplicate", "lost_work", "stale"))
