"""How large the published model's runs are, and which of them it cannot do."""

from functools import lru_cache

from receipt_gap.model import (
    CHANCES,
    HASH_RANGE,
    NEVER,
    Policy,
    World,
    dense_ticks,
    most_sends,
    timeout_of,
)
from receipt_gap.published.schedule import Schedule, sends_per_run
from receipt_gap_workflow.study.limits import ceilings_for, too_many_sends
from receipt_gap_workflow.study.model import Ceilings, Point

MAX_SENDS_A_RUN = 10**8
MAX_HISTORY_VALUES_A_RUN = 10**7
LEAST_CHANCE = 1e-7
_USE_TICK = "give the study a `tick`, whose model has 64-bit luck"


@lru_cache(maxsize=2**15)
def _sends(world: World, policy: Policy) -> int:
    return sends_per_run(world, policy)


def sends(world: World, policy: Policy) -> int:
    """In one run. A job that is never sent still has to be counted."""
    return max(_sends(world, policy), world.jobs)


likely_sends = sends


def seconds_a_send(world: World, compiled: bool) -> float:
    is_irregular = world.job_interval or world.request_outage or world.ack_outage or world.jobs > 32
    return (5e-8 if is_irregular else 3e-9) if compiled else 7e-6


def history_values(world: World, policy: Policy) -> int:
    """In one run's frames and events. A frame has two for each job."""
    events = 3 * sends(world, policy)
    return len(dense_ticks(world) or range(events + 1)) * (2 * world.jobs + 10) + 6 * events


def may_outgrow_events(point: Point) -> bool:
    return False


def ceilings(world: World, policy: Policy) -> Ceilings:
    each = Schedule(world, policy).attempts
    most = min(each * world.jobs, most_sends(world, policy), world.horizon or NEVER)
    forgets = world.retention or world.reset_at
    duplicates = each > 1 and bool(forgets or not policy.keyed or policy.sends_per_key)
    return Ceilings(
        ceilings_for(world.jobs, most, policy.cost, most - 1 if duplicates else None), {}
    )


def hanging(world: World, policy: Policy) -> tuple[str, str] | None:
    hangs = policy.attempts != 1 and timeout_of(world, policy) == NEVER
    return (policy.name, "timeout") if hangs else None


def endless(world: World, policy: Policy) -> str | None:
    return policy.name if policy.attempts is None and world.horizon is None else None


def size_problem(world: World, policy: Policy) -> str | None:
    schedule = Schedule(world, policy)
    if not world.horizon and schedule.latest(max(schedule.attempts - 1, 0)) > NEVER // 2:
        return f"{policy.name}'s last attempt could leave after 2^60 ticks; give a `horizon`"
    return too_many_sends(policy.name, _sends(world, policy), MAX_SENDS_A_RUN)


def seeds_problem(world: World, seeds: range) -> str | None:
    """The published model has 32 bits of luck, which repeat, and cannot draw a tiny chance."""
    if world.jobs * len(seeds) > HASH_RANGE:
        return (
            f"{world.jobs:,} jobs x {len(seeds):,} seeds is past the 2^32 that the published "
            f"model's luck can bear; use fewer, or {_USE_TICK}"
        )
    for name in CHANCES:
        chance = getattr(world, name)
        if 0 < min(chance, 1 - chance) < LEAST_CHANCE * 0.999:
            return f"{name} is too near 0 or 1 for the published model (10^-7); {_USE_TICK}"
    return None


def history_problem(world: World, policy: Policy) -> str | None:
    if history_values(world, policy) <= MAX_HISTORY_VALUES_A_RUN:
        return None
    limit = MAX_HISTORY_VALUES_A_RUN
    return f"one run's frames would pass the limit of {limit:,} values; use fewer jobs"
