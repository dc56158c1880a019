"""Charts, drawn by matplotlib as SVG that takes the page's colours and font.

Each carries the numbers that it was drawn from, which an audit checks even if it cannot redraw it.
"""

import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from threading import Lock
from typing import Any, NamedTuple

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from receipt_gap_workflow.present.diagrams.svg import Pen, text_lines, text_width

CaptionedChart = tuple[str, Markup]  # the caption, and the chart under it
Mark = tuple[float | None, ...]  # a value, and the two ends of its interval
NEVER: Mark = (None, None, None)  # a time that never came
UNTOLD: Mark = (None, 0, 0)  # a figure that the runs cannot tell, which is left as a gap

LIBRARY = f"matplotlib {matplotlib.__version__}"
DRAWING = re.compile(r"(?<=<!--drawing-->).*?(?=<!--/drawing-->)", re.DOTALL)

_WIDTH, _LINE, _FONT_SIZE = 350, 15, 12  # in points, each of which is drawn as a pixel
_CURVE_HEIGHT, _TRIANGLE = 164, 7
_INK, _RULE = "#010101", "#020202"  # replaced by the page's own colours
_DISTURBED, _IDLE = "#e3c35b", "#98a0aa"  # spans of time, which report.css has too
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "receipt-gap",
    "text.parse_math": False,
    "font.size": _FONT_SIZE,
    **dict.fromkeys(("text.color", "xtick.color", "ytick.color", "axes.labelcolor"), _INK),
    **dict.fromkeys(("axes.edgecolor", "grid.color"), _RULE),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left"), False),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    "axes.axisbelow": True,
}
# Each unit of an axis, after the size from which it is used.
_SUFFIXES = ((1e9, 1e9, "G"), (1e6, 1e6, "M"), (1e4, 1e3, "k"), (0, 1, ""))
_TIME_UNITS = ((20 * 3600, 3600, "hours"), (20 * 60, 60, "minutes"), (0, 1, "seconds"))
_ONE_AT_A_TIME = Lock()  # matplotlib's settings are global, and the replay has threads


@contextmanager
def _axes(height: float, left: float, bottom: float, top: float = 8) -> Iterator[Axes]:
    """Give axes of this height, with these margins around them."""
    whole = bottom + height + top
    with _ONE_AT_A_TIME, matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's own settings must not reach an audited file
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph")  # the browser has the fonts
        canvas = Canvas(figsize=(_WIDTH / 72, whole / 72))
        box = (left / _WIDTH, bottom / whole, 1 - (left + 26) / _WIDTH, height / whole)
        yield canvas.add_axes(box)


