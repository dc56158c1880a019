"""The differences between two cases, in words such as "4,417 -> 30,550 per million, worse"."""

from collections.abc import Iterator

from receipt_gap_workflow.harms import HARMS, MISSED
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.results.notes import doubt_text
from receipt_gap_workflow.stats.before_after import (
    HARM_OF_MEASURE,
    KINDS_OF_MISSED,
    CaseChange,
    Figure,
    FigureChange,
    LimitChange,
    PossibilityChange,
)
from receipt_gap_workflow.stats.verdicts import LimitVerdict
from receipt_gap_workflow.study.changed_inputs import InputChange
from receipt_gap_workflow.study.possible import Possible
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import number

_UNITS = {"harm": " per million", "latency": "", "load": " per job"}  # in the order shown
_POSSIBLE = {
    Possible.YES: "possible",
    Possible.IF_UNSTATED: "possible through unstated faults",
    Possible.UNKNOWN: "unknown",
    Possible.NO: "impossible",
}


def input_text(change: InputChange) -> str:
    """Write a changed input as "path: old -> new"."""
    return f"{change.path}: {change.old} -> {change.new}"


def figure_name(figure: Figure) -> str:
    """Name a figure, such as "duplicated jobs (charge)" or "sends to stripe"."""
    if figure.kind == "latency":
        return wording.title(figure.measure)
    if figure.kind == "load":
        return f"sends to {figure.of}" if figure.of else "sends"
    if harm := HARM_OF_MEASURE.get(figure.measure):
        name = f"{harm.adjective} jobs" if figure.measure == harm.jobs else harm.plural
    else:
        name = f"{figure.measure} jobs"
    return f"{name} ({figure.of})" if figure.of else name


def _amount(figure: Figure, value: float | None) -> str:
    if figure.kind == "latency" or value is None:
        return wording.amount(figure.measure, value)
    return wording.per_million(value / 1e6) if figure.kind == "harm" else number(round(value, 4))


def _if_tolerated(change: FigureChange | PossibilityChange) -> str:
    return " (tolerated)" if change.is_tolerated else ""


def figure_text(change: FigureChange) -> str:
    """Write a figure's two values, its unit and its trend."""
    before, after = (_amount(change.figure, value) for value in (change.before, change.after))
    if before == after and change.trend in ("worse", "better") and change.figure.kind != "latency":
        # Rounding has hidden a change that is sure.
        before, after = (f"{value:,.8g}" for value in (change.before, change.after))
    values = before if change.trend == "unchanged" else f"{before} -> {after}"
    return f"{values}{_UNITS[change.figure.kind]}, {change.trend}{_if_tolerated(change)}"


def shown_figures(change: CaseChange) -> list[FigureChange]:
    """Choose the figures worth showing: not a harm that neither side had, and nothing twice.

    A harm is shown for each effect that has it, and for whole jobs unless that says the same. The
    count of a harm's occurrences is shown only if it moved when the jobs that suffered it did not.
    Lost and partial jobs are shown if they are worse, or are better while missed jobs are not.
    What is worse comes first and what is unchanged last, in case the list is cut short.
    """
    figures = [each.figure for each in change.figures]
    has_several_effects = len({f.of for f in figures if f.kind == "harm" and f.of}) > 1
    trends = {(each.figure.measure, each.trend) for each in change.figures}

    def is_shown(each: FigureChange) -> bool:
        figure = each.figure
        if figure.kind != "harm":
            return True
        if not (each.before or each.after):
            return False
        if figure.measure in KINDS_OF_MISSED:
            return each.trend == "worse" or (
                each.trend == "better" and (MISSED.jobs, "better") not in trends
            )
        if figure.measure != (of_jobs := HARM_OF_MEASURE[figure.measure].jobs):
            has_moved_alone = (of_jobs, each.trend) not in trends
            if each.trend not in ("worse", "better") or not has_moved_alone:
                return False
        is_said_by_another = any(
            other.figure.measure == figure.measure
            and bool(other.figure.of) != bool(figure.of)
            and other._replace(figure=figure) == each
            for other in change.figures
        )
        return not is_said_by_another or bool(figure.of) == has_several_effects

    def rank(each: FigureChange) -> tuple[bool, bool, int]:
        return each.trend != "worse", each.trend == "unchanged", [*_UNITS].index(each.figure.kind)

    return sorted(filter(is_shown, change.figures), key=rank)


def _limit_text(change: LimitChange) -> str:
    """Say what has become of a limit."""
    before, after = change.before.verdict, change.after.verdict
    if after == "meets":
        heading = "now met"
    else:
        heading = "no longer met" if before == "meets" else "still not met"
    caveat = "" if change.is_sure or not change.is_worse else ", which may be noise"
    if change.after.doubt:
        caveat = f": {doubt_text(change.after.doubt)}"
    return f"{heading}: {wording.limit(change.after.limit)} ({before} -> {after}{caveat})"


def _possibility_text(change: PossibilityChange) -> str:
    """Say that a harm has become possible or impossible, and what it was before."""
    measure = HARMS[change.harm].jobs if change.harm in HARMS else change.harm
    name = figure_name(Figure("harm", measure, change.effect))
    before, after = _POSSIBLE[change.before], _POSSIBLE[change.after]
    return f"now {after}: {name}; was {before}{_if_tolerated(change)}"


def findings(change: CaseChange) -> Iterator[str]:
    """Yield a sentence for each change in what is possible or in a verdict, the worse first."""
    for is_worse in (True, False):
        yield from (_possibility_text(p) for p in change.possibilities if p.is_worse == is_worse)
        yield from (_limit_text(limit) for limit in change.limits if limit.is_worse == is_worse)


def figure_lines(figures: list[FigureChange]) -> list[str]:
    """Write a line for each figure, with the values in a column."""
    width = max(len(figure_name(each.figure)) for each in figures)
    return [f"{figure_name(each.figure):{width}}  {figure_text(each)}" for each in figures]


def verdict_json(judged: LimitVerdict) -> Json:
    """Return a limit with its verdict."""
    return judged.limit._asdict() | {"verdict": judged.verdict}


def change_json(change: CaseChange) -> Json:
    """Return all that differs between two cases, and the figures that do not."""
    return {
        "paired": change.is_paired,
        "fresh_seeds": change.fresh_seeds,
        "figures": [
            each.figure._asdict()
            | {"before": each.before, "after": each.after, "trend": each.trend}
            | {"is_tolerated": each.is_tolerated}
            for each in change.figures
        ],
        "possibilities": [
            each._asdict() | {"before": each.before.value, "after": each.after.value}
            for each in change.possibilities
        ],
        "limits": [
            each.after.limit._asdict()
            | {"before": each.before.verdict, "after": each.after.verdict, "is_sure": each.is_sure}
            for each in change.limits
        ],
    }
