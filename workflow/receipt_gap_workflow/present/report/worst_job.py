"""The job that fared worst in a run, and its diagram."""

from typing import NamedTuple

from markupsafe import Markup

from receipt_gap_workflow.present.diagrams.job_diagram import job_diagram
from receipt_gap_workflow.study.model import Point
from receipt_gap_workflow.study.study import Study


class WorstJob(NamedTuple):
    job: int
    effects: int
    diagram: Markup


def worst_job(study: Study, point: Point, policy: str, seed: int) -> WorstJob | None:
    """None if the run is too long to look through."""
    model, index = study.model, study.policy_names.index(policy)
    if 2 * model.sizes.sends(point.world, point.policies[index]) > model.most_to_inspect:
        return None
    run = model.running.inspect(point, point.policies[index], seed)
    if not len(run.jobs["number"]):
        return None
    job = int(run.worst_first()[0])
    return WorstJob(
        job, int(run.jobs["effects"][job]), job_diagram(point, index, seed, job, study.tick)
    )
