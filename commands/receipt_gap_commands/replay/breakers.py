"""The part of the replay that shows when each circuit breaker was closed, open and half-open."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from receipt_gap.service.runs import Measured
from receipt_gap.service.spec import every_layer
from receipt_gap_workflow.present.narration import Narrator
from receipt_gap_workflow.study.service.events import BREAKER_STATES, JobEvent, explained_events
from receipt_gap_workflow.study.settings import ServiceCase, Tick
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import clock_text

_MOST_BREAKERS, _MOST_CHANGES = 6, 300


def _layers_with_breakers(case: ServiceCase) -> list[int]:
    layers = every_layer(case.setting.world, case.policy)
    return [number for number, layer in enumerate(layers) if layer.breaker]


def changes_of(case: ServiceCase, seed: int) -> list[JobEvent]:
    """Return every change of state of a run's breakers. A case with none is not run."""
    if not _layers_with_breakers(case):
        return []
    return [event for event in explained_events(case, seed, job=0) if event.type in BREAKER_STATES]


def strips(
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
