"""The parts of the replay that break one run down by service, effect, cause, time and breaker."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from receipt_gap.service.receivers import Service
from receipt_gap.service.runs import Measured
from receipt_gap.service.spec import every_layer
from receipt_gap_workflow.harms import DUPLICATE, EFFECT_HARMS, HARMS
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.causes import cause_words
from receipt_gap_workflow.present.diagrams.system_diagram import SENDER, system_diagram
from receipt_gap_workflow.present.narration import Narrator
from receipt_gap_workflow.present.overview import Figure, Load
from receipt_gap_workflow.stats.service_estimator import summarise_causes
from receipt_gap_workflow.stats.tally import Timeline
from receipt_gap_workflow.study.runs import Run
from receipt_gap_workflow.study.service.events import BREAKER_STATES, JobEvent, explained_events
from receipt_gap_workflow.study.settings import ServiceCase, Tick
from receipt_gap_workflow.text import Json, counted
from receipt_gap_workflow.units import clock_text

_HARMS = {harm.jobs: f"{harm.adjective} job" for harm in EFFECT_HARMS}
_MOST_BREAKERS, _MOST_CHANGES = 6, 300


def _load(service: Service, run: Measured, jobs: int) -> Load:
    totals = {name: int(column[0]) for name, column in run.services[service.name].items()}
    load = Load(totals["sends"] / jobs, totals["longest_queue"])
    if worker_ticks := (service.workers or 0) * max(totals["ticks"], 1):
        busy, wasted = totals["busy"] / worker_ticks, totals["wasted"] / worker_ticks
        return load._replace(busy=Figure(busy), wasted=wasted)
    return load


def over_time(
    case: ServiceCase, runs: list[Run], chosen: int, tick: Tick, sender_only: bool
) -> Json:
    """Return the charts over time for the run at index `chosen`, on scales that all runs share."""
    from receipt_gap_workflow.present.diagrams import timeline  # matplotlib is slow to load

    assert tick
    measurements = [run.measured for run in runs if run.measured]
    timelines = [Timeline(each.step_shift, each.timeline).sums() for each in measurements]
    all_series = [timeline.series_of(sums, 1, case.setting.world, tick) for sums in timelines]
    series = all_series[chosen]
    if sender_only:
        flows = {name: flow for name, flow in series.flows.items() if name != "duplicates"}
        if not case.sender_sees_every_send:
            del flows["sends"]
        series = series._replace(flows=flows, queue=[], disturbances=[])
        all_series = [series]
    recovery = f"Recovery: {wording.recovery_of_a_run(runs[chosen].totals, tick)}."
    return {
        "name": "Over time",
        "list": timeline.timeline_charts(series, all_series, case.policy.name),
        "pens": {name: timeline.PENS[name] for name in series.flows},
        "recovery": recovery if series.disturbances else "",
    }


def services_and_causes(case: ServiceCase, run: Measured) -> Json:
    """Return the drawing of the services, and the tables of a run's effects and causes."""
    world = case.setting.world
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
    system = system_diagram(case, loads, harms, case.policy.name)
    return {"system": system, "effects": effects, "causes": causes}


def _layers_with_breakers(case: ServiceCase) -> list[int]:
    layers = every_layer(case.setting.world, case.policy)
    return [number for number, layer in enumerate(layers) if layer.breaker]


def breaker_changes(case: ServiceCase, seed: int) -> list[JobEvent]:
    """Return every change of state of a run's breakers. A case with none is not run."""
    if not _layers_with_breakers(case):
        return []
    return [event for event in explained_events(case, seed, job=0) if event.type in BREAKER_STATES]


def breaker_strips(
    case: ServiceCase, changes: Sequence[JobEvent], run: Measured, tick: Tick, sender_only: bool
) -> Json | None:
    """Return the states over time of each breaker that opened, or None if there is no breaker."""
    layers = [number for number in _layers_with_breakers(case) if number == 0 or not sender_only]
    if not layers:
        return None
    by_breaker = defaultdict(list)
    for change in changes:
        if change.layer in layers:
            by_breaker[change.layer, change.instance].append(change)
    last_step = int(run.timeline.nonzero()[1].max())
    end = max([(last_step + 1) << run.step_shift, *(change.tick for change in changes)])
    narrator = Narrator(case.setting.world, case.policy, tick)
    drawn = [
        _strip(of_one, end, tick) | {"name": narrator.layer_name(of_one[0])}
        for of_one in list(by_breaker.values())[:_MOST_BREAKERS]
    ]
    return {"strips": drawn, "left_out": len(by_breaker) - len(drawn)}


def _strip(changes: Sequence[JobEvent], end: int, tick: Tick) -> Json:
    """Turn one breaker's changes into spans of time. If there are too many, it ends early."""
    is_cut = len(changes) > _MOST_CHANGES
    if is_cut:
        changes, end = changes[:_MOST_CHANGES], changes[_MOST_CHANGES].tick
    states = [("closed", None), *((BREAKER_STATES[each.type], each.job) for each in changes)]
    edges = pairwise([0, *(change.tick for change in changes), end])
    spans = [
        {"state": state, "job": job, "start": clock_text(start, tick), "ticks": stop - start}
        for (state, job), (start, stop) in zip(states, edges, strict=True)
    ]
    return {"spans": spans, "end": clock_text(end, tick), "is_cut": is_cut}
