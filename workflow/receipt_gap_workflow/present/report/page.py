"""report.html: one page with no script and nothing to fetch.

Each section that grows with the study has an allowance of bytes, and says what it leaves out, so
the page stays under 5 MB at any size.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from receipt_gap_workflow import text
from receipt_gap_workflow.present import findings, wording
from receipt_gap_workflow.present import terminal as summary
from receipt_gap_workflow.present.causes import HEADINGS, MainCause, explained, hidden_key_notes
from receipt_gap_workflow.present.diagrams import charts, timeline
from receipt_gap_workflow.present.diagrams.message_diagram import ordering_diagram
from receipt_gap_workflow.present.diagrams.palette import pens
from receipt_gap_workflow.present.diagrams.system_diagram import system_diagram
from receipt_gap_workflow.present.overview import COMPARED_MEASURES, EFFECT_HARMS, Overview, Row
from receipt_gap_workflow.present.report import sweep_views
from receipt_gap_workflow.present.report.question import Question
from receipt_gap_workflow.present.report.sweep_views import Drawn, caption, in_its_unit
from receipt_gap_workflow.present.report.worst_job import worst_job
from receipt_gap_workflow.results import documents
from receipt_gap_workflow.results.replay_command import play_command
from receipt_gap_workflow.sources import code_hash
from receipt_gap_workflow.study import layout
from receipt_gap_workflow.study.measures import NOT_RECOVERED
from receipt_gap_workflow.study.phrases import shown_label
from receipt_gap_workflow.study.settings import ServiceSetting
from receipt_gap_workflow.text import Json
from receipt_gap_workflow.units import time_text

_MOST_LEAD_ROWS, _MOST_DOTS, _MOST_SEED_BARS, _MOST_EXPLAINED = 8, 48, 400, 6
_MOST_NAMED, _MOST_LISTED = 12, 200
TEMPLATES = Path(__file__).with_name("templates")
T = TypeVar("T")


class Section(NamedTuple):
    parts: list[Markup]
    left_out: str  # in words, if anything is


def _named(names: Sequence[str]) -> str:
    rest = f"; and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return "; ".join(names[:_MOST_NAMED]) + rest


def _within(
    allowance: int, named: Mapping[str, T], draw: Callable[[T], Markup], most: int | None = None
) -> Section:
    kept: list[Markup] = []
    for part in map(draw, islice(named.values(), most)):
        allowance -= len(part.encode())
        if allowance < 0:
            break
        kept.append(part)
    return Section(kept, _named(list(named)[len(kept) :]))


def _by_point(rows: Iterable[Any]) -> dict[str, list[Any]]:
    return {name: list(own) for name, own in groupby(rows, key=lambda row: shown_label(row.point))}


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
        self.pages.globals |= {"effect_harms": EFFECT_HARMS, "headings": HEADINGS}
        self.parts: Any = self.pages.get_template("report-parts.html").module

    def name(self, row: Row) -> str:
        return findings.row_name(self.overview, row)

    def _dots(self, rows: Sequence[Row], measures: Sequence[str]) -> Iterator[Drawn]:
        one_setting = rows[0].point is rows[-1].point
        for measure in measures:
            marks = []
            for row in rows:
                name = row.policy if one_setting else self.name(row)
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

    def _told(self) -> list[Row]:
        """The cases that are looked into: the most harmed, and then the first of the rest."""
        rows = self.overview.rows
        chosen = {*map(id, self.overview.most_harmed(_MOST_EXPLAINED))}
        others = (id(row) for row in rows if id(row) not in chosen)
        chosen |= {*islice(others, _MOST_EXPLAINED - len(chosen))}
        return [row for row in rows if id(row) in chosen]

    def _others(self, shown: Iterable[Row], of: Iterable[Row]) -> str:
        known = set(map(id, shown))
        return _named([self.name(row) for row in of if id(row) not in known])

    def systems(self) -> Section:
        rows = [row for row in self._told() if row.effects]

        def drawn(row: Row) -> Markup:
            harms = {
                effect: [
                    f"{wording.estimate(harm, figure)} {wording.title(harm)}"
                    for harm, figure in own.items()
                    if figure.value
                ]
                for effect, own in row.effects.items()
            }
            assert isinstance(row.point, ServiceSetting)
            stack = row.point.case(row.policy).policy
            return system_diagram(row.point.world, stack, row.loads, harms, self.name(row))

        figures = self.parts.figures([(self.name(row), drawn(row)) for row in rows])
        return Section([figures], self._others(rows, self.overview.rows))

    def effects(self) -> Section | None:
        if all(len(row.effects) <= 1 for row in self.overview.rows):
            return None
        points = _by_point(self.overview.rows)
        most = sum(all(row.effects for row in rows) for rows in points.values())
        return _within(200_000, points, self.parts.effect_rows, most)

    def causes(self) -> tuple[list[tuple[Row, list[tuple[MainCause, str]]]], str]:
        """Each with the command that opens its job in the browser, and the cases left out."""
        rows, found = self.overview.most_harmed(_MOST_EXPLAINED), []
        for row in rows:
            each = [explained(self.study, row.point, row.policy, own) for own in row.causes]
            plays = [play_command(self.study, row.point, row.policy, c.seed, c.job) for c in each]
            found.append((row, list(zip(each, plays, strict=True))))
        return found, self._others(rows, (row for row in self.overview.rows if row.causes))

    def timelines(self) -> Section:
        overview, seeds, tick = self.overview, len(self.study.seeds), self.study.tick
        assert tick
        places = sorted(overview.timelines, key=overview.badness, reverse=True)
        rows = [overview.rows[place] for place in places]
        every = [
            timeline.series_of(overview.timelines[place], seeds, row.point.world, tick)
            for place, row in zip(places, rows, strict=True)
            if isinstance(row.point, ServiceSetting)
        ]
        panels = [
            self.parts.timeline(
                self.name(row),
                timeline.timeline_charts(own, every, self.name(row)),
                timeline.PENS,
                bool(own.disturbances),
                _recovery(row) if own.disturbances else "",
            )
            for row, own in zip(rows, every, strict=True)
        ]
        return Section(panels, self._others(rows, overview.rows))

    def sweeps(self) -> tuple[Section, list[str]]:
        keys, measures = list(self.axes)[:2], self.overview.swept_figures
        panels, values = sweep_views.panels(self.overview, keys), self.axes[keys[0]]
        as_curves = len(keys) == 1 and sweep_views.is_ordered(values)
        ranges = sweep_views.scales(self.overview.rows, measures)

        def drawn(panel: tuple[str, list[Row]]) -> Any:
            name, rows = panel
            if as_curves:
                curves = sweep_views.curves(keys[0], rows, measures, self.pens)
                return self.parts.panel(name, curves, self.pens)
            if len(keys) == 1:
                return self.parts.panel(name, self._dots(rows[:_MOST_DOTS], measures), self.pens)
            maps = map(self.parts.heat_map, sweep_views.heat_maps(self.axes, rows, ranges))
            return Markup("").join([self.parts.panel(name, []), *maps])

        named = {name: (name, rows) for name, rows in panels.items()}
        section = _within(1_400_000, named, drawn, sweep_views.MOST_PANELS)
        if as_curves:
            return section, list(sweep_views.curve_notes(values))
        too_many = len(keys) == 1 and len(values) * len(self.pens) > _MOST_DOTS
        return section, [f"Each chart has only its first {_MOST_DOTS} cases."] * too_many

    def results(self) -> Section:
        return _within(1_500_000, _by_point(self.overview.rows), self.parts.result_rows)

    def judged(self, *verdicts: str) -> Section:
        groups = self.overview.by_verdict()
        rows = {self.name(row): row for verdict in verdicts for row in groups[verdict]}
        return _within(250_000, rows, self.parts.judged_row)

    def edges(self) -> tuple[list[tuple[str, str]], str]:
        every = self.overview.edges()
        return every[:_MOST_LISTED], _named([name for name, _ in every[_MOST_LISTED:]])

    def listed(self, words: Mapping[str, str]) -> dict[str, str]:
        rest = {"Left out": _named(list(words)[_MOST_LISTED:])} if len(words) > _MOST_LISTED else {}
        return dict(islice(words.items(), _MOST_LISTED)) | rest

    def pairs(self) -> Section:
        found = _by_point(self.overview.pairs)
        every = {shown_label(own): found.get(shown_label(own), []) for own in self.study.settings}
        return _within(200_000, every, self.parts.pair_rows, len(found))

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

        points = _by_point(self.overview.rows)
        return _within(300_000, points, panel, 10 if layout.lists_seeds(self.study) else 1)


def _recovery(row: Row) -> str:
    median, stuck = (row.figures[name] for name in ("recovery_p50_seconds", NOT_RECOVERED))
    return (
        f"Median recovery: {wording.estimate('recovery_p50_seconds', median)}. "
        f"Worlds not recovered: {wording.estimate(NOT_RECOVERED, stuck)}."
    )


def render(overview: Overview, verification: Json, lab: Json | None) -> str:
    report, study, worst = Report(overview), overview.study, overview.worst()
    return report.pages.get_template("report.html").render(
        renderer=code_hash(),
        library=charts.LIBRARY,
        parts=report.parts,
        found=findings.Findings(overview),
        verification=verification,
        verdict_lines=documents.verdict_lines(verification),
        notes=[*hidden_key_notes(study), *documents.notes(study)],
        omissions=list(documents.omissions(study)),
        tick=time_text(1, study.tick),
        sample_notes=list(summary.sample_notes(overview)),
        worst=worst,
        play_command=play_command,
        harms_text=summary.harms_text,
        worst_job=worst
        and worst.worst
        and worst_job(study, worst.point, worst.policy, worst.worst["seed"]),
        lab=lab,
        ordering_diagram=ordering_diagram,
    )
