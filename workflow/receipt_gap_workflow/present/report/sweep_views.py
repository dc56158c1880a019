"""A sweep's figures against its swept values: as curves for one key, and heat maps for two."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil, log, sqrt
from typing import NamedTuple

from receipt_gap_workflow.present.diagrams import charts
from receipt_gap_workflow.present.diagrams.svg import pens
from receipt_gap_workflow.present.edges import other_values
from receipt_gap_workflow.present.overview import CaseRow, Overview
from receipt_gap_workflow.present.report.charted import ChartedFigure, charted_figures
from receipt_gap_workflow.reading.durations import split_unit
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study.phrases import shown_value
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import listed

_MOST_PANELS, _MOST_CURVE_POINTS, _MOST_DOTS, _MAP_COLUMNS = 6, 250, 48, 10
_LEAST_SHADE, _MOST_SHADE = 14, 62  # per cent of the colour


class HeatCell(NamedTuple):
    """One cell of a heat map, or of its legend."""

    text: str
    shade: int
    verdict: Verdict | None = None  # on this figure alone


class HeatMap(NamedTuple):
    """One figure of one policy, against two swept keys."""

    caption: str
    keys: Sequence[str]  # across, and down
    columns: Sequence[str]
    rows: dict[str, list[HeatCell]]
    legend: list[HeatCell]


def axes_of(study: Study) -> dict[str, list[str]]:
    """Return the values, as they are shown, of each swept key that takes more than one."""
    axes = {}
    for key in study.settings[0].swept:
        values = dict.fromkeys(shown_value(key, setting.swept[key]) for setting in study.settings)
        if len(values) > 1:
            axes[key] = list(values)
    return axes


class Sweep:
    """Draws a study against its first one or two swept keys.

    A panel has the cases that differ only in their policy and in those keys.
    """

    def __init__(self, overview: Overview, axes: Mapping[str, list[str]]) -> None:
        self._overview, self._keys = overview, list(axes)[:2]
        self._values = axes[self._keys[0]]  # across a chart or a map
        self._figures = charted_figures(overview.study, overview.swept_figures, overview.rows)
        panels = defaultdict(list)
        for row in overview.rows:
            panels[" ".join([row.setting.name, *other_values(row.setting, self._keys)])].append(row)
        self.panel_count = len(panels)
        self._panels = dict(list(panels.items())[:_MOST_PANELS])
        if len(panels) == 1:  # It needs no heading.
            self._panels = {"": overview.rows}
        self._stride = ceil(len(self._values) / _MOST_CURVE_POINTS)
        # A line from each value to the next means something only if the values are amounts.
        amounts = (each for each in self._values if each not in ("forever", "never", "unlimited"))
        quantities = (each.partition("/")[0].removesuffix("%") for each in amounts)
        self._has_curves = all(map(split_unit, quantities))

    def charts_by_panel(self) -> Iterator[tuple[str, list[charts.CaptionedChart]]]:
        """Yield each panel's name and its charts against one key. The panels share their scales."""
        panels = {name: self._rows_that_fit(rows) for name, rows in self._panels.items()}
        tops = {figure: max(map(figure.top, panels.values())) for figure in self._figures}
        for name, rows in panels.items():
            if self._has_curves:
                yield name, [self._curves(each, rows, top) for each, top in tops.items()]
            else:
                yield name, [each.dots(self._overview, rows, top) for each, top in tops.items()]

    def chart_notes(self) -> Iterator[str]:
        """Say what the charts have no room for."""
        if self._has_curves:
            if self._stride > 1:
                yield f"One value in {self._stride} is drawn."
            if (step := charts.label_stride(self._values[:: self._stride])) > 1:
                yield f"The axis has room to name one in {step} of them."
        elif len(self._values) * len(self._overview.study.policy_names) > _MOST_DOTS:
            yield f"Each chart has only its first {_MOST_DOTS} cases."

    def _rows_that_fit(self, rows: list[CaseRow]) -> list[CaseRow]:
        if not self._has_curves:
            return rows[:_MOST_DOTS]
        policies = len(self._overview.study.policy_names)
        return [row for at, row in enumerate(rows) if at // policies % self._stride == 0]

    def _curves(
        self, figure: ChartedFigure, rows: list[CaseRow], top: float
    ) -> charts.CaptionedChart:
        """Draw one figure, with a line for each policy."""
        [key], names = self._keys, self._overview.study.policy_names
        values = [shown_value(key, row.setting.swept[key]) for row in rows[:: len(names)]]
        lines = {name: [figure.mark(row) for row in rows if row.policy == name] for name in names}
        label = f"{figure.title} by {key}"
        chart = charts.curves(key, values, lines, pens(names), top, figure.drawn_limit, label)
        return figure.caption + _never_note(lines, values), chart

    def maps_by_panel(self) -> Iterator[tuple[str, list[list[HeatMap]]]]:
        """Yield each panel's name and the maps of each figure. The panels share their shades."""
        ranges = {}
        for figure in self._figures:
            above_zero = [
                value for row in self._overview.rows if (value := figure.figure(row).value)
            ]
            ranges[figure] = min(above_zero, default=0), max(above_zero, default=0)
        for name, rows in self._panels.items():
            yield name, [list(self._maps(figure, rows, *ranges[figure])) for figure in ranges]

    def _maps(
        self, figure: ChartedFigure, rows: list[CaseRow], least: float, most: float
    ) -> Iterator[HeatMap]:
        """Map one figure under each policy. A wide map is cut up, to fit on a printed page."""
        _, down = self._keys
        grids: dict[str, dict[str, list[HeatCell]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            shown = figure.figure(row)
            shade = 0 if shown.is_inconclusive else _shade(shown.value, least, most)
            cell = HeatCell(figure.words(row), shade, figure.verdict(row))
            grids[row.policy][shown_value(down, row.setting.swept[down])].append(cell)
        legend = _legend(figure, least, most)
        for policy, grid in grids.items():
            caption = f"{figure.title} under {policy}"
            for start in range(0, len(self._values), _MAP_COLUMNS):
                part = slice(start, start + _MAP_COLUMNS)
                cells = {value: line[part] for value, line in grid.items()}
                yield HeatMap(caption, self._keys, self._values[part], cells, legend)


def _never_note(lines: Mapping[str, Sequence[charts.Mark]], values: Sequence[str]) -> str:
    """A line has a gap where a time never came, and would otherwise look the best."""
    parts = []
    for name, marks in lines.items():
        gaps = [value for value, mark in zip(values, marks, strict=True) if mark == charts.NEVER]
        if len(gaps) > 4:
            parts.append(f"{name} at {len(gaps)} values, from {gaps[0]}")
        elif gaps:
            parts.append(f"{name} at {listed(gaps)}")
    note = f". \u25b2 is never: {'; '.join(parts)}" if parts else ""
    if any(charts.UNTOLD in marks for marks in lines.values()):
        note += ". At a gap, the runs cannot tell"
    return note


def _legend(figure: ChartedFigure, least: float, most: float) -> list[HeatCell]:
    values = {0, least, most}
    if least <= (middle := float(f"{sqrt(least * most):.2g}")) <= most:
        values.add(middle)
    return [HeatCell(figure.amount(value), _shade(value, least, most)) for value in sorted(values)]


def _shade(value: float | None, least: float, most: float) -> int:
    """Only zero is blank. The scale is logarithmic, so that a rare harm stands out from none."""
    if value == 0:
        return 0
    if value is None or value == most:
        return _MOST_SHADE
    return round(
        _LEAST_SHADE + (_MOST_SHADE - _LEAST_SHADE) * log(value / least) / log(most / least)
    )
