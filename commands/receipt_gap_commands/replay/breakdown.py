"""The parts of the replay that break one run down by service, effect, cause and time."""

from collections import defaultdict

from receipt_gap.service.receivers import Service
from receipt_gap.service.runs import Measured
from receipt_gap.service.senders import Stack
from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.harms import DUPLICATE, EFFECT_HARMS, HARMS
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import cause_words
from receipt_gap_workflow.present.diagrams.system_diagram import SENDER, system_diagram
from receipt_gap_workflow.present.overview import Load
from receipt_gap_workflow.stats.service_estimator import summarise_causes
from receipt_gap_workflow.stats.tally import Timeline
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.settings import ServiceCase, Tick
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
    case: ServiceCase, runs: list[Run], chosen: int, tick: Tick, sender_only: bool
) -> Json:
    """Return the charts over time for the run at index `chosen`, on scales that all runs share."""
    from receipt_gap_workflow.present.diagrams import timeline  # matplotlib is slow to load

    assert tick
    measurements = [run.measured for run in runs if run.measured]
    timelines = [Timeline(each.step_shift, each.timeline).sums() for each in measurements]
    all_series = [timeline.series_of(sums, 1, case.setting.world, tick) for sums in timelines]
    series, pens = all_series[chosen], timeline.shown_pens(sender_only)
    if sender_only:
        if not case.sender_sees_every_send:
            del pens["sends"]
        series = series._replace(disturbances=[], flows={name: series.flows[name] for name in pens})
        all_series = [series]
    recovery = f"Recovery: {wording.recovery_of_a_run(runs[chosen].totals, tick)}."
    return {
        "name": "Over time",
        "list": timeline.timeline_charts(series, all_series, case.policy.name, sender_only),
        "pens": pens,
        "is_disturbed": bool(series.disturbances),
        "recovery": recovery if series.disturbances else "",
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
    if unconfirmed := int(run.totals["unconfirmed"][0]):
        harms[SENDER] = [counted(unconfirmed, "unconfirmed job")]
    # A fault that harmed several effects equally often is listed once.
    rows_by_fault = defaultdict(list)
    for row in summarise_causes(run.causes, world.jobs):
        rows_by_fault[row.harm, row.times, row.job, row.fault, row.service, row.step].append(row)
    causes = [
        {
            "harm": HARMS[harm].plural,
            # Each effect's duplicate counts in the totals, but a harmed job counts only once.
            "times": times * len(rows) if harm == DUPLICATE.name else times,
            "job": job,
            "words": cause_words(*rows),
        }
        for (harm, times, job, *_), rows in rows_by_fault.items()
    ]
    system = system_diagram(world, stack, loads, harms, stack.name)
    return {"system": system, "effects": effects, "causes": causes}
