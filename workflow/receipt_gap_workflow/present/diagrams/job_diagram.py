"""One job's diagram, in whichever model its setting has."""

from dataclasses import replace

from markupsafe import Markup

from receipt_gap_workflow.present.diagrams.layer_diagram import layer_diagram
from receipt_gap_workflow.present.diagrams.message_diagram import message_diagram
from receipt_gap_workflow.study.model import Point, Tick
from receipt_gap_workflow.study.service.running import events_of


def job_diagram(
    point: Point, policy: int, seed: int, job: int, tick: Tick, sender_only: bool = False
) -> Markup:
    if not point.model.has_clock:
        world = replace(point.world, seed=seed)
        return message_diagram(world, point.policies[policy], job, tick, sender_only)
    stack = point.policies[policy]
    return layer_diagram(events_of(point, stack, seed, job), point.world, stack, tick, sender_only)
