"""The diagram of one job, in whichever model its setting has, and the choice of a job to draw."""

from dataclasses import replace
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap_workflow.present.diagrams.layer_diagram import layer_diagram
from receipt_gap_workflow.present.diagrams.message_diagram import message_diagram
from receipt_gap_workflow.study.engines import engine_for
from receipt_gap_workflow.study.service.events import events_around_job
from receipt_gap_workflow.study.settings import Case, ServiceCase, Tick


class WorstJob(NamedTuple):
    """The job that fared worst in a run."""

    job: int
    effects: int
    diagram: Markup


def job_diagram(case: Case, seed: int, job: int, tick: Tick, sender_only: bool = False) -> Markup:
    """Draw one job of a run. With `sender_only`, draw only what its sender can know."""
    if isinstance(case, ServiceCase):
        events = events_around_job(case, seed, job)
        return layer_diagram(events, job, case.setting.world, case.policy, tick, sender_only)
    world = replace(case.setting.world, seed=seed)
    return message_diagram(world, case.policy, job, tick, sender_only)


def worst_job(case: Case, seed: int, tick: Tick) -> WorstJob | None:
    """Find and draw a run's worst job. Returns None if the run is too long to look through."""
    if 2 * case.size.sends > case.setting.model.most_to_inspect:
        return None
    run = engine_for(case.setting).inspect(case.policy.name, seed)
    if not len(run.jobs["number"]):
        return None
    job = int(run.worst_first()[0])
    return WorstJob(job, int(run.jobs["effects"][job]), job_diagram(case, seed, job, tick))
