"""The figures that the report charts: those that a study limits, and the usual ones."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest, nsmallest
from math import inf
from typing import NamedTuple

from receipt_gap_workflow.harms import HARM_OF_FIGURE
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.diagrams import charts
from receipt_gap_workflow.present.diagrams.svg import pens
from receipt_gap_workflow.present.overview import CaseRow, Figure, Overview
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study.measures import NOT_RECOVERED, WORLD_SHARES
from receipt_gap_workflow.study.study import Limit, Study

_MOST_LEAD_ROWS = 6


class ChartedFigure(NamedTuple):
    """One figure that every case has. If it comes from a limit, it has that limit's verdicts."""

    measure: str
    limit: Limit | None = None
    position: int = 0  # of the limit, among the study's

    @property
    def title(self) -> str:
        """Its name."""
        return wording.limited(self.limit) if self.limit else wording.title(self.measure)

    @property
    def caption(self) -> str:
        """Its name, and the unit that it is drawn in."""
        if self.measure in wording.SHOWN_AS_PERCENT:
            return f"{self.title}, %"
        return f"{self.title}, seconds" if self.measure.endswith("_seconds") else self.title

    @property
    def drawn_limit(self) -> float | None:
        """Its limit, in the unit that it is drawn in."""
        return self._scaled(self.limit.bound) if self.limit else None

    def figure(self, row: CaseRow) -> Figure:
        """Return a case's figure. That of a limit has the interval that it was judged on."""
        return row.limits[self.position].figure if self.limit else row.figures[self.measure]

    def words(self, row: CaseRow) -> str:
        """Write a case's figure."""
        if self.limit:
            return wording.judged_figure(row.limits[self.position])
        return wording.estimate(self.measure, row.figures[self.measure])

    def amount(self, value: float) -> str:
        """Write any value of this figure."""
        if self.limit:
            return wording.limited_amount(self.limit, value)
        return wording.amount(self.measure, value)

    def verdict(self, row: CaseRow) -> Verdict | None:
        """Return a case's verdict on this figure alone, if it has a limit."""
        return row.limits[self.position].judged.verdict if self.limit else None

    def mark(self, row: CaseRow) -> charts.Mark:
        """Return a case's figure and its interval, in the unit that they are drawn in.

        A zero has no interval. Its upper bound would be a long bar for a harm that was not seen.
        """
        figure = self.figure(row)
        if figure.is_inconclusive:
            return charts.UNTOLD
        if figure.value == 0 and not figure.bound:
            return 0, 0, 0
        return tuple(map(self._scaled, (figure.value, figure.low, figure.high)))

    def top(self, rows: Iterable[CaseRow]) -> float:
        """Return the top of a scale that fits all these cases."""
        return max(end or 0 for row in rows for end in self.mark(row))

    def is_unseen(self, rows: Iterable[CaseRow]) -> bool:
        """Whether it counts a harm that has no limit, and that none of these cases had."""
        if self.limit or not (self.measure in HARM_OF_FIGURE or self.measure in WORLD_SHARES):
            return False
        figures = (row.figures[self.measure] for row in rows)
        return all(figure.value == 0 and not figure.bound for figure in figures)

    def dots(
        self, overview: Overview, rows: Sequence[CaseRow], top: float
    ) -> charts.CaptionedChart:
        """Draw a labelled dot for each of these cases, on a scale that reaches `top`."""
        marks, pen_of = [], pens(overview.study.policy_names)
        for row in rows:
            words = f"{overview.name(row)}: {self.words(row)}"
            # A case that meets this limit may fail another, and must not be labelled as meeting.
            if (verdict := self.verdict(row)) and (verdict != "meets" or row.verdict == "meets"):
                words += f", {wording.MARKS[verdict]}"
            marks.append((words, self.mark(row), pen_of[row.policy]))
        return self.caption, charts.dots(marks, top, self.drawn_limit, self.title)

    def _scaled(self, value: float | None) -> float | None:
        scale = 1e6 if self.measure in wording.SHOWN_PER_MILLION else 1
        if self.measure in wording.SHOWN_AS_PERCENT:
            scale = 100
        return None if value is None else float(f"{value * scale:.6g}")


def charted_figures(
    study: Study, measures: Sequence[str], rows: Sequence[CaseRow]
) -> list[ChartedFigure]:
    """Return the study's limited figures, and then each other measure that these cases show."""
    limited = [ChartedFigure(rule.measure, rule, at) for at, rule in enumerate(study.require)]
    taken = {name for figure in limited for name in (figure.measure, figure.title)}
    others = (ChartedFigure(name) for name in measures if not taken & {name, wording.title(name)})
    return [*limited, *(figure for figure in others if not figure.is_unseen(rows))]


def lead_charts(overview: Overview, most: int) -> Iterator[charts.CaptionedChart]:
    """Draw the figures that answer the study's question, for its cases or their extremes."""
    study, rows = overview.study, overview.rows
    measures = [] if study.require else study.harm_figures
    if overview.has_recovery:
        measures = [NOT_RECOVERED, "confirmed_per_job"]

    def rank(figure: ChartedFigure) -> tuple[bool, bool]:
        """Recovery comes first, and then any limit that some case does not meet."""
        is_met = all(figure.verdict(row) in ("meets", None) for row in rows)
        return figure.measure != NOT_RECOVERED, is_met

    for figure in sorted(charted_figures(study, measures, rows), key=rank)[:most]:
        shown = rows if len(rows) <= _MOST_LEAD_ROWS else _extremes(figure, rows)
        caption, chart = figure.dots(overview, shown, figure.top(shown))
        if len(shown) < len(rows):
            caption += f": the highest and lowest of {len(rows):,} cases"
        yield caption, chart


def _extremes(figure: ChartedFigure, rows: Sequence[CaseRow]) -> list[CaseRow]:
    """Return the cases with the highest figures, and then those with the lowest."""

    def height(row: CaseRow) -> float:
        value = figure.figure(row).value
        return inf if value is None else value

    highest = nlargest(_MOST_LEAD_ROWS // 2, rows, key=height)
    others = (row for row in rows if row not in highest)
    return [*highest, *reversed(nsmallest(_MOST_LEAD_ROWS // 2, others, key=height))]
