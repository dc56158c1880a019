"""How large the service model's runs are, and which of them it cannot do."""

from functools import lru_cache
from math import ceil

from receipt_gap.presets import PRESETS
from receipt_gap.service.engine.measurements import MAX_EVENTS, MAX_JOB_SENDS
from receipt_gap.service.engine.memory import NEVER
from receipt_gap.service.estimate import sends_per_job
from receipt_gap.service.spec import ServiceWorld, Stack, most_run_sends
from receipt_gap.service.worst.bounds import WorstCase
from receipt_gap.service.worst.window import can_duplicate
from receipt_gap_workflow.study.limits import ceilings_for, too_many_sends
from receipt_gap_workflow.study.model import Ceilings, Point


@lru_cache(maxsize=2**15)
def _sends(world: ServiceWorld, policy: Stack) -> int:
    each = min(sends_per_job(world, policy), 10 * MAX_JOB_SENDS)
    return max(ceil(world.jobs * each), world.jobs)


def sends(world: ServiceWorld, policy: Stack) -> int:
    """In one run. A job that is never sent still has to be counted."""
    return _sends(world, policy)


def likely_sends(world: ServiceWorld, policy: Stack) -> int:
    """With room for a storm, which no quick estimate foresees. Nothing is refused on this."""
    may_storm = world.disturbances or any(service.workers for service in world.every_service)
    return sends(world, policy) * (4 if may_storm else 1)


def seconds_a_send(world: ServiceWorld, compiled: bool) -> float:
    return 1.5e-7 if compiled else 3e-5


def _events_a_send(policy: Stack) -> int:
    return 7 + 2 * len(policy.layers)


def history_values(world: ServiceWorld, policy: Stack) -> int:
    return 12 * _events_a_send(policy) * sends(world, policy)


def may_outgrow_events(point: Point) -> bool:
    """A receiver can set off a storm, so there only the worst case is sure to fit."""
    if point.world.receiver.is_one_instant:
        return False
    each = (_events_a_send(own) * WorstCase(point.world, own).sends for own in point.policies)
    return bool(point.world.jobs * max(each) > MAX_EVENTS)


def ceilings(world: ServiceWorld, policy: Stack) -> Ceilings:
    each = int(min(WorstCase(world, policy).sends, MAX_JOB_SENDS))
    affordable = NEVER if world.budget is None else world.budget // policy.cost
    most = min(max(each, 1) * world.jobs, affordable, most_run_sends(world))
    may_duplicate = can_duplicate(world, policy)
    return Ceilings(
        ceilings_for(world.jobs, most, policy.cost, most - 1 if may_duplicate else None),
        ceilings_for(1, each, policy.cost, each - 1 if may_duplicate else None),
    )


def hanging(world: ServiceWorld, policy: Stack) -> str | None:
    return policy.name if _would_hang(world, policy) else None


def _would_hang(world: ServiceWorld, stack: Stack) -> bool:
    layers = stack.layers
    if any(not own.hears_failures and not own.timeout and own.attempts != 1 for own in layers):
        return True
    if any(own.timeout or own.deadline for own in layers) or all(x.attempts == 1 for x in layers):
        return False
    losses = (world.request_loss, world.ack_loss, world.request_outage, world.ack_outage)
    if any(losses) or (world.receiver.may_crash and world.receiver.crashes == "silent"):
        return True
    # With no receiver, silence is the only failure, so retries without a timeout mean nothing.
    meant = any(own.preset and PRESETS[own.preset].has_no_timeout for own in layers)
    return world.receiver.is_one_instant and not meant


def endless(world: ServiceWorld, policy: Stack) -> str | None:
    unlimited = any(not own.attempts and not own.deadline for own in policy.layers)
    return policy.name if unlimited and world.horizon is None and world.budget is None else None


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
    if _events_a_send(policy) * sends(world, policy) <= MAX_EVENTS:
        return None
    return f"one run's events would pass the limit of {MAX_EVENTS:,}; use fewer jobs"
