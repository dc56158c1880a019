"""A timeline as charts: what happens each second, and the queue."""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate
from math import ceil
from operator import add
from typing import NamedTuple

from receipt_gap.service.spec import ServiceWorld
from receipt_gap_workflow.present.diagrams import charts
from receipt_gap_workflow.present.diagrams.svg import Pen
from receipt_gap_workflow.stats.tally import TimelineSums

PENS = {
    "ready": Pen("#8c8c8c", (1, 2)),
    "sends": Pen("#1c84c6", ()),
    "confirmed": Pen("#009e73", (5, 2)),
    "duplicates": Pen("#d55e00", ()),
}
_QUEUE_PENS = {"queue": Pen("#8f6fd6", ())}  # its chart's caption names it, so it needs no legend
_MOST_DRAWN, _STEPS_TO_EVEN_OUT, _JOBS_THAT_EVEN_OUT = 250, 8, 50
_SHARE_DRAWN = 0.998  # or one straggler would set the scale


class TimeSeries(NamedTuple):
    """A timeline as it is drawn, with means over the seeds. Times are in seconds."""

    edges: list[float]
    flows: dict[str, list[float]]
    queue: list[float]
    disturbances: list[tuple[float, float]]
    last_arrival: float


def _bins(ready: Sequence[int], arrivals_end: int, spacing: float) -> Iterator[range]:
    """Group the steps into the bins that are drawn.

    If jobs arrive evenly, `spacing` steps apart, each bin starts with an arrival. Otherwise a
    steady load would be drawn as a sawtooth.
    """
    least, start = ceil(len(ready) / _MOST_DRAWN), 0
    if spacing * _JOBS_THAT_EVEN_OUT > 1:
        least = max(least, min(_STEPS_TO_EVEN_OUT, len(ready) // 20))
    for step in range(1, len(ready)):
        is_between_jobs = spacing and step < arrivals_end and not ready[step]
        if step == arrivals_end or (step - start >= least and not is_between_jobs):
            yield range(start, step)
            start = step
    yield range(start, len(ready))


def series_of(
    timeline: TimelineSums, seeds: int, world: ServiceWorld, tick: Fraction
) -> TimeSeries:
    """Bin a timeline, turn its sums into rates per second, and cut off its uneventful end."""
    sums, step = timeline.sums, float(timeline.step * tick)
    ready = sums["ready"]
    is_even = world.jobs > 1 and not world.arrives_at_random
    spacing = float(world.job_interval / timeline.step) if is_even else 0
    last_arrival = max((n for n, count in enumerate(ready) if count), default=0)
    spans = [(float(span.start * tick), float(span.end * tick)) for span in world.disturbances]
    if spans and max(end for _, end in spans) < last_arrival * step:
        end = 0  # once jobs stop, even a storm drains
    else:
        so_far = list(accumulate(map(add, sums["sends"], sums["confirmed"])))
        end = bisect_left(so_far, _SHARE_DRAWN * so_far[-1]) + 1
    arrivals_end = last_arrival + max(round(spacing), 1)
    ready = [*ready, *[0] * (arrivals_end - len(ready))]  # the last job has its whole interval too
    ready = ready[: max(ceil(1.1 * (last_arrival + 1 + spacing)), end)]
    bins = list(_bins(ready, arrivals_end, spacing))

    def seconds(steps: range) -> float:
        """Steps do not fit the jobs' spacing, so a bin lasts as long as its jobs took to come.

        The last jobs may fill only a part of their bin, and its other events take all of it.
        """
        by_jobs = spacing * sum(ready[steps.start : steps.stop]) / seeds
        is_short = last_arrival in steps and by_jobs < len(steps)
        fits = by_jobs and abs(by_jobs - len(steps)) < 1.5 and not is_short
        return step * (by_jobs if fits else len(steps))

    def rate(name: str, steps: range) -> float:
        return round(sum(sums[name][steps.start : steps.stop]) / seeds / seconds(steps), 6)

    def longest_queue(steps: range) -> float:
        return round(max(sums["queue"][steps.start : steps.stop], default=0) / seeds, 3)

    return TimeSeries(
        edges=[round(step * edge, 6) for edge in (0, *(steps.stop for steps in bins))],
        flows={name: [rate(name, steps) for steps in bins] for name in PENS},
        queue=[longest_queue(steps) for steps in bins],
        disturbances=spans,
        last_arrival=round(step * (last_arrival + 1), 6),
    )


def timeline_charts(
    series: TimeSeries, all_series: Collection[TimeSeries], label: str
) -> list[charts.CaptionedChart]:
    """Draw one series on scales that fit `all_series`. The queue is drawn only if any has one."""
    end = max(other.edges[-1] for other in all_series)
    top = max(max(flow) for other in all_series for flow in other.flows.values())
    frame = charts.TimeFrame(end, top, series.disturbances, series.last_arrival)
    chart = charts.over_time(series.edges, series.flows, PENS, frame, f"Each second: {label}")
    drawn = [("each second", chart)]
    if longest_queue := max(max(other.queue, default=0) for other in all_series):
        lines, frame = {"queue": series.queue}, frame._replace(top=longest_queue)
        chart = charts.over_time(series.edges, lines, _QUEUE_PENS, frame, f"The queue: {label}")
        drawn.append(("requests in the queue", chart))
    return drawn
