"""Rendering report.html, which is one page with no script and nothing to fetch.

Each section that grows with the study has an allowance of bytes, and says what it leaves out, so
the page stays under 5 MB at any size. What is left out is never drawn.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from receipt_gap_workflow import text, units
from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.case_account import CaseAccount
from receipt_gap_workflow.present.causes import ExplainedCause, explained, hidden_key_notes
from receipt_gap_workflow.present.diagrams import charts, timeline
from receipt_gap_workflow.present.diagrams.job_diagram import worst_job
from receipt_gap_workflow.present.diagrams.message_diagram import ordering_diagram
from receipt_gap_workflow.present.diagrams.palette import pens
from receipt_gap_workflow.present.diagrams.system_diagram import system_diagram
from receipt_gap_workflow.present.edges import Edge
from receipt_gap_workflow.present.findings import StudyFindings, row_name
from receipt_gap_workflow.present.overview import (
    COMPARED_MEASURES,
    CaseRow,
    Overview,
    PairRow,
)
from receipt_gap_workflow.present.report import TEMPLATES, sweep_views
from receipt_gap_workflow.present.report.question import StudyQuestion
from receipt_gap_workflow.present.report.sweep_views import CaptionedChart, caption, in_shown_unit
from receipt_gap_workflow.results import notes
from receipt_gap_workflow.results.replay_commands import ReplayCommands
from receipt_gap_workflow.sources import code_hash
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.phrases import shown_label
from receipt_gap_workflow.study.settings import ServiceCase
from receipt_gap_workflow.text import Json

_MOST_LEAD_ROWS, _MOST_DOTS, _MOST_SEED_BARS, _MOST_EXPLAINED = 8, 48, 400, 6
_MOST_NAMED, _MOST_LISTED = 12, 200
T = TypeVar("T")


class Section(NamedTuple):
    """The parts of a section that fit, and the names of those that were left out."""

    parts: list[Markup]
    left_out: str


def _first_names(items: Sequence[T], name_of: Callable[[T], str] = str) -> str:
    rest = f"; and {len(items) - _MOST_NAMED:,} more" if len(items) > _MOST_NAMED else ""
    return "; ".join(map(name_of, items[:_MOST_NAMED])) + rest


def _within(
    allowance: int, named: Mapping[str, T], draw: Callable[[T], Markup], most: int | None = None
) -> Section:
    """Draw items in order, until `most` are drawn or they would pass `allowance` bytes."""
    kept: list[Markup] = []
    for part in map(draw, islice(named.values(), most)):
        allowance -= len(part.encode())
        if allowance < 0:
            break
        kept.append(part)
    return Section(kept, _first_names(list(named)[len(kept) :]))


class ReportSections:
    """Gives the template its content, with a method for each section."""

    def __init__(self, overview: Overview) -> None:
        self.overview, self.study = overview, overview.study
        self.pens, self.axes = pens(self.study.policy_names), sweep_views.axes_of(self.study)
        self.question, self.columns = StudyQuestion(self.study), overview.columns
        self.loaded = overview.loaded_services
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
        self._rows_by_setting = {
            shown_label(rows[start].setting): rows[start : start + policies]
            for start in range(0, len(rows), policies)
        }

    def name(self, row: CaseRow) -> str:
        """Name a case as a sentence would."""
        return row_name(self.overview, row)

    def _left_out(self, shown: Iterable[CaseRow], rows: Iterable[CaseRow]) -> str:
        is_shown = set(shown)
        return _first_names([row for row in rows if row not in is_shown], self.name)

    def _dot_charts(
        self, rows: Sequence[CaseRow], measures: Sequence[str]
    ) -> Iterator[CaptionedChart]:
        is_one_setting = rows[0].setting is rows[-1].setting
        for measure in measures:
            marks = []
            for row in rows:
                name = row.policy if is_one_setting else self.name(row)
                figure = row.figures[measure]
                words = f"{name}: {wording.estimate(measure, figure)}"
                marks.append((words, in_shown_unit(measure, figure), self.pens[row.policy]))
            yield CaptionedChart(caption(measure), charts.dots(marks, wording.title(measure)))

    def lead(self) -> tuple[list[CaptionedChart], str]:
        """Draw the first charts, and say which cases they show if that is not all of them."""
        rows, harms = self.overview.rows, self.study.harm_figures
        if len(rows) <= max(_MOST_LEAD_ROWS, len(self.pens)):
            return list(self._dot_charts(rows, harms)), ""
        if self.study.is_frozen:
            default = rows[: len(self.pens)]
            return list(self._dot_charts(default, harms)), "This is the default setting."
        drawn, half = list[CaptionedChart](), _MOST_LEAD_ROWS // 2 - 1
        for harm in harms:
            ranked = sorted(rows, key=lambda row: -(row.figures[harm].value or 0))
            drawn += self._dot_charts([*ranked[:half], *ranked[-half:]], [harm])
        return drawn, f"Each shows the {half} highest and the {half} lowest of {len(rows):,} cases."

    def systems(self) -> Section:
        """Draw the services of the most harmed cases, and then of the first of the rest."""
        rows, chosen = self.overview.rows, set(self.overview.most_harmed(_MOST_EXPLAINED))
        others = [row for row in rows if row not in chosen]
        chosen.update(others[: _MOST_EXPLAINED - len(chosen)])
        shown = [row for row in rows if row in chosen and row.effects]
        figures = self.parts.figures([(self.name(row), self._system(row)) for row in shown])
        return Section([figures], self._left_out(shown, rows))

    def _system(self, row: CaseRow) -> Markup:
        harms = {}
        for effect, rates in row.effects.items():
            harms[effect] = [
                f"{wording.estimate(name, rate)} {wording.title(name)}"
                for name, rate in rates.items()
                if rate.value
            ]
        setting, stack = _service_case(row)
        return system_diagram(setting.world, stack, row.loads, harms, self.name(row))

    def effects(self) -> Section | None:
        """Tabulate each effect's harms, unless no case has more than one effect."""
        if all(len(row.effects) <= 1 for row in self.overview.rows):
            return None
        most = sum(all(row.effects for row in rows) for rows in self._rows_by_setting.values())
        return _within(200_000, self._rows_by_setting, self.parts.effect_rows, most)

    def causes(self) -> tuple[dict[CaseRow, list[ExplainedCause]], str]:
        """Explain the main causes of the most harmed cases, and name the cases left out."""
        explanations = {
            row: [explained(self.study, row.case, cause) for cause in row.causes]
            for row in self.overview.most_harmed(_MOST_EXPLAINED)
        }
        with_causes = (row for row in self.overview.rows if row.causes)
        return explanations, self._left_out(explanations, with_causes)

    def timelines(self) -> Section:
        """Draw the worst cases over time, with the worst first and all on the same scales."""
        overview, seeds, tick = self.overview, len(self.study.seeds), self.study.tick
        assert tick
        rows = sorted(overview.timelines, key=overview.badness, reverse=True)
        all_series = [
            timeline.series_of(
                overview.timelines[row], seeds, _service_case(row).setting.world, tick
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
        return Section(panels, self._left_out(rows, overview.rows))

    def sweeps(self) -> tuple[Section, list[str]]:
        """Draw the figures against the first two swept keys, and give any notes on the charts."""
        keys, measures = list(self.axes)[:2], self.overview.swept_figures
        values = self.axes[keys[0]]
        as_curves = len(keys) == 1 and sweep_views.is_ordered(values)
        ranges = sweep_views.shade_ranges(self.overview.rows, measures)

        def draw(panel: tuple[str, list[CaseRow]]) -> Markup:
            name, rows = panel
            if len(keys) > 1:
                maps = map(self.parts.heat_map, sweep_views.heat_maps(self.axes, rows, ranges))
                return Markup("").join([self.parts.panel(name, []), *maps])
            if as_curves:
                drawn = sweep_views.curves(keys[0], rows, measures, self.pens)
            else:
                drawn = self._dot_charts(rows[:_MOST_DOTS], measures)
            return Markup(self.parts.panel(name, drawn, self.pens))

        panels = sweep_views.panels(self.overview.rows, keys)
        named = {name: (name, rows) for name, rows in panels.items()}
        section = _within(1_400_000, named, draw, sweep_views.MOST_PANELS)
        if as_curves:
            return section, list(sweep_views.curve_notes(values))
        if len(keys) == 1 and len(values) * len(self.pens) > _MOST_DOTS:
            return section, [f"Each chart has only its first {_MOST_DOTS} cases."]
        return section, []

    def results(self) -> Section:
        """Tabulate each case's figures."""
        return _within(1_500_000, self._rows_by_setting, self.parts.result_rows)

    def judged(self, *verdicts: Verdict) -> Section:
        """Tabulate the limits of the cases that have these verdicts."""
        groups = self.overview.by_verdict
        rows = {self.name(row): row for verdict in verdicts for row in groups[verdict]}
        return _within(250_000, rows, self.parts.judged_row)

    def edges(self) -> tuple[list[Edge], str]:
        """List where the policies stop meeting their limits, and name the series left out."""
        edges = self.overview.edges
        return edges[:_MOST_LISTED], _first_names([edge.name for edge in edges[_MOST_LISTED:]])

    def shortened(self, definitions: Mapping[str, str]) -> dict[str, str]:
        """Keep the first entries of a long list of definitions, and name the rest."""
        kept = dict(islice(definitions.items(), _MOST_LISTED))
        if rest := list(definitions)[_MOST_LISTED:]:
            kept["Left out"] = _first_names(rest)
        return kept

    def pairs(self) -> Section:
        """Tabulate the paired differences."""
        by_setting: dict[str, list[PairRow]] = {label: [] for label in self._rows_by_setting}
        for pair in self.overview.pairs:
            by_setting[shown_label(pair.setting)].append(pair)
        most = sum(1 for pairs in by_setting.values() if pairs)
        return _within(200_000, by_setting, self.parts.pair_rows, most)

    def seed_bars(self) -> list[CaptionedChart]:
        """Draw the first pair's differences seed by seed, if there are few enough seeds."""
        pair = self.overview.pairs[0]
        if not 1 < len(pair.by_seed) <= _MOST_SEED_BARS:
            return []
        pen, drawn = self.pens[self.study.compare[0][0]], []
        for measure in ("delivered", "duplicates"):
            label, values = f"{measure}, {pair.title}", [row[measure] for row in pair.by_seed]
            chart = charts.bars(self.study.seeds, values, pen, label)
            drawn.append(CaptionedChart(f"{label}, in {shown_label(pair.setting)}", chart))
        return drawn

    def spreads(self) -> Section:
        """Draw box plots over the seeds, for the first settings."""

        def draw(rows: list[CaseRow]) -> Markup:
            drawn = []
            for measure in ("delivered", "duplicates"):
                boxes = [(row.policy, row.spreads[measure], self.pens[row.policy]) for row in rows]
                drawn.append(CaptionedChart(measure, charts.boxes(boxes, f"Seeds by {measure}")))
            return Markup(self.parts.panel(shown_label(rows[0].setting), drawn))

        most = 10 if layout.lists_seeds(self.study) else 1
        return _within(300_000, self._rows_by_setting, draw, most)


def _service_case(row: CaseRow) -> ServiceCase:
    """Only a study with services has the sections that call this."""
    case = row.case
    assert isinstance(case, ServiceCase)
    return case


def render(overview: Overview, verification: Json, lab: Json | None) -> str:
    """Return the page. `verification` and `lab` are the content of those JSON files."""
    report, study, worst = ReportSections(overview), overview.study, overview.worst()
    job = replay = None
    if worst and worst.worst:
        job = worst_job(worst.case, worst.worst.seed, study.tick)
        replay = ReplayCommands(study, worst.setting)
    return report.templates.get_template("report.html").render(
        renderer=code_hash(),
        library=charts.LIBRARY,
        parts=report.parts,
        services=study.settings[0].services,
        findings=StudyFindings(overview),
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
