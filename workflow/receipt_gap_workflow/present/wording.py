"""Figures as people read them, in the terminal and in the report."""

from collections.abc import Mapping
from math import ceil

from receipt_gap_workflow.present.overview import Figure, Judged, Load, Row
from receipt_gap_workflow.study.measures import (
    LATENCIES,
    MEASURES,
    NOT_RECOVERED,
    PER_JOB,
    RECOVERIES,
    WORLD_SHARES,
)
from receipt_gap_workflow.study.settings import SERVICE, Tick
from receipt_gap_workflow.study.study import Limit
from receipt_gap_workflow.text import counted, listed
from receipt_gap_workflow.units import number as number
from receipt_gap_workflow.units import percent as percent
from receipt_gap_workflow.units import rough_duration, time_text

SCOPE = "Figures and intervals describe this model's randomness, not any real system."
PER_MILLION = SERVICE.harms
PERCENTAGES = (*WORLD_SHARES, "confirmed_per_job")
_TITLES = {
    "worlds_with_duplicate": "worlds with a duplicate",
    "worlds_with_missed": "worlds with a missed job",
    NOT_RECOVERED: "worlds not recovered",
    "duplicated_jobs_per_job": "duplicated jobs a million",
    "missed_per_job": "missed jobs a million",
    "unconfirmed_per_job": "unconfirmed jobs a million",
    "attempts_per_job": "sends a job",
    "confirmed_per_job": "confirmed",
    **{name: f"p{100 * float(share):g} latency" for name, share in LATENCIES.items()},
    **{name: f"p{100 * float(share):g} recovery" for name, share in RECOVERIES.items()},
}


def _per_million(share: float) -> str:
    count = share * 1e6
    return f"{count:,.0f}" if count >= 100 else number(float(f"{count:.3g}"))


def title(measure: str) -> str:
    return _TITLES.get(measure, measure)


def amount(measure: str, value: float | None) -> str:
    """One number, in the unit that the measure's title speaks of."""
    if value is None:
        return "never"
    if measure in PERCENTAGES:
        return percent(value)
    if measure in (*LATENCIES, *RECOVERIES):
        return rough_duration(value)
    return _per_million(value) if measure in PER_MILLION else number(value)


def is_unseen(measure: str, figure: Figure) -> bool:
    return measure in (*WORLD_SHARES, *PER_MILLION) and not (figure.value or figure.bound)


def _bounded(words: str, value: float | None, bound: str) -> str:
    if not bound:
        return words
    return f"at worst {words}" if value is None else f"{bound} {words}"


def no_recovery(watched_seconds: float | None, is_draining: bool) -> str:
    if watched_seconds is None:
        return "cannot tell: no job comes after"
    return (
        f"not within {rough_duration(watched_seconds)}, still draining" if is_draining else "never"
    )


def recovery_of_a_run(run: Mapping[str, int | None], tick: Tick) -> str:
    if run["recovery"] is not None:
        return time_text(run["recovery"], tick)
    watched = None if run["watched"] is None else float(run["watched"] * (tick or 1))
    return no_recovery(watched, bool(run["draining"]))


def estimate(measure: str, figure: Figure) -> str:
    if figure.absence:
        return _bounded(no_recovery(*figure.absence), None, figure.bound)
    if is_unseen(measure, figure):
        return "none seen"
    return _bounded(amount(measure, figure.value), figure.value, figure.bound)


def interval(measure: str, figure: Figure) -> str:
    if figure.too_few:
        seen = dict.fromkeys(amount(measure, end) for end in figure.too_few[:2])
        return f"too few seeds; saw {' to '.join(seen)}"
    if figure.low is None or figure.high is None:
        return ""
    if is_unseen(measure, figure):
        return f"below {amount(measure, figure.high)}"
    return f"{amount(measure, figure.low)} to {amount(measure, figure.high)}"


def in_full(measure: str, figure: Figure) -> str:
    within = interval(measure, figure)
    return f"{estimate(measure, figure)} ({within})" if within else estimate(measure, figure)


def load(own: Load | None) -> str:
    """The share of its workers' time that was busy, and that went on attempts already given up."""
    if not own or own.busy is None or own.wasted is None:
        return ""
    busy = _bounded(f"{own.busy:.0%}", own.busy, own.bound)
    return busy + (f" ({own.wasted:.0%} wasted)" if own.wasted >= 0.005 else "")


def limited(rule: Limit) -> str:
    """The figure that it limits."""
    effect, _, name = rule.measure.rpartition(".")
    if name in PER_MILLION or (name in _TITLES and name not in PER_JOB):
        return title(name)
    words = name.replace("_per_", " a ").replace("_", " ")
    return f"{words} ({effect})" if effect else f"mean {words}" if name in MEASURES else words


def limited_amount(rule: Limit, value: float | None) -> str:
    if value is None or rule.measure in PER_MILLION or rule.measure not in PER_JOB:
        is_rate = value is not None and rule.measure.endswith("_per_million")
        return _per_million((value or 0) / 1e6) if is_rate else amount(rule.measure, value)
    return number(value)


def limit(rule: Limit) -> str:
    bound = number(rule.bound) if rule.measure.endswith("_per_million") else None
    return f"{limited(rule)} {rule.side} {bound or limited_amount(rule, rule.bound)}"


def judged_figure(own: Judged) -> str:
    if own.absence:
        return _bounded(no_recovery(*own.absence), None, own.bound)
    is_harm = own.limit.side == "below" and not own.limit.measure.endswith("_seconds")
    if is_harm and own.value == 0 and not own.bound:
        return "none seen"
    return _bounded(limited_amount(own.limit, own.value), own.value, own.bound)


def judged_on(own: Judged) -> str:
    if not own.interval:
        return "as seen"
    if own.allowed_share is None:
        return " to ".join(limited_amount(own.limit, end) for end in own.interval)
    low, high = map(percent, own.interval)
    most = "at most" if own.limit.side == "below" else "at least"
    return f"{low} to {high} are past it; {most} {percent(own.allowed_share)} is asked"


def unmet(row: Row) -> str:
    """The limits that gave it its verdict."""
    return "; ".join(
        limit(own.limit) for own in row.limits if "meets" != own.verdict == row.verdict
    )


def verdict_counts(meets: int, fails: int, undecided: int) -> str:
    parts = [f"{counted(meets, 'meets', 'meet') if meets else 'none meets'} the limits"]
    parts += [counted(fails, "fails", "fail")] * bool(fails)
    return listed(parts + [f"{counted(undecided, 'is', 'are')} undecided"] * bool(undecided))


def about_seeds(seeds: int) -> str:
    unit = 10 ** max(len(str(seeds)) - 2, 0)
    return f"about {ceil(seeds / unit) * unit:,} seeds"


def to_decide(row: Row) -> str:
    if row.seeds_to_decide is None:
        return row.because or "too near the limit to decide"
    return f"{about_seeds(row.seeds_to_decide)} would decide"
