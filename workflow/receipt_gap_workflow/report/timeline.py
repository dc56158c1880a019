"""A timeline as charts: what happens each second, and the queue."""

from fractions import Fraction

from markupsafe import Markup

from receipt_gap_workflow.report import charts
from receipt_gap_workflow.report.palette import Pen
from receipt_gap_workflow.text import Json

PENS = {
    "ready": Pen("#8c8c8c", (1, 2)),
    "sends": Pen("#1c84c6", ()),
    "confirmed": Pen("#009e73", (5, 2)),
    "duplicates": Pen("#d55e00", ()),
}
_QUEUE_PENS = {"queue": Pen("#8f6fd6", ())}  # its chart's caption names it, so it needs no legend
_MOST_DRAWN = 250


def timeline_charts(
    timeline: Json, seeds: int, tick: Fraction, label: str, sender_only: bool = False
) -> list[tuple[str, Markup]]:
    """Each with its caption. The counts are sums over `seeds`."""
    merged = -(-len(timeline["ready"]) // _MOST_DRAWN)
    starts, seconds = (
        range(0, len(timeline["ready"]), merged),
        float(timeline["step"] * merged * tick),
    )

    def per_second(name: str) -> list[float]:
        return [round(sum(timeline[name][at : at + merged]) / seeds / seconds, 6) for at in starts]

    names = ["ready", "sends", "confirmed"] if sender_only else list(PENS)
    flows = charts.over_time(
        seconds, {n: per_second(n) for n in names}, PENS, f"Each second: {label}"
    )
    drawn = [("each second", flows)]
    if any(timeline["queue"]) and not sender_only:
        queue = [round(max(timeline["queue"][at : at + merged]) / seeds, 3) for at in starts]
        chart = charts.over_time(seconds, {"queue": queue}, _QUEUE_PENS, f"The queue: {label}")
        drawn.append(("requests in the queue", chart))
    return drawn
