"""Can a policy's retries outlive the receiver's key? Answered by arithmetic, for the worst luck."""

from bisect import bisect_left
from dataclasses import replace
from typing import NamedTuple

from receipt_gap.model import NEVER, Policy, World
from receipt_gap.published.schedule import Schedule

_ANY_NUMBER = 2**60  # of attempts: more than can leave before any horizon or key ends


class Window(NamedTuple):
    """Times are in ticks. None is "no limit", or for `shortest_retention`, "none is enough"."""

    safe: bool
    causes: list[str]  # of no-key, key-changes, receiver-resets, outlives-key, may-queue
    attempts: int | None
    span: int | None  # the longest from a job's first arrival to its last
    queueing: int  # how much of the span may be spent waiting behind other jobs
    max_safe_attempts: int | None
    shortest_retention: int | None


def assess(world: World, policy: Policy) -> Window:
    policy = replace(policy, attempts=policy.attempts or _ANY_NUMBER)
    attempts = Schedule(world, policy).attempts
    endless = attempts == _ANY_NUMBER
    causes = _causes(world, policy)
    span = _span(world, policy)
    fatal = endless or any(cause not in ("outlives-key", "may-queue") for cause in causes)

    def unsafe(limit: int) -> bool:
        return bool(_causes(world, replace(policy, attempts=limit)))

    most = bisect_left(range(1, _ANY_NUMBER + 1), True, key=unsafe) if unsafe(_ANY_NUMBER) else None
    return Window(
        safe=not causes,
        causes=causes,
        attempts=None if endless else attempts,
        span=None if endless else span,
        queueing=0 if endless else span - _span(replace(world, jobs=1), policy),
        max_safe_attempts=most,
        shortest_retention=None if fatal else span + 1,
    )


def _causes(world: World, policy: Policy) -> list[str]:
    attempts = Schedule(world, policy).attempts
    if attempts < 2:
        return []
    causes = []
    if not policy.keyed:
        causes.append("no-key")
    elif policy.key_of(attempts - 1):
        causes.append("key-changes")
    if world.reset_at:
        causes.append("receiver-resets")
    # A key recorded at tick r is gone at r + retention, so the span must be shorter.
    if policy.keyed and 0 < world.retention <= _span(world, policy):
        alone = world.retention <= _span(replace(world, jobs=1), policy)
        causes.append("outlives-key" if alone else "may-queue")
    return causes


def _span(world: World, policy: Policy) -> int:
    schedule, delays = Schedule(world, policy), world.delays
    if schedule.attempts < 2:
        return 0
    last_send = schedule.latest(schedule.attempts - 1) + _queueing(world, policy, schedule)
    if world.horizon:
        last_send = min(last_send, world.horizon - 1)
    return last_send + max(delays.highs) - min(delays.lows)


def _queueing(world: World, policy: Policy, schedule: Schedule) -> int:
    """A bound on the ticks that one job's retries spend waiting for the one send a tick."""
    others, retries = world.jobs - 1, schedule.attempts - 1
    if policy.picks_at_random:
        return others * schedule.attempts
    # Oldest first: a job that has been sent since ours was cannot pass it again.
    return retries * min(others, _longest_rush(world, schedule))


def _longest_rush(world: World, schedule: Schedule) -> int:
    """A bound on how long the sender stays busy without a pause, when jobs are far apart.

    In T busy ticks, attempt k falls due for at most (T + its jitter + k earlier waits of T) /
    job_interval + 1 jobs. Those counts add up to at least T, which is solved for T.
    """
    attempts, interval = schedule.attempts, world.job_interval
    slack = interval - attempts * (attempts + 1) // 2
    if slack <= 0:
        return NEVER
    jitter = attempts * (schedule.latest(attempts - 1) - schedule.earliest(attempts - 1))
    return (jitter + attempts * interval) // slack
