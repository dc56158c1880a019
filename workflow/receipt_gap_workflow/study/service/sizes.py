"""How large the service model's runs are, and which of them it cannot do."""

from functools import lru_cache
from math import ceil

from receipt_gap.presets import PRESETS
from receipt_gap.service.engine.measurements import MAX_EVENTS, MAX_JOB_SENDS
from receipt_gap.service.engine.portable import NEVER
from receipt_gap.service.estimate import sends_per_job
from receipt_gap.service.graph import Link, graph_of
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, most_run_sends
from receipt_gap.service.worst.bounds import WorstCase
from receipt_gap.service.worst.graphs import Faults, WorstSystem, duplicable
from receipt_gap.service.worst.window import can_duplicate
from receipt_gap_workflow.study.limits import ceilings_for, too_many_sends
from receipt_gap_workflow.study.model import Ceilings, Point


@lru_cache(maxsize=2**15)
def sends(world: ServiceWorld, policy: Stack) -> int:
    """In one run. A job that is never sent still has to be counted."""
    each = min(sends_per_job(world, policy), 10 * MAX_JOB_SENDS)
    return max(ceil(world.jobs * each), world.jobs)


def likely_sends(world: ServiceWorld, policy: Stack) -> int:
    """With room for a storm, which no quick estimate foresees. Nothing is refused on this."""
    may_storm = world.disturbances or any(service.workers for service in world.every_service)
    return sends(world, policy) * (4 if may_storm else 1)


def seconds_a_send(world: ServiceWorld, compiled: bool) -> float:
    steps = max(map(len, graph_of(world).steps.values()))
    return (1.5e-7 if compiled else 3e-5) * (1 + steps / 4)


def _events_a_send(world: ServiceWorld, policy: Stack) -> int:
    graph = graph_of(world)
    layers = max(len(link.stack.layers) for link in graph.links(policy))
    return 7 + 2 * layers + max(map(len, graph.steps.values()))


def history_values(world: ServiceWorld, policy: Stack) -> int:
    return 12 * _events_a_send(world, policy) * sends(world, policy)


@lru_cache(maxsize=256)
def _worst(world: ServiceWorld, policy: Stack) -> WorstSystem:
    return WorstSystem(world, policy, Faults())


def most_sends(world: ServiceWorld, policy: Stack) -> dict[str, int]:
    """To each service, for one job."""
    if not world.is_graph:
        return {FIRST_SERVICE: int(min(WorstCase(world, policy).sends, MAX_JOB_SENDS))}
    return {k: int(min(n, MAX_JOB_SENDS)) for k, n in _worst(world, policy).most_sends.items()}


def most_duplicates(world: ServiceWorld, policy: Stack) -> dict[str, int]:
    """Of each effect that can be repeated at all, for one job."""
    if not world.is_graph:
        most = most_sends(world, policy)[FIRST_SERVICE] - 1
        return {graph_of(world).effects[0]: most} if can_duplicate(world, policy) else {}
    worst = _worst(world, policy)
    return {e: int(min(worst.most_effects(e), MAX_JOB_SENDS)) for e in duplicable(world, policy)}


def may_outgrow_events(point: Point) -> bool:
    """A receiver can set off a storm, so there only the worst case is sure to fit."""
    world = point.world
    if world.receiver.is_one_instant:
        return False
    each = (_events_a_send(world, p) * sum(most_sends(world, p).values()) for p in point.policies)
    return bool(world.jobs * max(each) > MAX_EVENTS)


def ceilings(world: ServiceWorld, policy: Stack) -> Ceilings:
    by_service, repeats = most_sends(world, policy), most_duplicates(world, policy)
    each = by_service[FIRST_SERVICE]
    affordable = NEVER if world.budget is None else world.budget // policy.cost
    most = min(max(each, 1) * world.jobs, affordable, most_run_sends(world))
    run = ceilings_for(world.jobs, most, policy.cost, most - 1 if repeats else None)
    job = ceilings_for(1, each, policy.cost, each - 1 if repeats else None)
    if world.is_graph:
        own = {"suppressed": sum(by_service.values()), "duplicates": sum(repeats.values())}
        job |= {name: count for name, count in own.items() if count}
        run |= {name: count * world.jobs for name, count in own.items() if count}
    return Ceilings(run, job)


def _who(link: Link) -> str:
    return f"{link.caller.name}'s call of {link.callee.name}" if link.caller else link.stack.name


def hanging(world: ServiceWorld, policy: Stack) -> tuple[str, str] | None:
    """Who could wait for ever, and the key that would end the wait."""
    for link in graph_of(world).links(policy):
        if _would_hang(world, link):
            preset = PRESETS.get(link.stack.layers[-1].preset or "")
            return _who(link), "deadline" if preset and preset.has_only_a_deadline else "timeout"
    return None


def _would_hang(world: ServiceWorld, link: Link) -> bool:
    layers, to = link.stack.layers, link.callee
    if any(not own.hears_failures and not own.timeout and own.attempts != 1 for own in layers):
        return True
    # A sender may be left waiting, but a handler would hold its worker for good.
    is_harmless = not (link.step and link.step.call) and all(x.attempts == 1 for x in layers)
    hedges = not link.caller and layers[-1].hedge is not None
    if any(own.timeout or own.deadline for own in layers) or is_harmless or hedges:
        return False
    is_silent = to.crashes == "silent" or not layers[-1].hears_crashes
    dies_unheard = to.may_crash and is_silent and not layers[-1].loses_crashed_jobs
    loses_messages = to.request_loss or to.request_outage or to.ack_loss or to.ack_outage
    if not layers[-1].hears_failures and link.caller:
        return True
    if not layers[-1].heartbeat and (loses_messages or dies_unheard):
        return True
    # With no receiver, silence is the only failure, so retries without a timeout mean nothing.
    meant = any(own.preset and PRESETS[own.preset].has_no_timeout for own in layers)
    return world.receiver.is_one_instant and not meant


def endless(world: ServiceWorld, policy: Stack) -> str | None:
    """An outbox's relay may go on until it succeeds; the limit on one job's sends still holds."""
    for link in graph_of(world).links(policy) if world.horizon is None else ():
        unlimited = any(not own.attempts and not own.deadline for own in link.stack.layers)
        if unlimited and (link.step.call if link.step else world.budget is None):
            return _who(link)
    return None


def size_problem(world: ServiceWorld, policy: Stack) -> str | None:
    if sends(world, policy) > MAX_JOB_SENDS * world.jobs:
        return (
            f"{policy.name} would pass the limit of {MAX_JOB_SENDS:,} sends for one job; "
            "give fewer attempts, or a wait between them"
        )
    return too_many_sends(policy.name, sends(world, policy), most_run_sends(world))


def seeds_problem(world: ServiceWorld, seeds: range) -> str | None:
    return None


def history_problem(world: ServiceWorld, policy: Stack) -> str | None:
    if _events_a_send(world, policy) * sends(world, policy) <= MAX_EVENTS:
        return None
    return f"one run's events would pass the limit of {MAX_EVENTS:,}; use fewer jobs"
