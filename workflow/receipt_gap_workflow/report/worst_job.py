"""The job that fared worst in a run, and its diagram."""

from typing import NamedTuple

from markupsafe import Markup

from receipt_gap.service.engine.state import MAX_LISTED_JOBS
from receipt_gap.service.runs import Watch
from receipt_gap_workflow.report.job_diagram import job_diagram
from receipt_gap_workflow.results import inspection
from receipt_gap_workflow.study import workload
from receipt_gap_workflow.study.outcomes import run_once
from receipt_gap_workflow.study.study import Point, Study, TickPoint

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
        _, jobs = inspection.published_jobs(point, index, seed)
        effects = jobs["effects"]
        job = int(effects.argmax() if effects.max() > 1 else effects.argmin())
    else:
        jobs = run_once(point, point.policies[index], seed, Watch(lists_jobs=True)).jobs
        job = int(inspection.worst_first(jobs)[0])
    diagram = job_diagram(point, index, seed, job, study.tick)
    return WorstJob(job, int(jobs["effects"][job]), diagram)
