"""Rerunning a seed on the interpreted engine, with some faults kept from one job."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple
from unittest.mock import patch

from receipt_gap.service import runs
from receipt_gap.service.engine import (
    agenda,
    calls,
    causes,
    handlers,
    interruptions,
    kinds,
    queues,
    records,
    timeouts,
)
from receipt_gap.service.engine.portable import NEVER
from receipt_gap.service.engine.rules import SpanRules
from receipt_gap.service.engine.state import RESUME, WAITING
from receipt_gap.service.graph import graph_of
from receipt_gap.service.spec import jobs_share_state

# For each fault: the function that draws it, the modules that call that, and the rules that rule
# it out. These rules belong to a service, and the next ones to a step.
_OF_A_SERVICE = {
    "lost-request": ("send", [calls], {"request_lost_below": 0, "request_outage": SpanRules()}),
    "lost-answer": (
        "reply",
        [handlers, queues, records],
        {"ack_lost_below": 0, "ack_outage": SpanRules()},
    ),
    "refused": (
        "_get_worker",
        [queues],
        {"unavailable_below": 0, "incident_refuses_below": 0, "queue_limit": NEVER},
    ),
    "throttled": ("_get_worker", [queues], {"units_per_token": 0}),
    "kill": ("begin", [interruptions], {"kill_gaps": 0}),
    "stall": ("begin", [interruptions], {"stall_gaps": 0}),
}
_OF_A_STEP = {"error": {"error_to": 0, "incident_applies": 0}, "crash": {"crash_to": 0}}
SUPPRESSIBLE = {*_OF_A_SERVICE, *_OF_A_STEP, "timeout", "hedge", "breaker"}


@contextmanager
def _changed(rules, values):
    before = {name: getattr(rules, name) for name in values}
    for name, value in values.items():
        setattr(rules, name, value)
    yield
    for name, value in before.items():
        setattr(rules, name, value)


class _Suppression:
    """The patches that keep a fault from one job, from the tick `since` onward."""

    def __init__(self, world, why, job, since):
        self.graph, self.why, self.job, self.since = graph_of(world), why, job, since

    def is_at_service(self, service):
        return list(self.graph.services)[service] == self.why.service

    def is_at_step(self, step):
        return self.graph.places[step.place] == (self.why.service, self.why.step)

    def is_for_job(self, sim, call_or_request):
        is_in_time = sim.state.now >= self.since
        return is_in_time and sim.state.jobs[call_or_request.job].number == self.job

    def service_of(self, sim, call):
        return sim.rules.links[sim.rules.layers[call.layer].link].service

    def applies_to(self, sim, call):
        return self.is_for_job(sim, call) and self.is_at_service(self.service_of(sim, call))

    def patches(self):
        fault = self.why.fault
        if fault in _OF_A_STEP:
            yield self.step_patch(_OF_A_STEP[fault])
        elif fault in _OF_A_SERVICE:
            yield from self.service_patches(*_OF_A_SERVICE[fault])
        elif fault == "breaker":
            yield self.breaker_patch()
        else:
            yield self.patience_patch()
        if fault == "refused":
            yield self.shedding_patch()

    def step_patch(self, values):
        original = handlers._end_if_failed

        def end_if_failed(sim, row, step):
            applies = self.is_for_job(sim, sim.state.requests[row]) and self.is_at_step(step)
            with _changed(step, values if applies else {}):
                return original(sim, row, step)

        return patch.object(handlers, "_end_if_failed", end_if_failed)

    def service_patches(self, name, modules, values):
        original = getattr(modules[0], name)

        def without_fault(sim, row, *more):
            call = sim.state.calls[row if name == "send" else sim.state.requests[row].call]
            rules = sim.rules.services[self.service_of(sim, call)]
            with _changed(rules, values if self.applies_to(sim, call) else {}):
                return original(sim, row, *more)

        return (patch.object(module, name, without_fault) for module in modules)

    def shedding_patch(self):
        """Serve a request that has waited too long, on a worker of its own, instead of refusing."""
        original = queues._refuse

        def refuse(sim, row, kind):
            request = sim.state.requests[row]
            if not self.applies_to(sim, sim.state.calls[request.call]):
                return original(sim, row, kind)
            sim.rules.services[request.service].workers += 1
            return agenda.post(sim.state, row, RESUME, sim.state.now)

        return patch.object(queues, "_refuse", refuse)

    def breaker_patch(self):
        original = calls._reject_if_breaker_open

        def reject(sim, row):
            return not self.applies_to(sim, sim.state.calls[row]) and original(sim, row)

        return patch.object(calls, "_reject_if_breaker_open", reject)

    def patience_patch(self):
        """Put off a timeout or a hedge for as long as the service has a request of that attempt."""
        original = calls.on_timer

        def on_timer(sim, row):
            call = sim.state.calls[row]
            if call.state == WAITING and self.is_for_job(sim, call) and self.awaits(sim, row):
                later = sim.state.now + sim.rules.second // 4 + 1
                call.deadline = max(call.deadline, later)
                call.attempt_ends = max(call.attempt_ends, later)
                timeouts.cancel_timer(sim, call)
                timeouts.set_timer(sim, row, later)
            else:
                original(sim, row)

        return patch.object(calls, "on_timer", on_timer)

    def awaits(self, sim, row):
        state = sim.state
        in_use, free = set(range(1, state.request_pool.used + 1)), state.request_pool.free
        while free:
            in_use.remove(free)
            free = state.requests[free].next
        for request in (state.requests[each] for each in in_use):
            outer, attempt = request.call, request.attempt
            while outer and outer != row:
                outer, attempt = state.calls[outer].parent, state.calls[outer].parent_attempt
            is_of_open_attempt = outer and attempt == state.calls[row].attempts
            if is_of_open_attempt and self.is_at_service(request.service):
                return True
        return False


class Fault(NamedTuple):
    """What a row of causes.csv says went wrong, and where."""

    fault: str
    service: str
    step: str

    @classmethod
    def named_by(cls, why):
        return cls(why.fault, why.service, why.step)


class Rerun(NamedTuple):
    """One job's fate in a rerun."""

    harm: int  # how often it suffered the harm, by its events
    blamed: list[Fault]  # for that harm
    events: list[tuple[int, int]]  # the tick and type of each


