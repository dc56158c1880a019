"""The job that fared worst in a run, and its diagram."""

from typing import NamedTuple

from markupsafe import Markup

from receipt_gap_workflow.present.diagrams.job_diagram import job_diagram
from receipt_gap_workflow.study.engines import engine_for
from receipt_gap_workflow.study.settings import Setting
from receipt_gap_workflow.study.study import Study


class WorstJob(NamedTuple):
    job: int
    effects: int
    diagram: Markup


def worst_job(study: Study, point: Setting, policy: str, seed: int) -> WorstJob | None:
    """None if the run is too long to look through."""
    model, index = study.model, study.policy_names.index(policy)
    if 2 * point.case(policy).size.sends > model.most_to_inspect:
        return None
    run = engine_for(point).inspect(policy, seed)
    if not len(run.jobs["number"]):
        return None
    job = int(run.worst_first()[0])
    return WorstJob(
        job, int(run.jobs["effects"][job]), job_diagram(point, index, seed, job, study.tick)
    )
