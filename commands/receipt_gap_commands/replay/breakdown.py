"""The parts of the replay that break one run down by service, effect, cause and time."""

from receipt_gap.service.receivers import Service
from receipt_gap.service.runs import Measured
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.harms import EFFECT_HARMS, HARMS
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import cause_words
from receipt_gap_workflow.present.diagrams.system_diagram import system_diagram
from receipt_gap_workflow.present.overview import Load
from receipt_gap_workflow.stats.service_estimator import summarise_causes
from receipt_gap_workflow.stats.tally import Timeline
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.settings import Tick
from receipt_gap_workflow.text import Json, counted

_HARMS = {harm.jobs: f"{harm.adjective} job" for harm in EFFECT_HARMS}


def _load(service: Service, run: Measured, jobs: int) -> Load:
    totals = {name: int(column[0]) for name, column in run.services[service.name].items()}
    worker_ticks = (service.workers or 0) * max(totals["ticks"], 1)
    busy, wasted = (
        totals[name] / worker_ticks if worker_ticks else None for name in ("busy", "wasted")
    )
    return Load(totals["sends"] / jobs, busy, wasted, totals["longest_queue"])


def over_time(
    world: ServiceWorld, runs: list[Run], chosen: int, name: str, tick: Tick, sender_only: bool
) -> Json:
    """Return the charts over time for the run at index `chosen`, on scales that all runs share."""
    from receipt_gap_workflow.present.diagrams import timeline  # matplotlib is slow to load

    assert tick
    measurements = [run.measured for run in runs if run.measured]
    timelines = [Timeline(each.step_shift, each.timeline).sums() for each in measurements]
    series = [timeline.series_of(sums, 1, world, tick) for sums in timelines]
    recovery = f"Recovery: {wording.recovery_of_a_run(runs[chosen].totals, tick)}."
    return {
        "name": "Over time",
        "list": timeline.timeline_charts(series[chosen], series, name, sender_only),
        "pens": timeline.shown_pens(sender_only),
        "is_disturbed": bool(world.disturbances),
        "recovery": recovery if world.disturbances and not sender_only else "",
    }


def inside(world: ServiceWorld, stack: Stack, run: Measured) -> Json:
    """Return the drawing of the services, and the tables of a run's effects and causes."""
    loads = {service.name: _load(service, run, world.jobs) for service in world.every_service}
    effects = {
        effect: {name: int(column[0]) for name, column in totals.items()}
        for effect, totals in run.effects.items()
    }
    harms = {
        effect: [counted(totals[name], words) for name, words in _HARMS.items() if totals[name]]
        for effect, totals in effects.items()
    }
    causes = [
        cause._asdict() | {"harm": HARMS[cause.harm].plural, "words": cause_words(cause)}
        for cause in summarise_causes(run.causes, world.jobs)
    ]
    system = system_diagram(world, stack, loads, harms, stack.name)
    return {"system": system, "effects": effects, "causes": causes}
