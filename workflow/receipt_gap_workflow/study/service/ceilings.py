"""The most that each measure could be, in the service model."""

from functools import lru_cache

from receipt_gap.model import NEVER
from receipt_gap.service.engine.measurements import MAX_JOB_SENDS
from receipt_gap.service.graph import graph_of
from receipt_gap.service.receivers import FIRST_SERVICE
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld, most_run_sends
from receipt_gap.service.worst.assessment import duplicable
from receipt_gap.service.worst.bounds import WorstCase
from receipt_gap.service.worst.graphs import Faults, WorstSystem
from receipt_gap_workflow.harms import STALE
from receipt_gap_workflow.study.analysis import Ceilings, by_measure


def service_ceilings(world: ServiceWorld, policy: Stack, has_duplicated: bool = False) -> Ceilings:
    """Return the ceilings of a policy in a world of the service model."""
    by_service = most_sends(world, policy)
    job_sends = by_service[FIRST_SERVICE]
    repeats = _most_duplicates(world, policy, job_sends, has_duplicated)
    affordable = NEVER if world.budget is None else world.budget // policy.cost
    run_sends = min(max(job_sends, 1) * world.jobs, affordable, most_run_sends(world))
    run = by_measure(world.jobs, run_sends, policy.cost, bool(repeats))
    job = by_measure(1, job_sends, policy.cost, bool(repeats))
    if not world.unchecked_writes:
        run[STALE.jobs] = 1  # As for a duplicate, an interval allows for one of what cannot happen.
    if policy.key == "per-entity":  # Even a job's first send can meet another job's key.
        job["suppressed"], run["suppressed"] = max(job_sends, 1), max(run_sends, 1)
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
        sends_twice = any(layer.delivers_twice or layer.second_call for layer in policy.layers)
        if not sends_twice and all(layer.attempts == 1 for layer in policy.layers):
            return {}
        return dict.fromkeys(duplicable(world, policy), job_sends - 1)
    worst = _worst(world, policy)
    return {
        effect: int(min(worst.most_effects(effect), MAX_JOB_SENDS))
        for effect in duplicable(world, policy)
    }
