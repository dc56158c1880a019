"""The job that fared worst in a run, and its diagram."""

from dataclasses import replace
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap.model import Event, simulate
from receipt_gap.service.runs import Watch
from receipt_gap.service.state import MAX_LISTED_JOBS
from receipt_gap_workflow.engines.outcomes import run_once
from receipt_gap_workflow.outputs import inspection
from receipt_gap_workflow.pages.diagram import message_diagram
from receipt_gap_workflow.pages.layer_diagram import layer_diagram
from receipt_gap_workflow.studies import workload
from receipt_gap_workflow.studies.study import Point, Study, TickPoint

_MOST_SENDS = {False: 10**6, True: 2 * 10**7}  # to run again, by whether the run is compiled


class WorstJob(NamedTuple):
    job: int
    effects: int
    diagram: Markup


def worst_job(study: Study, point: Point, policy: str, seed: int) -> WorstJob | None:
    """None if the run is too long to look through."""
    index = study.policy_names.index(policy)
    sends = workload.sends(point.world, point.policies[index])
    if sends > _MOST_SENDS[study.is_service] or point.world.jobs > MAX_LISTED_JOBS:
        return None
    if isinstance(point, TickPoint):
        world, effects = replace(point.world, seed=seed), [0] * point.world.jobs

        def count(event: Event) -> None:
            if event.job is not None and event.type in ("delivered", "duplicate"):
                effects[event.job] += 1

        simulate(world, point.policies[index], count)
        job = effects.index(max(effects) if max(effects) > 1 else min(effects))
        return WorstJob(
            job, effects[job], message_diagram(world, point.policies[index], job, study.tick)
        )
    stack = point.policies[index]
    jobs = run_once(point, stack, seed, Watch(lists_jobs=True)).jobs
    job = int(inspection.worst_first(jobs)[0])
    events = inspection.events_of(point, stack, seed, job)
    return WorstJob(job, int(jobs["effects"][job]), layer_diagram(events, stack, study.tick))
