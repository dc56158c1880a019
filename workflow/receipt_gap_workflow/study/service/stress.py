"""A harsher copy of a case, whose runs show the trouble that the case itself meets only rarely.

It has 20% more load for the same length of time, guards that trip twice as early, fewer spare
workers, and no fault or slow request that is too rare to be seen.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from math import ceil, floor, isqrt
from typing import Any, TypeVar

from receipt_gap.fields import CHANCE, Checked, declarations
from receipt_gap.service.distributions import Distribution
from receipt_gap.service.graph import graph_of
from receipt_gap.service.mechanisms import MAX_WINDOW, Breaker, Quota, RetryBudget, Throttling
from receipt_gap.service.receivers import FIRST_SERVICE, Receiver, every_step
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import MAX_JOBS, ServiceWorld

LOAD = Fraction(6, 5)

_TIMES_SEEN = 5  # how often a rare fault is made to strike, on average, over all the runs
_MOST_RAISED_CHANCE = Fraction(1, 100)
_COMFORTABLE_USE = Fraction(3, 5)  # workers beyond those that give this utilisation are spare
_FAR_TAIL = 1e-6
_SHORTEST_GAP = Fraction(1, 1000)  # in ticks, as a world allows

AnyReceiver = TypeVar("AnyReceiver", bound=Receiver)


def stressed(
    world: ServiceWorld, stack: Stack, runs: int, busy: Mapping[str, Fraction]
) -> tuple[ServiceWorld, Stack]:
    """Return the harsher world and policy, of which this many runs will be made.

    `busy` has the usual number of busy workers at each service that a job can reach.
    """
    least_chance = min(Fraction(_TIMES_SEEN, runs * world.jobs), _MOST_RAISED_CHANCE)
    harsher: ServiceWorld = _harsher(world, least_chance)

    def strained(service: AnyReceiver, name: str) -> AnyReceiver:
        if name not in busy:
            return service
        service = _with_timed_faults_seen(service, world, name, least_chance)
        return _with_fewer_spare_workers(service, busy[name])

    jobs, gap = ceil(world.jobs * LOAD), world.job_interval / LOAD
    if gap:
        # By chance a run can last a little longer than usual, and so meet a horizon or a budget.
        jobs += 3 * isqrt(jobs)
    # Even arrivals are a whole number of ticks apart, which is too coarse for a short gap.
    is_random = world.arrives_at_random or 0 < gap < 10
    harsher = replace(
        harsher,
        jobs=min(jobs, MAX_JOBS),
        job_interval=max(gap, _SHORTEST_GAP) if is_random else floor(gap),
        arrives_at_random=is_random,
        budget=None if world.budget is None else floor(world.budget * LOAD),
        receiver=strained(harsher.receiver, FIRST_SERVICE),
        services=tuple(strained(service, service.name) for service in harsher.services),
    )
    return harsher, _harsher(stack, least_chance)


def _harsher(part: Any, least_chance: Fraction) -> Any:
    """Tighten each guard, and raise each rare chance, anywhere in a world or a policy."""
    match part:
        case Breaker():
            return replace(part, failures=max(part.failures / 2, Fraction(1, MAX_WINDOW)))
        case Quota():
            return replace(part, capacity=ceil(part.capacity / 2))
        case RetryBudget():
            return replace(part, share=Fraction(part.share, 2), least=ceil(part.least / 2))
        case Throttling():
            return replace(part, tokens=ceil(part.tokens / 2))
        case Distribution():
            return _with_tail_seen(part, least_chance)
        case (Checked(), *_):
            return tuple(_harsher(item, least_chance) for item in part)
        case Checked():
            of: Any = type(part)
            changes = {}
            for field in declarations(of):
                if value := getattr(part, field.name):
                    is_chance = field.kind is CHANCE
                    new = max(value, least_chance) if is_chance else _harsher(value, least_chance)
                    if new is not value:
                        changes[field.name] = new
            return replace(part, **changes) if changes else part  # type: ignore[type-var]
    return part


@lru_cache(maxsize=256)
def _with_tail_seen(times: Distribution, chance: Fraction) -> Distribution:
    """Give a long tail's far end at least this chance, and leave the usual times as they are."""
    if times.kind == "samples":
        weight = max(times.weights[-1], chance * sum(times.weights))
        return replace(times, weights=(*times.weights[:-1], weight))
    if times.kind != "percentiles":
        return times  # the other kinds have no long tail
    usual_share = 1 - 4 * chance
    usual, far = times.quantile(float(usual_share)), times.quantile(1 - _FAR_TAIL)
    if far <= 2 * usual:
        return times
    points = {Fraction(1, 2): times.quantile(0.5)} | {
        Fraction(share): ticks
        for share, ticks in zip(times.weights, times.ticks, strict=True)
        if share < usual_share
    }
    points |= {usual_share: usual, 1 - chance: far, Fraction(1): far}
    return replace(times, ticks=tuple(sorted(points.values())), weights=tuple(sorted(points)))


def _with_timed_faults_seen(
    service: AnyReceiver, world: ServiceWorld, name: str, chance: Fraction
) -> AnyReceiver:
    """Make the stated kills, stalls and incident strike as often as a fault with this chance."""
    for key in ("kills", "stalls"):
        if strikes := getattr(service, key):
            every = min(strikes.every, ceil(max(_typical_ticks(world, name), 1) / chance))
            service = replace(service, **{key: replace(strikes, every=every)})
    if incident := service.incident:
        run_ticks = world.jobs * world.job_interval
        in_incident = chance * run_ticks / max(incident.end - incident.start, 1)
        least_chance = min(in_incident, _MOST_RAISED_CHANCE)
        service = replace(service, incident=_harsher(incident, least_chance))
    return service


def _with_fewer_spare_workers(service: AnyReceiver, busy: Fraction) -> AnyReceiver:
    """Take away half of the spare workers, if a request can hold one for unusually long.

    Such a pool stops when a few long holds happen to overlap, which more load hardly hastens.
    """
    steps = list(every_step(service.steps))
    times = [service.work, *(step.work for step in steps if step.work)]
    has_long_tail = any(each.kind in ("percentiles", "samples") for each in times)
    has_long_holds = has_long_tail or service.stalls or any(step.call for step in steps)
    if not (service.workers and has_long_holds):
        return service
    needed = max(ceil(busy * LOAD / _COMFORTABLE_USE), 1)
    return replace(service, workers=min(service.workers, (service.workers + needed) // 2))


def _typical_ticks(world: ServiceWorld, name: str) -> int:
    """Estimate how long a service's handler runs, from the median of each step."""
    graph = graph_of(world)
    steps = [placed.step for placed in graph.steps[name]]
    work = [step.work for step in steps if step.work] or [graph.services[name].work]
    callees = [step.call for step in steps if step.call]
    waits = (callees.count(callee) * _typical_ticks(world, callee) for callee in set(callees))
    return sum(times.quantile(0.5) for times in work) + sum(waits)
