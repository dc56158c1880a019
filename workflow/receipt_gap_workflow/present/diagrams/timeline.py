"""A timeline as charts: what happens each second, and the queue."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate
from math import ceil
from operator import add
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.present.diagrams import charts
from receipt_gap_workflow.present.diagrams.palette import Pen
from receipt_gap_workflow.text import Json

PENS = {
    "ready": Pen("#8c8c8c", (1, 2)),
    "sends": Pen("#1c84c6", ()),
    "confirmed": Pen("#009e73", (5, 2)),
    "duplicates": Pen("#d55e00", ()),
}
_QUEUE_PENS = {"queue": Pen("#8f6fd6", ())}  # its chart's caption names it, so it needs no legend
_MOST_DRAWN, _STEPS_TO_EVEN_OUT, _JOBS_THAT_EVEN_OUT = 250, 8, 50
_SHARE_DRAWN = 0.998  # or one straggler would set the scale


class Series(NamedTuple):
    """Means over the seeds. Times are in seconds."""

    edges: list[float]
    flows: dict[str, list[float]]
    queue: list[float]
    disturbances: list[tuple[float, float]]
    last_arrival: float


def _bins(ready: Sequence[int], arrivals_end: int, spacing: float) -> Iterator[range]:
    """Where jobs come `spacing` steps apart, each starts with one, so that none is split."""
    least, start = ceil(len(ready) / _MOST_DRAWN), 0
    if spacing * _JOBS_THAT_EVEN_OUT > 1:
        least = max(least, min(_STEPS_TO_EVEN_OUT, len(ready) // 20))
    for step in range(1, len(ready)):
        is_between_jobs = spacing and step < arrivals_end and not ready[step]
        if step == arrivals_end or (step - start >= least and not is_between_jobs):
            yield range(start, step)
            start = step
    yield range(start, len(ready))


def series_of(timeline: Json, seeds: int, world: ServiceWorld, tick: Fraction) -> Series:
    step, ready = float(timeline["step"] * tick), timeline["ready"]
    is_even = world.jobs > 1 and not world.arrives_at_random
    spacing = float(world.job_interval / timeline["step"]) if is_even else 0
    last = max((n for n, count in enumerate(ready) if count), default=0)
    spans = [(float(own.start * tick), float(own.end * tick)) for own in world.disturbances]
    if spans and max(end for _, end in spans) < last * step:
        end = 0  # once jobs stop, even a storm drains
    else:
        so_far = list(accumulate(map(add, timeline["sends"], timeline["confirmed"])))
        end = bisect_left(so_far, _SHARE_DRAWN * so_far[-1]) + 1
    arrivals_end = last + max(round(spacing), 1)
    ready = [*ready, *[0] * (arrivals_end - len(ready))]  # the last job has its whole interval too
    ready = ready[: max(ceil(1.1 * (last + 1 + spacing)), end)]
    bins = list(_bins(ready, arrivals_end, spacing))

    def seconds(own: range) -> float:
        """Steps do not fit the jobs' spacing, so a bin lasts as long as its jobs took to come."""
        by_jobs = spacing * sum(ready[own.start : own.stop]) / seeds
        return step * (by_jobs if by_jobs and abs(by_jobs - len(own)) < 1.5 else len(own))

    def values(name: str, own: range) -> list[int]:
        return list(timeline[name][own.start : own.stop])

    return Series(
        [round(step * at, 6) for at in (0, *(own.stop for own in bins))],
        {n: [round(sum(values(n, own)) / seeds / seconds(own), 6) for own in bins] for n in PENS},
        [round(max(values("queue", own), default=0) / seeds, 3) for own in bins],
        spans,
        round(step * (last + 1), 6),
    )


def shown_pens(sender_only: bool) -> dict[str, Pen]:
    return {name: pen for name, pen in PENS.items() if name != "duplicates" or not sender_only}


def timeline_charts(
    own: Series, every: Sequence[Series], label: str, sender_only: bool = False
) -> list[tuple[str, Markup]]:
    """Each with its caption, on scales that `every` shares."""
    names = list(shown_pens(sender_only))
    top = max(max(one.flows[name]) for one in every for name in names)
    frame = charts.Frame(max(one.edges[-1] for one in every), top, *own[3:])
    flows = {name: own.flows[name] for name in names}
    drawn = [
        ("each second", charts.over_time(own.edges, flows, PENS, frame, f"Each second: {label}"))
    ]
    if (longest := max(max(one.queue) for one in every)) and not sender_only:
        lines, frame = {"queue": own.queue}, frame._replace(top=longest)
        chart = charts.over_time(own.edges, lines, _QUEUE_PENS, frame, f"The queue: {label}")
        drawn.append(("requests in the queue", chart))
    return drawn
