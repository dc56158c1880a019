"""report.html: one page with no script and nothing to fetch.

Each section that grows with the study has an allowance of bytes, and says what it leaves out, so
the page stays under 5 MB at any size.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from receipt_gap_workflow import text
from receipt_gap_workflow.report import charts, findings, sweep_views, timeline
from receipt_gap_workflow.report.diagram import ordering_diagram
from receipt_gap_workflow.report.palette import pens
from receipt_gap_workflow.report.question import Question
from receipt_gap_workflow.report.sweep_views import Drawn, caption, in_its_unit
from receipt_gap_workflow.report.worst_job import worst_job
from receipt_gap_workflow.results import documents, summary, wording
from receipt_gap_workflow.results.edges import edges
from receipt_gap_workflow.results.overview import COMPARED_MEASURES, Overview, Row
from receipt_gap_workflow.sources import code_hash
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.measures import NOT_RECOVERED
from receipt_gap_workflow.study.phrases import shown_label
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

_MOST_LEAD_ROWS, _MOST_DOTS, _MOST_TIMELINES, _MOST_SEED_BARS = 8, 48, 6, 400
TEMPLATES = Path(__file__).with_name("templates")


class Section(NamedTuple):
    parts: list[Markup]
    is_cut: bool


def _within(allowance: int, parts: Iterable[Markup]) -> Section:
    kept: list[Markup] = []
    for part in parts:
        allowance -= len(part.encode())
        if allowance < 0:
            return Section(kept, is_cut=True)
        kept.append(part)
    return Section(kept, is_cut=False)


def _by_point(rows: Iterable[Any]) -> Iterator[list[Any]]:
    return (list(own) for _, own in groupby(rows, key=lambda row: row.point.label))


class Report:
    """What the template shows, a method for each section."""

    def __init__(self, overview: Overview) -> None:
        self.overview, self.study = overview, overview.study
        self.pens, self.axes = pens(self.study.policy_names), sweep_views.axes_of(self.study)
        self.question, self.columns = Question(self.study), overview.columns
        self.loaded = overview.loaded_services
        self.pages = Environment(
            loader=FileSystemLoader(TEMPLATES),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.pages.globals |= {"report": self, "study": self.study, "say": wording, "text": text}
        self.pages.globals |= {"label": shown_label, "compared": COMPARED_MEASURES}
        self.parts: Any = self.pages.get_template("report-parts.html").module

    def _dots(self, rows: Sequence[Row], measures: Sequence[str]) -> Iterator[Drawn]:
        one_point = rows[0].point is rows[-1].point
        for measure in measures:
            marks = []
            for row in rows:
                name = row.policy if one_point else findings.row_name(self.overview, row)
                figure = row.figures[measure]
                words = f"{name}: {wording.estimate(measure, figure)}"
                marks.append((words, in_its_unit(measure, figure), self.pens[row.policy]))
            yield Drawn(caption(measure), charts.dots(marks, wording.title(measure)))

    def lead(self) -> tuple[list[Drawn], str]:
        """The first picture, and which rows it shows."""
        rows, measures = self.overview.rows, self.study.model.harms
        if len(rows) <= max(_MOST_LEAD_ROWS, len(self.pens)):
            return list(self._dots(rows, measures)), ""
        if self.study.is_frozen:
            return list(
                self._dots(rows[: len(self.pens)], measures)
            ), "This is the default setting."
        drawn, half = list[Drawn](), _MOST_LEAD_ROWS // 2 - 1
        for measure in measures:
            ranked = sorted(rows, key=lambda row: -(row.figures[measure].value or 0))
            drawn += self._dots([*ranked[:half], *ranked[-half:]], [measure])
        return drawn, f"Each shows the {half} highest and the {half} lowest of {len(rows):,} cases."

    def timelines(self) -> Section:
        rows = [row for row in self.overview.rows if row.timeline]
        if self.overview.has_recovery:
            rows.sort(key=lambda row: -(row.figures[NOT_RECOVERED].value or 0))

        def panel(row: Row) -> Markup:
            assert row.timeline and self.study.tick
            name = findings.row_name(self.overview, row)
            drawn = timeline.timeline_charts(
                row.timeline, len(self.study.seeds), self.study.tick, name
            )
            return self.parts.panel(name, drawn)  # type: ignore[no-any-return]

        section = _within(500_000, map(panel, rows[:_MOST_TIMELINES]))
        return Section(section.parts, len(section.parts) < len(self.overview.rows))

    def sweeps(self) -> tuple[Section, list[str]]:
        keys, measures = list(self.axes)[:2], self.study.model.swept_figures
        panels, values = sweep_views.panels(self.overview, keys), self.axes[keys[0]]
        as_curves = len(keys) == 1 and sweep_views.is_ordered(values)

        def drawn() -> Iterator[Markup]:
            for name, rows in islice(panels.items(), sweep_views.MOST_PANELS):
                if as_curves:
                    yield self.parts.panel(
                        name, sweep_views.curves(keys[0], rows, measures, self.pens)
                    )
                elif len(keys) == 1:
                    yield self.parts.panel(name, self._dots(rows[:_MOST_DOTS], measures))
                else:
                    yield self.parts.panel(name, [])
                    yield from map(
                        self.parts.heat_map, sweep_views.heat_maps(self.axes, rows, measures)
                    )

        section = _within(1_100_000, drawn())
        too_many = len(keys) == 1 and not as_curves and len(values) * len(self.pens) > _MOST_DOTS
        is_cut = section.is_cut or too_many or len(panels) > sweep_views.MOST_PANELS
        return Section(section.parts, is_cut), list(
            sweep_views.curve_notes(values)
        ) if as_curves else []

    def results(self) -> Section:
        return _within(1_700_000, map(self.parts.result_rows, _by_point(self.overview.rows)))

    def meeting(self) -> Section:
        rows = self.overview.by_verdict()["meets"]
        return _within(450_000, (self.parts.result_rows([row]) for row in rows))

    def pairs(self) -> Section:
        section = _within(300_000, map(self.parts.pair_rows, _by_point(self.overview.pairs)))
        return Section(section.parts, len(section.parts) < len(self.study.points))

    def seed_bars(self) -> list[Drawn]:
        pair, seeds = self.overview.pairs[0], self.study.seeds
        if not 1 < len(pair.by_seed) <= _MOST_SEED_BARS:
            return []
        pen, drawn = self.pens[self.study.compare[0][0]], []
        for measure in ("delivered", "duplicates"):
            label, values = f"{measure}, {pair.title}", [row[measure] for row in pair.by_seed]
            drawn.append(
                Drawn(
                    f"{label}, in {shown_label(pair.point)}", charts.bars(seeds, values, pen, label)
                )
            )
        return drawn

    def spreads(self) -> Section:
        def panel(rows: list[Row]) -> Markup:
            drawn = [
                Drawn(
                    m,
                    charts.boxes(
                        [(r.policy, r.spreads[m], self.pens[r.policy]) for r in rows],
                        f"Seeds by {m}",
                    ),
                )
                for m in ("delivered", "duplicates")
            ]
            return self.parts.panel(shown_label(rows[0].point), drawn)  # type: ignore[no-any-return]

        points = _by_point(row for row in self.overview.rows if row.spreads)
        section = _within(
            400_000, map(panel, islice(points, 10 if layout.lists_seeds(self.study) else 1))
        )
        return Section(section.parts, len(section.parts) < len(self.study.points))


def render(overview: Overview, verification: Json, lab: Json | None) -> str:
    report, study, worst = Report(overview), overview.study, overview.worst()
    return report.pages.get_template("report.html").render(
        renderer=code_hash(),
        library=charts.LIBRARY,
        parts=report.parts,
        sentences=findings.sentences(overview),
        verification=verification,
        verdict_lines=summary.verdict_lines(verification),
        edges=list(islice(edges(overview), _MOST_DOTS)),
        notes=documents.notes(study),
        omissions=list(summary.omissions(study)),
        tick=time_text(1, study.tick),
        sample_notes=list(summary.sample_notes(overview)),
        timeline_pens=timeline.PENS,
        worst=worst,
        harms_text=summary.harms_text,
        worst_job=worst
        and worst.worst
        and worst_job(study, worst.point, worst.policy, worst.worst["seed"]),
        lab=lab,
        ordering_diagram=ordering_diagram,
    )
