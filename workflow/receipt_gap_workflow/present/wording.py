"""Figures, limits and verdicts as people read them, in the terminal and in the report."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from math import ceil

from receipt_gap_workflow.harms import HARMS, STALE
from receipt_gap_workflow.present.overview import (
    Figure,
    Load,
    NoRecovery,
    Overview,
    ShownLimit,
)
from receipt_gap_workflow.results.notes import doubt_text
from receipt_gap_workflow.stats.summary import CannotTell, CollapseSign, WorstRun
from receipt_gap_workflow.stats.verdicts import CaseVerdict, LimitVerdict, Verdict
from receipt_gap_workflow.study.measures import (
    CONFIRMED_LATENCIES,
    LATENCIES,
    MEASURES,
    NOT_RECOVERED,
    RECOVERIES,
    WORLD_SHARES,
)
from receipt_gap_workflow.study.settings import Tick
from receipt_gap_workflow.study.study import Limit
from receipt_gap_workflow.text import counted, listed
from receipt_gap_workflow.units import clock_text, number, percent, rough_duration

SCOPE = "Figures and intervals describe this model's randomness, not any real system."
MARKS: dict[Verdict, str] = {"meets": "meets", "fails": "FAILS", "undecided": "UNDECIDED"}
# The figures that are shown in another unit than the one that they are stored in.
SHOWN_PER_MILLION = tuple(harm.rate for harm in HARMS.values())
SHOWN_AS_PERCENT = (*WORLD_SHARES, "confirmed_per_job")
_TITLES = {
    "worlds_with_duplicate": "worlds with a duplicate",
    "worlds_with_missed": "worlds with a missed job",
    NOT_RECOVERED: "worlds not recovered",
    **{harm.rate: f"{harm.adjective} jobs per million" for harm in HARMS.values()},
    "attempts_per_job": "sends per job",
    "confirmed_per_job": "confirmed",
    **{name: f"p{100 * float(share):g} latency" for name, share in LATENCIES.items()},
    **{
        name: f"p{100 * float(share):g} latency if confirmed"
        for name, share in CONFIRMED_LATENCIES.items()
    },
    **{name: f"p{100 * float(share):g} recovery" for name, share in RECOVERIES.items()},
}
_TITLES_PER_MILLION = {f"{harm.jobs}_per_million": _TITLES[harm.rate] for harm in HARMS.values()}
_CANNOT_TELL: dict[CannotTell, str] = {
    "no-disturbance": "no disturbance",
    "no-later-job": "cannot tell: no job comes after",
    "already-failing": "cannot tell: already failing",
}
_COLLAPSE_SIGNS: dict[CollapseSign, str] = {
    "collapsed": "Some runs collapsed",
    "saturated": "The workers are saturated",
    "collapsed-under-stress": "A stress run collapsed",
}


def title(measure: str) -> str:
    """Return the heading of a figure's column."""
    return _TITLES.get(measure, measure)


def per_million(share: float) -> str:
    """Write a share as a count per million, to three figures or more."""
    count = share * 1e6
    return f"{count:,.0f}" if count >= 100 else number(float(f"{count:.3g}"))


@lru_cache(maxsize=4096)
def amount(measure: str, value: float | None) -> str:
    """Write one number, in the unit that the measure's title speaks of."""
    if value is None:
        return "none confirmed" if measure in CONFIRMED_LATENCIES else "never"
    if measure in SHOWN_AS_PERCENT:
        return percent(value)
    if measure in LATENCIES | CONFIRMED_LATENCIES | RECOVERIES:
        return rough_duration(value)
    return per_million(value) if measure in SHOWN_PER_MILLION else number(value)


def _is_unseen(measure: str, figure: Figure) -> bool:
    return (measure in WORLD_SHARES or measure in SHOWN_PER_MILLION) and not figure.is_seen


def _with_bound(words: str, figure: Figure) -> str:
    if not figure.bound:
        return words
    return f"at worst {words}" if figure.value is None else f"{figure.bound} {words}"


def _no_recovery(state: NoRecovery) -> str:
    if state.cannot_tell:
        return _CANNOT_TELL[state.cannot_tell]
    if state.is_draining and state.watched_seconds is not None:
        return f"not within {rough_duration(state.watched_seconds)}, still draining"
    return "never"


def recovery_of_a_run(totals: Mapping[str, int | None], tick: Tick) -> str:
    """Say how long one run took to recover, or what it was doing when it ended."""
    if totals["watched"] is None:
        return _CANNOT_TELL["no-later-job"]
    if totals["recovery"] is None:
        watched = float(totals["watched"] * (tick or 1))
        return _no_recovery(NoRecovery(watched, bool(totals["draining"]), None))
    if totals.get("failing_before"):
        return _CANNOT_TELL["already-failing"]
    return clock_text(totals["recovery"], tick)


def estimate(measure: str, figure: Figure) -> str:
    """Write a figure's value."""
    if figure.no_recovery:
        return _with_bound(_no_recovery(figure.no_recovery), figure)
    if _is_unseen(measure, figure):
        return "none seen"
    return _with_bound(amount(measure, figure.value), figure)


def interval(measure: str, figure: Figure) -> str:
    """Write a figure's interval, or nothing if it has none."""
    if figure.too_few and _is_unseen(measure, figure):
        return "too few seeds to bound it"
    if figure.too_few:
        ends = amount(measure, figure.too_few.least), amount(measure, figure.too_few.most)
        return f"too few seeds; saw {' to '.join(dict.fromkeys(ends))}"
    if figure.low is None or figure.high is None:
        return ""
    if _is_unseen(measure, figure):
        return f"below {amount(measure, figure.high)}"
    return f"{amount(measure, figure.low)} to {amount(measure, figure.high)}"