def rerun(world, stack, why, seen, suppressed):
    """Rerun the job that a cause cites, with each fault in `suppressed` off from its tick."""
    graph, count, blamed = graph_of(world), causes.count, []

    def count_and_keep(sim, job, harm, effect, cause):
        is_that_harm = causes.HARMS[harm] == why.harm and why.effect in ("", graph.effects[effect])
        if job.number == seen.job and is_that_harm:
            blamed.append(Fault.named_by(causes.named(cause, graph)))
        count(sim, job, harm, effect, cause)

    if not jobs_share_state(world, stack):
        world = replace(world, jobs=seen.job + 1)  # The later jobs would only take time.
    watch = runs.Watch(range(seen.job, seen.job + 1), lists_jobs=True)
    with ExitStack() as patches:
        patches.enter_context(patch.object(causes, "count", count_and_keep))
        for fault, since in suppressed.items():
            for each in _Suppression(world, fault, seen.job, since).patches():
                patches.enter_context(each)
        run = runs.run(world, stack, range(seen.seed, seen.seed + 1), compiled=False, watch=watch)
    events = list(zip(run.events["tick"].tolist(), run.events["type"].tolist(), strict=True))
    return Rerun(_harm_in(run, graph, why, seen.job), blamed, events)


def _harm_in(run, graph, why, job):
    if why.harm == "unconfirmed":
        return 1 - run.jobs["confirmed"][job]
    types = run.events["type"][run.events["effect"] == graph.effects.index(why.effect)]
    if why.harm == "duplicate":
        return (types == kinds.DUPLICATE).sum()
    return graph.job_slots.count(why.effect) - (types == kinds.FIRST_EFFECT).sum()


def role_of(fault, world, stack, why, seen):
    """Say whether the job that a cause cites is harmed less without a fault.

    It is "alone" if so. Without one fault a job goes further, and may meet another that it never
    reached before. So each fault that takes over is suppressed too, from where the reruns part. The
    fault is "masked" if the harm still happens without those, and is less without it as well.
    """
    with_it, without_it = (rerun(world, stack, why, seen, off) for off in ({}, {fault: 0}))
    assert with_it.harm > 0
    pairs = zip_longest(with_it.events, without_it.events, fillvalue=(NEVER, 0))
    parting = next((min(old, new)[0] for old, new in pairs if old != new), 0)
    others = {}
    while with_it.harm:
        if without_it.harm < with_it.harm:
            return "masked" if others else "alone"
        taking_over = [
            other
            for other in without_it.blamed
            if other.fault in SUPPRESSIBLE and other not in (fault, *others)
        ]
        if not taking_over:
            break
        others[taking_over[0]] = parting
        with_it = rerun(world, stack, why, seen, others)
        without_it = rerun(world, stack, why, seen, others | {fault: 0})
    return "no cause"
