"""The most that each measure could be. An interval needs that to allow for the unseen."""

from receipt_gap.model import NEVER, Policy, World, most_sends
from receipt_gap.schedule import Schedule
from receipt_gap.service.spec import Service, Stack, most_run_sends
from receipt_gap.service.state import MAX_JOB_SENDS
from receipt_gap.service.window import can_duplicate
from receipt_gap.service.worst_case import WorstCase
from receipt_gap_workflow.studies.study import MEASURES


def _ceilings(jobs: int, sends: int, cost: int, duplicates: bool) -> dict[str, int]:
    """Where there can be no duplicate, an interval still allows for one."""
    extra = {"attempts": sends, "credits": sends * cost, "suppressed": sends - 1}
    extra |= {"duplicates": sends - 1} if duplicates else {"duplicates": 1, "duplicated_jobs": 1}
    return {measure: max(extra.get(measure, jobs), 1) for measure in MEASURES}


def of_a_job(world: Service, stack: Stack) -> dict[str, int]:
    sends = int(min(WorstCase(world, stack).sends, MAX_JOB_SENDS))
    return _ceilings(1, sends, stack.cost, can_duplicate(world, stack))


def of_a_run(world: World | Service, policy: Policy | Stack) -> dict[str, int]:
    if isinstance(world, Service):
        assert isinstance(policy, Stack)
        each = of_a_job(world, policy)["attempts"]
        affordable = NEVER if world.budget is None else world.budget // policy.cost
        sends = min(each * world.jobs, affordable, most_run_sends(world))
        return _ceilings(world.jobs, sends, policy.cost, can_duplicate(world, policy))
    assert isinstance(policy, Policy)
    each = Schedule(world, policy).attempts
    sends = min(each * world.jobs, most_sends(world, policy), world.horizon or NEVER)
    forgets = world.retention or world.reset_at
    duplicates = each > 1 and bool(forgets or not policy.keyed or policy.sends_per_key)
    return _ceilings(world.jobs, sends, policy.cost, duplicates)
