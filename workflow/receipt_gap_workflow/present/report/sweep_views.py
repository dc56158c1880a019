"""A sweep's figures against its swept values: as curves for one key, and heat maps for two."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import ceil, log, sqrt
from typing import NamedTuple

from receipt_gap_workflow.present.diagrams import charts
from receipt_gap_workflow.present.diagrams.palette import Pen
from receipt_gap_workflow.present.overview import CaseRow
from receipt_gap_workflow.present.report.charted import CaptionedChart, ChartedFigure
from receipt_gap_workflow.reading.durations import split_unit
from receipt_gap_workflow.stats.verdicts import Verdict
from receipt_gap_workflow.study.phrases import shown_value
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import listed

MOST_PANELS, _MOST_CURVE_POINTS, _MAP_COLUMNS = 6, 250, 10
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


def panels(rows: Sequence[CaseRow], keys: Sequence[str]) -> dict[str, list[CaseRow]]:
    """Group the rows that differ only in their policy and in the keys that are a chart's axes."""
    groups = defaultdict(list)
    for row in rows:
        rest = (f"{k}={shown_value(k, v)}" for k, v in row.setting.swept.items() if k not in keys)
        groups[" ".join([row.setting.name, *rest])].append(row)
    return groups


def is_ordered(values: Sequence[str]) -> bool:
    """Whether a line from each value to the next would mean anything."""
    amounts = [value for value in values if value not in ("forever", "never", "unlimited")]
    return all(split_unit(value.partition("/")[0].removesuffix("%")) for value in amounts)


def curve_notes(values: Sequence[str]) -> Iterator[str]:
    """Say which of the swept values the curves skip, and which the axis does not name."""
    if (stride := ceil(len(values) / _MOST_CURVE_POINTS)) > 1:
        yield f"One value in {stride} is drawn."
    if (step := charts.label_stride(values[::stride])) > 1:
        yield f"The axis has room to name one in {step} of them."


def thinned(rows: Sequence[CaseRow], policies: int) -> list[CaseRow]:
    """Keep the rows of as many swept values as a curve has room for."""
    stride = ceil(len(rows) / policies / _MOST_CURVE_POINTS)
    return [row for at, row in enumerate(rows) if at // policies % stride == 0]


def curves(
    key: str, rows: Sequence[CaseRow], tops: Mapping[ChartedFigure, float], pens: Mapping[str, Pen]
) -> Iterator[CaptionedChart]:
    """Draw each figure against one swept key, up to its top, with a line for each policy."""
    by_policy = {name: [row for row in rows if row.policy == name] for name in pens}
    values = [shown_value(key, row.setting.swept[key]) for row in by_policy[rows[0].policy]]
    for figure, top in tops.items():
        lines = {name: list(map(figure.mark, series)) for name, series in by_policy.items()}
        label = f"{figure.title} by {key}"
        chart = charts.curves(key, values, lines, pens, top, figure.drawn_limit, label)
        yield CaptionedChart(figure.caption + _never_note(lines, values), chart)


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


def shade_range(figure: ChartedFigure, rows: Sequence[CaseRow]) -> tuple[float, float]:
    """Return a figure's least and greatest value above zero, so that panels share shades."""
    values = [value for row in rows if (value := figure.figure(row).value)]
    return min(values, default=0), max(values, default=0)


def heat_maps(
    axes: Mapping[str, Sequence[str]],
    rows: Sequence[CaseRow],
    figure: ChartedFigure,
    shades: tuple[float, float],
) -> Iterator[HeatMap]:
    """Map one figure under each policy. A wide map is cut up, to fit on a printed page."""
    across, down = keys = list(islice(axes, 2))
    grids: dict[str, dict[str, list[HeatCell]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        shown = figure.figure(row)
        shade = 0 if shown.is_inconclusive else _shade(shown.value, *shades)
        cell = HeatCell(figure.words(row), shade, figure.verdict(row))
        grids[row.policy][shown_value(down, row.setting.swept[down])].append(cell)
    legend = _legend(figure, *shades)
    for policy, grid in grids.items():
        for start in range(0, len(axes[across]), _MAP_COLUMNS):
            part = slice(start, start + _MAP_COLUMNS)
            cells = {value: line[part] for value, line in grid.items()}
            yield HeatMap(f"{figure.title} under {policy}", keys, axes[across][part], cells, legend)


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
