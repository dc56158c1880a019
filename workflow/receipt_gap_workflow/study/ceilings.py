"""The most that each measure could be. An interval needs that to allow for what was not seen."""

from functools import lru_cache
from typing import NamedTuple

from receipt_gap import model
from receipt_gap.model import NEVER, Policy, World
from receipt_gap.published.schedule import Schedule
from receipt_gap.service.engine.measurements import MAX_JOB_SENDS
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, most_run_sends
from receipt_gap.service.worst.assessment import duplicable
from receipt_gap.service.worst.bounds import WorstCase
from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_workflow.study.measures import MEASURES
from receipt_gap_workflow.study.settings import Case, ServiceCase


class Ceilings(NamedTuple):
    """The largest value of each measure in one run, and in one job if the model counts by job."""

    run: dict[str, int]
    job: dict[str, int]
    sends_by_service: dict[str, int]  # for one job
    duplicates_by_effect: dict[str, int]  # for one job, of each effect that can repeat


def ceilings(case: Case, has_duplicated: bool = False) -> Ceilings:
    """Return the ceilings of a case of either model.

    `has_duplicated` says that a run of it has had a duplicate, which saves asking whether one can.
    """
    if isinstance(case, ServiceCase):
        return service_ceilings(case.setting.world, case.policy, has_duplicated)
    return _published_ceilings(case.setting.world, case.policy)


def _by_measure(jobs: int, sends: int, cost: int, can_repeat: bool) -> dict[str, int]:
    """Every ceiling is at least 1, so an interval allows for one of what cannot happen."""
    most = {"attempts": sends, "credits": sends * cost, "suppressed": sends - 1}
    if can_repeat:
        most["duplicates"] = sends - 1
    else:
        most["duplicates"] = most["duplicated_jobs"] = 1
    return {measure: max(most.get(measure, jobs), 1) for measure in MEASURES}


def _published_ceilings(world: World, policy: Policy) -> Ceilings:
    attempts = Schedule(world, policy).attempts
    sends = min(attempts * world.jobs, model.most_sends(world, policy), world.horizon or NEVER)
    forgets = world.retention or world.reset_at
    can_repeat = attempts > 1 and bool(forgets or not policy.keyed or policy.sends_per_key)
    return Ceilings(_by_measure(world.jobs, sends, policy.cost, can_repeat), {}, {}, {})


def service_ceilings(world: ServiceWorld, policy: Stack, has_duplicated: bool = False) -> Ceilings:
    """Return the ceilings of a policy in a world of the service model."""
    by_service = most_sends(world, policy)
    job_sends = by_service[FIRST_SERVICE]
    repeats = _most_duplicates(world, policy, job_sends, has_duplicated)
    affordable = NEVER if world.budget is None else world.budget // policy.cost
    run_sends = min(max(job_sends, 1) * world.jobs, affordable, most_run_sends(world))
    run = _by_measure(world.jobs, run_sends, policy.cost, bool(repeats))
    job = _by_measure(1, job_sends, policy.cost, bool(repeats))
    if world.is_graph:
        for measure, counts in (("suppressed", by_service), ("duplicates", repeats)):
            if total := sum(counts.values()):
                job[measure], run[measure] = total, total * world.jobs
    return Ceilings(run, job, by_service, repeats)


@lru_cache(maxsize=256)
def _worst(world: ServiceWorld, policy: Stack) -> WorstSystem:
    return WorstSystem(world, policy, Faults())


def most_sends(world: ServiceWorld, policy: Stack) -> dict[str, int]:
    """Return the most sends that one job can cause, by the service that they go to."""
    if not world.is_graph:
        return {FIRST_SERVICE: int(min(WorstCase(world, policy).sends, MAX_JOB_SENDS))}
    by_service = _worst(world, policy).most_sends
    return {name: int(min(sends, MAX_JOB_SENDS)) for name, sends in by_service.items()}


def _most_duplicates(
    world: ServiceWorld, policy: Stack, job_sends: int, has_duplicated: bool
) -> dict[str, int]:
    """Return the most duplicates that one job can have, for each effect that can repeat."""
    if not world.is_graph:
        # The search is most of the cost of summarising a case, so it is left for real questions.
        if has_duplicated:
            return {graph_of(world).effects[0]: job_sends - 1}
        if all(layer.attempts == 1 and not layer.delivers_twice for layer in policy.layers):
            return {}
        return dict.fromkeys(duplicable(world, policy), job_sends - 1)
    worst = _worst(world, policy)
    return {
        effect: int(min(worst.most_effects(effect), MAX_JOB_SENDS))
        for effect in duplicable(world, policy)
    }
