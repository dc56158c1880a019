"""One job's diagram, in whichever model its setting has."""

from dataclasses import replace

from markupsafe import Markup

from receipt_gap_workflow.present.diagrams.layer_diagram import layer_diagram
from receipt_gap_workflow.present.diagrams.message_diagram import message_diagram
from receipt_gap_workflow.study.service.events import events_of
from receipt_gap_workflow.study.settings import PublishedSetting, Setting, Tick


def job_diagram(
    point: Setting, policy: int, seed: int, job: int, tick: Tick, sender_only: bool = False
) -> Markup:
    if isinstance(point, PublishedSetting):
        world = replace(point.world, seed=seed)
        return message_diagram(world, point.policies[policy], job, tick, sender_only)
    stack = point.policies[policy]
    return layer_diagram(
        events_of(point.cases[policy], seed, job), point.world, stack, tick, sender_only
    )
