"""Rendering report.html, which is one page with no script and nothing to fetch.

Each section that grows with the study has an allowance of bytes, and counts what it leaves out, so
the page stays under 5 MB at any size. What is left out is never drawn.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from heapq import nlargest, nsmallest
from itertools import islice
from math import inf
from typing import Any, NamedTuple, TypeVar

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from receipt_gap_workflow import text, units
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.case_account import CaseAccount
from receipt_gap_workflow.present.causes import hidden_key_notes
from receipt_gap_workflow.present.diagrams import charts, timeline
from receipt_gap_workflow.present.diagrams.message_diagram import ordering_diagram
from receipt_gap_workflow.present.diagrams.palette import pens
from receipt_gap_workflow.present.findings import StudyFindings, row_name, undecided_reasons
from receipt_gap_workflow.present.job_views import worst_job
from receipt_gap_workflow.present.overview import COMPARED_MEASURES, CaseRow, Overview
from receipt_gap_workflow.present.report import TEMPLATES, sweep_views
from receipt_gap_workflow.present.report.cases import described_cases
from receipt_gap_workflow.present.report.charted import (
    CaptionedChart,
    ChartedFigure,
    charted_figures,
)
from receipt_gap_workflow.present.report.question import StudyQuestion, written_question
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.results.replay_commands import ReplayCommands
from receipt_gap_workflow.sources import code_hash
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.measures import NOT_RECOVERED
from receipt_gap_workflow.study.phrases import shown_label
from receipt_gap_workflow.study.settings import with_services
from receipt_gap_workflow.text import Json

_MOST_LEAD_CHARTS, _MOST_LEAD_ROWS, _MOST_DOTS, _MOST_SEED_BARS = 2, 6, 48, 400
_MOST_LISTED, _MOST_OPEN_MAPS = 200, 2
_SEED_MEASURES = ("delivered", "duplicates")
T = TypeVar("T")


class Section(NamedTuple):
    """The parts of a section that fit, and how many were left out."""

    parts: list[Markup]
    left_out: int


def _within(
    allowance: int, items: Sequence[T], draw: Callable[[T], Markup], most: int | None = None
) -> Section:
    """Draw items in order, until `most` are drawn or they would pass `allowance` bytes."""
    kept: list[Markup] = []
    for part in map(draw, islice(items, most)):
        allowance -= len(part.encode())
        if allowance < 0:
            break
        kept.append(part)
    return Section(kept, len(items) - len(kept))


class ReportSections:
    """Gives the template its content, with a method for each section."""

    def __init__(self, overview: Overview) -> None:
        self.overview, self.study = overview, overview.study
        self.pens, self.axes = pens(self.study.policy_names), sweep_views.axes_of(self.study)
        self.question, self.columns = StudyQuestion(self.study), overview.columns
        self.loaded, self.findings = overview.loaded_services, StudyFindings(overview)
        self.templates = Environment(
            loader=FileSystemLoader(TEMPLATES),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.templates.globals |= {
            "report": self,
            "study": self.study,
            "say": wording,
            "text": text,
            "number": units.number,
            "label": shown_label,
            "compared": COMPARED_MEASURES,
            "effect_rates": self.overview.effect_rates,
        }
        self.parts: Any = self.templates.get_template("report-parts.html").module  # its macros
        rows, policies = overview.rows, len(self.pens)
        self._rows_by_setting = [rows[at : at + policies] for at in range(0, len(rows), policies)]

    def name(self, row: CaseRow) -> str:
        """Name a case as a sentence would."""
        return row_name(self.overview, row)

    def _dots(
        self, figure: ChartedFigure, rows: Sequence[CaseRow], top: float, overview: Overview
    ) -> CaptionedChart:
        """Draw one figure of these cases, and name them as `overview` does."""
        marks = []
        for row in rows:
            words = f"{row_name(overview, row)}: {figure.words(row)}"
            # A case that meets this limit may fail another, and must not be labelled as meeting.
            if (verdict := figure.verdict(row)) and (verdict != "meets" or row.verdict == "meets"):
                words += f", {wording.MARKS[verdict]}"
            marks.append((words, figure.mark(row), self.pens[row.policy]))
        chart = charts.dots(marks, top, figure.drawn_limit, figure.title)
        return CaptionedChart(figure.caption, chart)

    def lead(self) -> Iterator[CaptionedChart]:
        """Draw the figures that answer the study's question, for its cases or their extremes."""
        overview = self.findings.overview
        rows, measures = overview.rows, self.study.harm_figures
        if overview.has_recovery:
            measures = [NOT_RECOVERED, "confirmed_per_job"]
        elif self.study.require:
            measures = []
        figures = charted_figures(self.study, measures, rows)
        figures.sort(key=lambda figure: (figure.measure != NOT_RECOVERED, _is_met(figure, rows)))
        for figure in figures[: 1 if self.axes else _MOST_LEAD_CHARTS]:  # a sweep's own come next
            shown = rows if len(rows) <= _MOST_LEAD_ROWS else _extremes(figure, rows)
            caption, chart = self._dots(figure, shown, figure.top(shown), overview)
            if len(shown) < len(rows):
                caption += f": the highest and lowest of {len(rows):,} cases"
            yield CaptionedChart(caption, chart)

    def effects(self) -> Section | None:
        """Tabulate each effect's harms, unless no case has more than one effect."""
        if all(len(row.effects) <= 1 for row in self.overview.rows):
            return None
        most = sum(all(row.effects for row in rows) for rows in self._rows_by_setting)
        return _within(200_000, self._rows_by_setting, self.parts.effect_rows, most)

    def timelines(self) -> Section:
        """Draw the worst cases over time, with the worst first and all on the same scales."""
        overview, seeds, tick = self.overview, len(self.study.seeds), self.study.tick
        assert tick
        rows = sorted(overview.timelines, key=overview.badness, reverse=True)
        all_series = [
            timeline.series_of(
                overview.timelines[row], seeds, with_services(row.case).setting.world, tick
            )
            for row in rows
        ]
        panels = [
            self.parts.timeline(
                self.name(row),
                timeline.timeline_charts(series, all_series, self.name(row)),
                timeline.PENS,
                bool(series.disturbances),
                CaseAccount(self.overview, row).recovery() if series.disturbances else "",
            )
            for row, series in zip(rows, all_series, strict=True)
        ]
        return Section(panels, len(overview.rows) - len(rows))

    def sweeps(self) -> tuple[Section, list[str]]:
        """Draw the figures against the first two swept keys, and give any notes on the charts."""
        keys, rows = list(self.axes)[:2], self.overview.rows
        figures = charted_figures(self.study, self.overview.swept_figures, rows)
        panels = list(sweep_views.panels(rows, keys).items())
        if len(keys) > 1:
            return self._heat_maps(panels, figures), []
        values, policies = self.axes[keys[0]], len(self.pens)
        as_curves = sweep_views.is_ordered(values)
        drawn_rows = {
            name: sweep_views.thinned(rows, policies) if as_curves else rows[:_MOST_DOTS]
            for name, rows in panels[: sweep_views.MOST_PANELS]
        }
        tops = {figure: max(map(figure.top, drawn_rows.values())) for figure in figures}

        def draw(name: str) -> Markup:
            rows = drawn_rows[name]
            if as_curves:
                drawn = list(sweep_views.curves(keys[0], rows, tops, self.pens))
            else:
                drawn = [self._dots(each, rows, top, self.overview) for each, top in tops.items()]
            return Markup(self.parts.panel(name if len(panels) > 1 else "", drawn, self.pens))

        section = _within(1_400_000, [name for name, _ in panels], draw, sweep_views.MOST_PANELS)
        if as_curves:
            return section, list(sweep_views.curve_notes(values))
        if len(values) * policies > _MOST_DOTS:
            return section, [f"Each chart has only its first {_MOST_DOTS} cases."]
        return section, []

    def _heat_maps(
        self, panels: Sequence[tuple[str, list[CaseRow]]], figures: Sequence[ChartedFigure]
    ) -> Section:
        """Map each figure. All but the limited ones, or else the first ones, are folded."""
        shades = {each: sweep_views.shade_range(each, self.overview.rows) for each in figures}
        open_maps = len(self.study.require) or _MOST_OPEN_MAPS

        def draw(panel: tuple[str, list[CaseRow]]) -> Markup:
            name, rows = panel
            maps = [list(sweep_views.heat_maps(self.axes, rows, *each)) for each in shades.items()]
            return Markup(self.parts.heat_maps(name if len(panels) > 1 else "", maps, open_maps))

        return _within(1_400_000, panels, draw, sweep_views.MOST_PANELS)

    def results(self) -> Section:
        """Tabulate each case's figures."""
        return _within(1_500_000, self._rows_by_setting, self.parts.result_rows)

    def judged(self, *verdicts: Verdict) -> Section:
        """Tabulate the limits of the cases that have these verdicts."""
        rows = [row for verdict in verdicts for row in self.overview.by_verdict[verdict]]
        return _within(250_000, rows, self.parts.judged_row)

    def shortened(self, definitions: Mapping[str, str]) -> dict[str, str]:
        """Keep the first entries of a long list of definitions, and count the rest."""
        kept = dict(islice(definitions.items(), _MOST_LISTED))
        if rest := len(definitions) - len(kept):
            kept["Left out"] = f"{rest:,} more, which study.json has"
        return kept

    def pairs(self) -> Section:
        """Tabulate the paired differences."""
        pairs, count = self.overview.pairs, len(self.study.compare)
        by_setting = [pairs[at : at + count] for at in range(0, len(pairs), count)]
        kept = _within(200_000, by_setting, self.parts.pair_rows).parts
        return Section(kept, len(self.study.settings) - len(kept))

    def seed_bars(self) -> list[CaptionedChart]:
        """Draw the first pair's differences seed by seed, if there are few enough seeds."""
        pair = self.overview.pairs[0]
        if not 1 < len(pair.by_seed) <= _MOST_SEED_BARS:
            return []
        pen, drawn = self.pens[self.study.compare[0][0]], []
        for measure in _SEED_MEASURES:
            label, values = f"{measure}, {pair.title}", [row[measure] for row in pair.by_seed]
            chart = charts.bars(self.study.seeds, values, pen, label)
            drawn.append(CaptionedChart(f"{label}, in {shown_label(pair.setting)}", chart))
        return drawn

    def spreads(self) -> Section:
        """Draw box plots over the seeds for the first settings, all on the same scales."""
        most = 10 if layout.lists_seeds(self.study) else 1
        shown = [rows for rows in self._rows_by_setting[:most] if rows[0].spreads]
        tops = {
            measure: max(row.spreads[measure][-1] for rows in shown for row in rows)
            for measure in _SEED_MEASURES
        }

        def draw(rows: list[CaseRow]) -> Markup:
            drawn = []
            for measure, top in tops.items():
                boxes = [(row.policy, row.spreads[measure], self.pens[row.policy]) for row in rows]
                chart = charts.boxes(boxes, top, f"Seeds by {measure}")
                drawn.append(CaptionedChart(measure, chart))
            return Markup(self.parts.panel(shown_label(rows[0].setting), drawn))

        return _within(300_000, self._rows_by_setting, draw, len(shown))


