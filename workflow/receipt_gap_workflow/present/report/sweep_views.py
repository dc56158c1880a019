"""A sweep's figures against its swept values: as curves for one key, and heat maps for two."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import ceil, log, sqrt
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap_workflow.present import wording
from receipt_gap_workflow.present.diagrams import charts
from receipt_gap_workflow.present.diagrams.palette import Pen
from receipt_gap_workflow.present.overview import Figure, Overview, Row
from receipt_gap_workflow.reading.durations import split_unit
from receipt_gap_workflow.study.phrases import shown_value
from receipt_gap_workflow.study.study import Study
from receipt_gap_workflow.text import listed

MOST_PANELS, _MOST_CURVE_POINTS, _MAP_COLUMNS = 6, 250, 10
_LEAST_SHADE, _MOST_SHADE = 14, 62  # per cent of the colour


class Drawn(NamedTuple):
    caption: str
    chart: Markup


class Cell(NamedTuple):
    text: str
    shade: int
    verdict: str | None


class HeatMap(NamedTuple):
    caption: str
    keys: Sequence[str]  # across, and down
    columns: Sequence[str]
    rows: dict[str, list[Cell]]
    key: list[Cell]


def axes_of(study: Study) -> dict[str, list[str]]:
    """The swept keys that take more than one value."""
    values = {
        key: list(dict.fromkeys(shown_value(key, point.swept[key]) for point in study.settings))
        for key in study.settings[0].swept
    }
    return {key: own for key, own in values.items() if len(own) > 1}


def in_its_unit(measure: str, figure: Figure) -> charts.Mark:
    scale = 1e6 if measure in wording.PER_MILLION else 100 if measure in wording.PERCENTAGES else 1
    return tuple(None if value is None else float(f"{value * scale:.6g}") for value in figure[:3])


def caption(measure: str) -> str:
    unit = ", seconds" if measure.endswith("_seconds") else ""
    return wording.title(measure) + (", %" if measure in wording.PERCENTAGES else unit)


def panels(overview: Overview, keys: Sequence[str]) -> dict[str, list[Row]]:
    """Rows that differ only in their policy, and in the keys that a picture has as axes."""
    found = defaultdict(list)
    for row in overview.rows:
        rest = (f"{k}={shown_value(k, v)}" for k, v in row.point.swept.items() if k not in keys)
        found[" ".join([row.point.name, *rest])].append(row)
    return found


def is_ordered(values: Sequence[str]) -> bool:
    """Whether a line from each value to the next would mean anything."""
    amounts = [v for v in values if v not in ("forever", "never", "unlimited")]
    return all(split_unit(value.partition("/")[0].removesuffix("%")) for value in amounts)


def curve_notes(values: Sequence[str]) -> Iterator[str]:
    if (stride := ceil(len(values) / _MOST_CURVE_POINTS)) > 1:
        yield f"One value in {stride} is drawn."
    if (step := charts.named_every(values[::stride])) > 1:
        yield f"The axis has room to name one in {step} of them."


def curves(
    key: str, rows: Sequence[Row], measures: Sequence[str], pens: Mapping[str, Pen]
) -> Iterator[Drawn]:
    by_policy = {name: [row for row in rows if row.policy == name] for name in pens}
    stride = ceil(len(rows) / len(pens) / _MOST_CURVE_POINTS)
    values = [shown_value(key, row.point.swept[key]) for row in next(iter(by_policy.values()))]
    for measure in measures:
        lines = {
            name: [in_its_unit(measure, row.figures[measure]) for row in own[::stride]]
            for name, own in by_policy.items()
        }
        label = f"{wording.title(measure)} by {key}"
        chart = charts.curves(key, values[::stride], lines, pens, label)
        yield Drawn(caption(measure) + _never(lines, values[::stride]), chart)


def _never(lines: Mapping[str, Sequence[charts.Mark]], values: Sequence[str]) -> str:
    """A line has a gap there, and would otherwise look the best."""
    found = []
    for name, marks in lines.items():
        own = [value for value, mark in zip(values, marks, strict=True) if mark[0] is None]
        at = listed(own) if len(own) <= 4 else f"{len(own)} values, from {own[0]}"
        found += [f"{name} at {at}"] if own else []
    return f". \u25b2 is never: {'; '.join(found)}" if found else ""


def scales(rows: Sequence[Row], measures: Sequence[str]) -> dict[str, tuple[float, float]]:
    """By measure, the least and the most that is not zero, so that panels share their shades."""
    seen = {m: [value for row in rows if (value := row.figures[m].value)] for m in measures}
    return {m: (min(own), max(own)) if own else (0, 0) for m, own in seen.items()}


def heat_maps(
    axes: Mapping[str, Sequence[str]],
    rows: Sequence[Row],
    ranges: Mapping[str, tuple[float, float]],
) -> Iterator[HeatMap]:
    """A wide map is cut into several, so that every number fits on a printed page."""
    across, down = keys = list(islice(axes, 2))
    for measure, ends in ranges.items():
        marks = dict.fromkeys((0, ends[0], float(f"{sqrt(ends[0] * ends[1]):.2g}"), ends[1]))
        marked = sorted(mark for mark in marks if not mark or ends[0] <= mark <= ends[1])
        key = [Cell(wording.amount(measure, own), _shade(own, *ends), None) for own in marked]
        cells: dict[str, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            figure = row.figures[measure]
            cell = Cell(wording.estimate(measure, figure), _shade(figure.value, *ends), row.verdict)
            cells[row.policy][shown_value(down, row.point.swept[down])].append(cell)
        for policy, grid in cells.items():
            for start in range(0, len(axes[across]), _MAP_COLUMNS):
                part = slice(start, start + _MAP_COLUMNS)
                title = f"{wording.title(measure)} under {policy}"
                yield HeatMap(
                    title, keys, axes[across][part], {k: v[part] for k, v in grid.items()}, key
                )


def _shade(value: float | None, least: float, most: float) -> int:
    """Only zero is blank. The scale is logarithmic, so that the rare stand out from none."""
    if value == 0:
        return 0
    if value is None or value == most:
        return _MOST_SHADE
    return round(
        _LEAST_SHADE + (_MOST_SHADE - _LEAST_SHADE) * log(value / least) / log(most / least)
    )
