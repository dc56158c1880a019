"""Estimates of a study's work. They choose an engine and shape jobs, and never reach a result."""

from functools import lru_cache
from math import ceil

from receipt_gap.model import Policy, World, dense_ticks
from receipt_gap.published.schedule import sends_per_run
from receipt_gap.service.engine.state import MAX_EVENTS, MAX_JOB_SENDS
from receipt_gap.service.estimate import sends_per_job
from receipt_gap.service.spec import Receiver, Service, Stack
from receipt_gap.service.worst.bounds import WorstCase
from receipt_gap_workflow.study.layout import MAX_LISTED_RUNS
from receipt_gap_workflow.study.study import Point, ServicePoint, Study

# Below these many sends, the interpreter has finished by about the time that numba has loaded.
_WORTH_COMPILING, _WORTH_COMPILING_SERVICE = 200_000, 60_000


@lru_cache(maxsize=2**15)
def sends(world: World | Service, policy: Policy | Stack) -> int:
    """In one run. A job that is never sent still has to be counted."""
    if isinstance(world, World):
        assert isinstance(policy, Policy)
        return max(sends_per_run(world, policy), world.jobs)
    assert isinstance(policy, Stack)
    each = min(sends_per_job(world, policy), 10 * MAX_JOB_SENDS)
    return max(ceil(world.jobs * each), world.jobs)


def likely_sends(world: World | Service, policy: Policy | Stack) -> int:
    """With room for a storm, which no quick estimate foresees. Nothing is refused on this."""
    may_storm = isinstance(world, Service) and (world.disturbances or world.receiver.workers)
    return sends(world, policy) * (4 if may_storm else 1)


def sends_per_seed(point: Point) -> int:
    return sum(likely_sends(point.world, policy) for policy in point.policies)


def total_sends(study: Study) -> int:
    return sum(map(sends_per_seed, study.points)) * len(study.seeds)


def is_compiled(study: Study) -> bool:
    return total_sends(study) > (_WORTH_COMPILING_SERVICE if study.is_service else _WORTH_COMPILING)


def events(world: World | Service, policy: Policy | Stack) -> int:
    return _events_a_send(policy) * sends(world, policy)


def _events_a_send(policy: Policy | Stack) -> int:
    return 7 + 2 * len(policy.layers) if isinstance(policy, Stack) else 3


def may_outgrow_events(point: Point) -> bool:
    """A receiver can set off a storm, so there only the worst case is sure to fit."""
    if not isinstance(point, ServicePoint) or point.world.receiver == Receiver():
        return False
    each = (_events_a_send(own) * WorstCase(point.world, own).sends for own in point.policies)
    return point.world.jobs * max(each) > MAX_EVENTS


def history_values(world: World | Service, policy: Policy | Stack) -> int:
    """In one run's frames and events. The published model's frames have two for each job."""
    count = events(world, policy)
    if isinstance(world, Service):
        return 12 * count
    return len(dense_ticks(world) or range(count + 1)) * (2 * world.jobs + 10) + 6 * count


def history_values_per_seed(point: Point) -> int:
    return sum(history_values(point.world, policy) for policy in point.policies)


def total_history_values(study: Study) -> int:
    seeds = sum(map(len, study.trajectories))
    return seeds and seeds * sum(map(history_values_per_seed, study.points))


def seconds_per_seed(point: Point, compiled: bool) -> float:
    """To compute, count and write a seed's outcomes."""
    if isinstance(point, ServicePoint):
        send = 1.5e-7 if compiled else 3e-5
    elif not compiled:
        send = 7e-6
    else:
        world = point.world
        irregular = world.job_interval or world.request_outage or world.ack_outage
        send = 5e-8 if irregular or world.jobs > 32 else 3e-9
    return send * sends_per_seed(point) + 1.5e-7 * len(point.policies)


def history_seconds_per_seed(point: Point) -> float:
    return 2e-3 + 2.5e-7 * history_values_per_seed(point)


def disk_bytes(study: Study) -> int:
    """Results and cache together, from the sizes that the example studies come to."""
    summaries = (12_000 if study.is_service else 6000) * len(study.points) * len(study.policy_names)
    listed = 500 * min(study.runs, MAX_LISTED_RUNS)
    return 12 * study.runs + total_history_values(study) // 2 + summaries + listed + 600_000