def _is_met(figure: ChartedFigure, rows: Sequence[CaseRow]) -> bool:
    """Whether no case fails the figure's limit or is undecided on it."""
    return all(figure.verdict(row) in ("meets", None) for row in rows)


def _extremes(figure: ChartedFigure, rows: Sequence[CaseRow]) -> list[CaseRow]:
    """Return the cases with the highest figures, and then those with the lowest."""

    def height(row: CaseRow) -> float:
        value = figure.figure(row).value
        return inf if value is None else value

    highest = nlargest(_MOST_LEAD_ROWS // 2, rows, key=height)
    others = (row for row in rows if row not in highest)
    return [*highest, *reversed(nsmallest(_MOST_LEAD_ROWS // 2, others, key=height))]


def render(
    overview: Overview, verification: Json, lab: Json | None, copy_name: str, copy: bytes
) -> str:
    """Return the page.

    `verification` and `lab` are the content of those JSON files, and `copy` is that of the study
    file, which the results keep under `copy_name`.
    """
    report, study, worst = ReportSections(overview), overview.study, overview.worst()
    services = [service for setting in study.settings for service in setting.services]
    job = replay = None
    if worst and worst.worst:
        job = worst_job(worst.case, worst.worst.seed, study.tick)
        replay = ReplayCommands(study, worst.setting)
    return report.templates.get_template("report.html").render(
        renderer=code_hash(),
        library=charts.LIBRARY,
        parts=report.parts,
        services=services,
        question=written_question(copy),
        findings=report.findings,
        undecided=undecided_reasons(overview, overview.rows),
        tolerated=notes.tolerated(study),
        cases=described_cases(
            report.findings.overview, f"results/studies/{study.name}/{copy_name}"
        ),
        has_undo=any(step.undo for service in services for step in service.calls),
        verification=verification,
        verdict_lines=notes.verdict_lines(verification),
        notes=[*hidden_key_notes(study), *notes.assumptions(study)],
        omissions=list(notes.omissions(study)),
        tick=units.time_text(1, study.tick),
        sample_notes=list(wording.sample_notes(overview)),
        worst=worst,
        worst_job=job,
        replay=replay,
        lab=lab,
        ordering_diagram=ordering_diagram,
    )
