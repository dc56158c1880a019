"""The most that each measure could be. An interval needs that to allow for the unseen."""

from typing import NamedTuple

from receipt_gap.model import NEVER, Policy, World, most_sends
from receipt_gap.published.schedule import Schedule
from receipt_gap.service.engine.state import MAX_JOB_SENDS
from receipt_gap.service.spec import Service, Stack, most_run_sends
from receipt_gap.service.worst.bounds import WorstCase
from receipt_gap.service.worst.window import can_duplicate
from receipt_gap_workflow.study.study import MEASURES


class Ceilings(NamedTuple):
    run: dict[str, int]
    job: dict[str, int]  # for the service model


def _ceilings(jobs: int, sends: int, cost: int, duplicates: bool) -> dict[str, int]:
    """Where there can be no duplicate, an interval still allows for one."""
    extra = {"attempts": sends, "credits": sends * cost, "suppressed": sends - 1}
    extra |= {"duplicates": sends - 1} if duplicates else {"duplicates": 1, "duplicated_jobs": 1}
    return {measure: max(extra.get(measure, jobs), 1) for measure in MEASURES}


def ceilings_of(world: World | Service, policy: Policy | Stack) -> Ceilings:
    if isinstance(world, Service):
        assert isinstance(policy, Stack)
        each = int(min(WorstCase(world, policy).sends, MAX_JOB_SENDS))
        duplicates = can_duplicate(world, policy)
        job = _ceilings(1, each, policy.cost, duplicates)
        affordable = NEVER if world.budget is None else world.budget // policy.cost
        sends = min(job["attempts"] * world.jobs, affordable, most_run_sends(world))
        return Ceilings(_ceilings(world.jobs, sends, policy.cost, duplicates), job)
    assert isinstance(policy, Policy)
    each = Schedule(world, policy).attempts
    sends = min(each * world.jobs, most_sends(world, policy), world.horizon or NEVER)
    forgets = world.retention or world.reset_at
    duplicates = each > 1 and bool(forgets or not policy.keyed or policy.sends_per_key)
    return Ceilings(_ceilings(world.jobs, sends, policy.cost, duplicates), {})