def _finished(axes: Axes, label: str, data: object) -> Markup:
    out = io.StringIO()
    canvas: Any = axes.figure
    canvas.savefig(out, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    svg = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", out.getvalue(), flags=re.DOTALL)
    svg = re.sub(r"\s*\n\s*", " ", svg[svg.index("<svg") :])
    svg = (
        re.sub(r'<g id="[^"]*"', "<g", svg)
        .replace(_INK, "currentColor")
        .replace(_RULE, "var(--rule)")
    )
    opening = Markup('<div class="chart" role="img" aria-label="{}" data-values="{}">')
    return opening.format(label, json.dumps(data)) + Markup(
        f"<!--drawing-->{svg}<!--/drawing--></div>"
    )


def _scale(low: float, high: float, count: int = 4) -> tuple[list[float], list[str]]:
    """Choose ticks from zero or below, and label them with enough figures to tell them apart."""
    locator = MaxNLocator(count, steps=[1, 2, 5, 10])
    ticks = list(map(float, locator.tick_values(min(low, 0), high or 1)))
    largest = max(map(abs, ticks))
    unit, suffix = next((unit, suffix) for least, unit, suffix in _SUFFIXES if largest >= least)
    return ticks, [f"{tick / unit:,.6g}{suffix}" if tick else "0" for tick in ticks]


def _labelled_rows(
    labels: Sequence[str],
    top: float,
    draw: Callable[[Axes, int, float], None],
    label: str,
    data: object,
) -> Markup:
    """Draw a row for each label. A label has whole lines above its row, so it is never cut."""
    wrapped = [text_lines(text, _FONT_SIZE, _WIDTH - 14) for text in labels]
    height = sum(_LINE * (len(lines) + 1.3) for lines in wrapped)
    with _axes(height, left=10, bottom=22) as axes:
        y = 0.0
        for index, lines in enumerate(wrapped):
            for line in lines:
                y += _LINE
                axes.text(0, y - 2, line, transform=axes.get_yaxis_transform())
            draw(axes, index, y + _LINE * 0.55)
            y += _LINE * 1.3
        ticks, texts = _scale(0, top)
        axes.set_xticks(ticks, texts)
        axes.set(xlim=(ticks[0], ticks[-1]), ylim=(height, 0), yticks=[])
        axes.grid(axis="x")
        return _finished(axes, label, data)


def dots(
    rows: Sequence[tuple[str, Mark, Pen]], top: float, limit: float | None, label: str
) -> Markup:
    """Draw a dot for each value, a bar for its interval, and an upright stroke at any `limit`.

    A value of zero is a hollow dot.
    """

    def draw(axes: Axes, index: int, y: float) -> None:
        _, (value, low, high), (colour, _) = rows[index]
        if low is not None and high is not None:
            axes.plot([low, high], [y, y], color=colour, linewidth=3, alpha=0.5)
        if value is not None:
            fill = colour if value else "none"
            axes.plot([value], [y], "o", color=colour, markerfacecolor=fill, clip_on=False)
        if limit is not None:
            axes.plot([limit], [y], "|", color=_INK, markersize=13, clip_on=False)

    top = max(top, limit or 0)
    return _labelled_rows([row[0] for row in rows], top, draw, label, [row[:2] for row in rows])


def boxes(rows: Sequence[tuple[str, Sequence[int], Pen]], top: float, label: str) -> Markup:
    """Draw box plots of all seeds, the middle 90% and the middle half, and mark the median."""

    def draw(axes: Axes, index: int, y: float) -> None:
        _, (least, p5, p25, median, p75, p95, most), (colour, _) = rows[index]
        axes.hlines([y] * 3, [least, p5, p25], [most, p95, p75], colour, linewidths=[1, 3, 8])
        axes.plot([median], [y], "|", color=_INK, markersize=11, clip_on=False)

    return _labelled_rows([row[0] for row in rows], top, draw, label, [row[:2] for row in rows])


def _value_axis(axes: Axes, low: float, high: float) -> None:
    ticks, texts = _scale(low, high)
    axes.set_yticks(ticks, texts)
    axes.set_ylim(ticks[0], ticks[-1])
    axes.grid(axis="y")


def label_stride(values: Sequence[str]) -> int:
    """Return n such that a curve's axis has room to name every nth value."""
    widest = max(text_width(value, _FONT_SIZE) for value in values)
    return ceil(len(values) / max((_WIDTH - 60) // (widest + 12), 1))


def curves(
    key: str,
    values: Sequence[str],
    lines: Mapping[str, Sequence[Mark]],
    pens: Mapping[str, Pen],
    top: float,
    limit: float | None,
    label: str,
) -> Markup:
    """Draw lines over evenly spaced values, with bands for intervals and a rule at any `limit`.

    A triangle marks never. Those of several lines are stacked above their value.
    """
    places, stacked = range(len(values)), Counter[int]()
    deepest = max(marks.count(NEVER) for marks in zip(*lines.values(), strict=True))
    above = _TRIANGLE * deepest
    title = text_lines(key, _FONT_SIZE, _WIDTH - 70)
    bottom = 23 + _LINE * len(title)
    with _axes(_CURVE_HEIGHT, left=48, bottom=bottom, top=8 + above) as axes:
        for name, figures in lines.items():
            middle, low, high = (
                [float("nan") if value is None else value for value in column]
                for column in zip(*figures, strict=True)
            )
            colour, dashes = pens[name]
            axes.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
            marker = "o" if len(values) <= 24 else ""
            axes.plot(
                places,
                middle,
                color=colour,
                dashes=dashes,
                marker=marker,
                markersize=3.5,
                clip_on=False,
            )
            never = [place for place in places if figures[place] == NEVER]
            axes.plot(
                never,
                [1 + _TRIANGLE * (stacked[place] + 1) / _CURVE_HEIGHT for place in never],
                "^",
                color=colour,
                transform=axes.get_xaxis_transform(),
                clip_on=False,
            )
            stacked.update(never)
        if limit is not None:
            axes.axhline(limit, color=_INK, linewidth=0.8, clip_on=False)
        step = label_stride(values)
        axes.set_xticks(places[::step], values[::step])
        axes.set_xlabel("\n".join(title))
        _value_axis(axes, 0, max(top, limit or 0))
        return _finished(axes, label, {"values": values, "lines": lines})


def bars(seeds: range, values: Sequence[int], pen: Pen, label: str) -> Markup:
    """Draw a bar for each seed's value."""
    with _axes(104, left=40, bottom=38) as axes:
        axes.stairs(values, [n - 0.5 for n in range(len(seeds) + 1)], fill=True, color=pen.colour)
        axes.set_xticks([0, len(seeds) - 1], [f"{seeds[0]:,}", f"{seeds[-1]:,}"])
        axes.set_xlabel("seed")
        _value_axis(axes, min(values), max(*values, 0))
        return _finished(axes, label, values)


class TimeFrame(NamedTuple):
    """The extent and the shaded spans of a chart over time. Times are in seconds."""

    end: float
    top: float
    disturbances: Sequence[tuple[float, float]]
    last_arrival: float


def over_time(
    edges: Sequence[float],
    lines: Mapping[str, Sequence[float]],
    pens: Mapping[str, Pen],
    frame: TimeFrame,
    label: str,
) -> Markup:
    """Draw step lines over time. Each value lasts from one of the `edges` to the next."""
    unit, unit_name = next((unit, name) for least, unit, name in _TIME_UNITS if frame.end >= least)
    with _axes(124, left=44, bottom=38) as axes:
        for start, end in frame.disturbances:
            axes.axvspan(start / unit, end / unit, color=_DISTURBED, alpha=0.3, linewidth=0)
        for name, values in lines.items():
            colour, dashes = pens[name]
            axes.plot(
                [edge / unit for edge in edges],
                [*values, values[-1]],
                color=colour,
                dashes=dashes,
                linewidth=1.2,
                drawstyle="steps-post",
            )
        idle = (frame.last_arrival / unit, frame.end / unit)
        axes.axvspan(*idle, color=_IDLE, alpha=0.3, linewidth=0, zorder=3)
        axes.axvline(idle[0], color=_INK, linewidth=0.8)
        axes.set_xticks(*_scale(0, frame.end / unit, 5))
        axes.set(xlim=(0, frame.end / unit), xlabel=unit_name)
        _value_axis(axes, 0, frame.top)
        return _finished(axes, label, {"seconds": edges, "lines": lines, **frame._asdict()})