def in_full(measure: str, figure: Figure) -> str:
    """Write a figure's value, with its interval in brackets."""
    value, within = estimate(measure, figure), interval(measure, figure)
    return f"{value} ({within})" if within else value


def load(service: Load | None) -> str:
    """Write the share of a service's worker time that was busy, and the share that was wasted."""
    if not service or not service.busy:
        return ""
    busy = _with_bound(f"{service.busy.value:.0%}", service.busy)
    return f"{busy} ({service.wasted:.0%} wasted)" if service.wasted >= 0.005 else busy


def harms_text(run: WorstRun) -> str:
    """List how much of each harm one run had."""
    parts = []
    for harm in HARMS.values():
        count = run.harms.get(harm.measure)
        if count is None or (harm is STALE and not count):
            continue
        counts_jobs = harm.measure == harm.jobs
        parts.append(f"{count:,} {harm.adjective}" if counts_jobs else counted(count, harm.name))
    return listed(parts)


def limited(rule: Limit) -> str:
    """Name the figure that a limit is on."""
    effect, _, name = rule.measure.rpartition(".")
    if name in _TITLES:
        return title(name)
    words = _TITLES_PER_MILLION.get(name, name.replace("_", " "))
    if effect:
        return f"{words} ({effect})"
    return f"mean {words}" if name in MEASURES else words


def limited_amount(rule: Limit, value: float | None) -> str:
    """Write a value of a limit's figure, in the unit that `limited` speaks of."""
    if value is None and rule.measure in LATENCIES:
        return f"over {percent(float(1 - LATENCIES[rule.measure]))} not confirmed"
    if value is None:
        return "never"
    if rule.measure.endswith("_per_million"):
        return per_million(value / 1e6)
    return amount(rule.measure, value)


def limit(rule: Limit) -> str:
    """Write a limit, such as "p99 latency below 2s"."""
    is_per_million = rule.measure.endswith("_per_million")
    bound = number(rule.bound) if is_per_million else limited_amount(rule, rule.bound)
    return f"{limited(rule)} {rule.side} {bound}"


def judged_figure(shown: ShownLimit) -> str:
    """Write the value of the figure that a limit is on."""
    rule, figure = shown.judged.limit, shown.figure
    if figure.no_recovery:
        return _with_bound(_no_recovery(figure.no_recovery), figure)
    is_harm = rule.side == "below" and not rule.measure.endswith("_seconds")
    if is_harm and figure.value == 0 and not figure.bound:
        return "none seen"
    return _with_bound(limited_amount(rule, figure.value), figure)


def judged_on(judged: LimitVerdict) -> str:
    """Write the interval that a limit was judged on."""
    if not judged.ci95:
        return "as seen"
    if judged.share_bound is None:
        return " to ".join(limited_amount(judged.limit, end) for end in judged.ci95)
    low, high = map(percent, judged.ci95)
    most = "at most" if judged.limit.side == "below" else "at least"
    return f"{low} to {high} are past it; {most} {percent(judged.share_bound)} is asked"


def deciding_limits(require: CaseVerdict) -> str:
    """List the limits that gave a case its verdict."""
    deciding = (judged for judged in require.limits if judged.verdict == require.verdict)
    return "; ".join(limit(judged.limit) for judged in deciding)


def verdict_counts(cases: Mapping[Verdict, int]) -> str:
    """Say how many cases have each verdict."""
    meeting = counted(cases["meets"], "meets", "meet") if cases["meets"] else "none meets"
    parts = [f"{meeting} the limits"]
    if cases["fails"]:
        parts.append(counted(cases["fails"], "fails", "fail"))
    if cases["undecided"]:
        parts.append(f"{counted(cases['undecided'], 'is', 'are')} undecided")
    return listed(parts)


def _about_seeds(*counts: int) -> str:
    """Write the range of these counts, with each end rounded up to two figures."""
    ends = []
    for seeds in (min(counts), max(counts)):
        unit = 10 ** max(len(str(seeds)) - 2, 0)
        ends.append(f"{ceil(seeds / unit) * unit:,}")
    return f"about {' to '.join(dict.fromkeys(ends))} seeds"


def to_decide(*cases: CaseVerdict) -> str:
    """Say what would decide cases that are undecided for one reason, or why nothing would."""
    counts = [case.seeds_to_decide for case in cases if case.seeds_to_decide]
    seeds = _about_seeds(*counts) if counts else ""
    if doubt := cases[0].doubt:
        return doubt_text(doubt) + (f"; {seeds} would decide" if seeds else "")
    if seeds:
        return f"{seeds} would decide"
    return "too near the limit to decide; change the limit or the design"


def near_collapse(sign: CollapseSign) -> str:
    """Say why a case counts as close to collapse, and what that does to its intervals."""
    return f"{_COLLAPSE_SIGNS[sign]}, so intervals there allow for a run that harms every job."


def sample_notes(overview: Overview) -> Iterator[str]:
    """Explain why an interval can be wide, or a figure only a bound, after a great many jobs."""
    columns = overview.columns
    shown = [row.figures[measure] for row in overview.rows for measure in columns]
    shown += [figure for pair in overview.pairs for figure in pair.figures.values()]
    if sign := next((row.near_collapse for row in overview.rows if row.near_collapse), None):
        needed = max((figure.too_few.seeds_needed for figure in shown if figure.too_few), default=0)
        advice = f" It takes {_about_seeds(needed)} to narrow them." if needed else ""
        yield near_collapse(sign) + advice
    shown += [each.figure for row in overview.rows for each in row.limits]
    if any(figure.bound for figure in shown):
        yield (
            'Causes, replays and figures marked "at most", "at least" or "at worst" take the '
            "slowest times that a latency file allows. Intervals also cover its best case, which "
            "is in results.csv."
        )
