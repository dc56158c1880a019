"""What one run of the service model shows of its services, effects, causes and time."""

from receipt_gap.service.receivers import Service
from receipt_gap.service.runs import Measured
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.harms import EFFECT_HARMS, HARMS
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import cause_words
from receipt_gap_workflow.present.diagrams import timeline
from receipt_gap_workflow.present.diagrams.system_diagram import system_diagram
from receipt_gap_workflow.present.overview import Load
from receipt_gap_workflow.stats.service_estimator import summarise_causes
from receipt_gap_workflow.stats.tally import Timeline
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.settings import Tick
from receipt_gap_workflow.text import Json, counted

_HARMS = {harm.jobs: f"{harm.adjective} job" for harm in EFFECT_HARMS}


def _load(service: Service, run: Measured, jobs: int) -> Load:
    own = {name: int(column[0]) for name, column in run.services[service.name].items()}
    whole = (service.workers or 0) * max(own["ticks"], 1)
    busy, wasted = (own[name] / whole if whole else None for name in ("busy", "wasted"))
    return Load(own["sends"] / jobs, busy, wasted, own["longest_queue"])


def over_time(
    world: ServiceWorld, runs: list[Run], chosen: int, name: str, tick: Tick, sender_only: bool
) -> Json:
    """All policies share their scales."""
    assert tick
    measured = (run.measured for run in runs if run.measured)
    steps = (Timeline(own.step_shift, own.timeline).sums() for own in measured)
    every = [timeline.series_of(own, 1, world, tick) for own in steps]
    recovery = f"Recovery: {wording.recovery_of_a_run(runs[chosen].totals, tick)}."
    return {
        "name": "Over time",
        "list": timeline.timeline_charts(every[chosen], every, name, sender_only),
        "pens": timeline.shown_pens(sender_only),
        "is_disturbed": bool(world.disturbances),
        "recovery": recovery if world.disturbances and not sender_only else "",
    }


def inside(world: ServiceWorld, stack: Stack, run: Measured) -> Json:
    loads = {own.name: _load(own, run, world.jobs) for own in world.every_service}
    effects = {
        effect: {name: int(column[0]) for name, column in own.items()}
        for effect, own in run.effects.items()
    }
    harms = {
        effect: [counted(own[name], words) for name, words in _HARMS.items() if own[name]]
        for effect, own in effects.items()
    }
    causes = [
        cause._asdict() | {"harm": HARMS[cause.harm].plural, "words": cause_words(cause)}
        for cause in summarise_causes(run.causes, world.jobs)
    ]
    system = system_diagram(world, stack, loads, harms, stack.name)
    return {"system": system, "effects": effects, "causes": causes}
