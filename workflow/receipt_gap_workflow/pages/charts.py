"""The report's four kinds of chart, as inline SVG."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from math import ceil, floor, log10
from typing import NamedTuple

from markupsafe import Markup

from receipt_gap_workflow.outputs.wording import number
from receipt_gap_workflow.pages.svg import picture, shortened, tag, text

_WIDTH = 320
_MAX_BINS = 40
# From pale to dark in one hue, so that order survives any colour blindness and a grey print.
_SHADES = tuple(
    "#{:02x}{:02x}{:02x}".format(
        *(round(a + (b - a) * n / 11) for a, b in ((244, 44), (241, 24), (250, 102)))
    )
    for n in range(12)
)
Format = Callable[[float], str]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def brief(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= 10 * size:
            return f"{value / size:.4g}{suffix}"
    return number(float(f"{value:.3g}") if abs(value) < 100 else round(value))


def _round_steps(low: float, high: float, whole: bool = False) -> list[float]:
    """Three to six round values that enclose a range."""
    rough = (high - low) / 4 or 1
    power = 10.0 ** floor(log10(rough))
    step = max(next(power * m for m in (1, 2, 5, 10) if power * m >= rough), float(whole))
    first = floor(low / step + 1e-9)
    return [n * step for n in range(first, max(ceil(high / step - 1e-9), first + 1) + 1)]


def _value_axis(
    steps: list[float], bottom: int, shown: Format
) -> tuple[list[Markup], Callable[[float], float]]:
    def y_of(value: float) -> float:
        return round(bottom - (bottom - 10) * (value - steps[0]) / (steps[-1] - steps[0]), 1)

    parts = []
    for step in steps:
        y = y_of(step)
        parts.append(
            tag("line", x1=50, x2=_WIDTH - 14, y1=y, y2=y, class_="grid" if step else "axis")
        )
        parts.append(text(shown(step), 45, y + 4, "end note"))
    return parts, y_of


def _spaced(count: int, most: int) -> range:
    return range(0, count, ceil(count / most))


def histograms(rows: Mapping[str, Counter[int]], colours: Mapping[str, str], label: str) -> Markup:
    """A row for each policy on one axis, each scaled to its own tallest bar."""
    low, high = min(map(min, rows.values())), max(map(max, rows.values()))
    if high - low < 4:
        high = low + 4
    size = ceil((high - low + 1) / _MAX_BINS)
    left, bins = 78, (high - low) // size + 1
    width = (_WIDTH - left - 16) / bins
    parts, base = [], 0
    for name, counts in rows.items():
        base += 30
        binned: Counter[int] = Counter()
        for value, times in counts.items():
            binned[(value - low) // size] += times
        tallest = max(binned.values())
        # A bar is never thinner than a line, so that a rare value is still seen.
        bars = "".join(
            f"M{left + n * width + 0.5:.1f} {base}v-{max(24 * times / tallest, 1):.1f}"
            f"h{width - 1:.1f}V{base}z"
            for n, times in sorted(binned.items())
        )
        parts.append(tag("line", x1=left, x2=_WIDTH - 16, y1=base, y2=base, class_="grid"))
        parts += [
            tag("path", d=bars, fill=colours[name]),
            text(shortened(name, 13), left - 5, base - 3, "end"),
        ]
    for step in _round_steps(low, high, whole=True):
        if low <= step <= high:
            x = left + (step - low + 0.5) / size * width
            parts.append(
                text(number(step) if high < 1e5 else brief(step), x, base + 15, "middle note")
            )
    return picture(parts, _WIDTH, base + 20, label, "chart")


def seed_bars(seeds: range, values: Sequence[int], colour: str, label: str) -> Markup:
    steps = _round_steps(min(0, *values), max(0, *values), whole=True)
    parts, y_of = _value_axis(steps, 110, brief)
    width = (_WIDTH - 64) / len(values)
    bars = "".join(
        f"M{50 + n * width:.1f} {y_of(0)}V{y_of(value)}h{width * 0.75:.1f}V{y_of(0)}z"
        for n, value in enumerate(values)
        if value
    )
    parts += [tag("path", d=bars, fill=colour), text(f"seed {seeds[0]}", 50, 126, "note")]
    parts.append(text(f"seed {seeds[-1]}", _WIDTH - 14, 126, "end note"))
    return picture(parts, _WIDTH, 132, label, "chart")


def curves(
    key: str,
    values: Sequence[str],
    lines: Mapping[str, Sequence[Estimate]],
    colours: Mapping[str, str],
    shown: Format,
    label: str,
) -> Markup:
    """The swept values stand evenly spaced, in the order in which the study gave them."""
    top = max(estimate.high for line in lines.values() for estimate in line)
    parts, y_of = _value_axis(_round_steps(0, top), 160, shown)
    xs = [round(60 + (_WIDTH - 84) * n / (len(values) - 1), 1) for n in range(len(values))]
    for order, (name, line) in enumerate(lines.items()):
        lows, highs, means = (
            [
                f"{x:g},{y_of(getattr(estimate, part)):g}"
                for x, estimate in zip(xs, line, strict=True)
            ]
            for part in ("low", "high", "value")
        )
        band = " ".join(highs + lows[::-1])
        parts.append(tag("polygon", points=band, fill=colours[name], class_="band"))
        # Dashes keep a line in sight where another lies on it.
        style = f"curve dash{order % 4}"
        parts.append(tag("polyline", points=" ".join(means), stroke=colours[name], class_=style))
        if len(values) <= 16:
            for x, estimate in zip(xs, line, strict=True):
                parts.append(
                    tag("circle", cx=x, cy=y_of(estimate.value), r=2.5, fill=colours[name])
                )
    parts += _column_labels(values, xs, 176)
    parts.append(text(key, (_WIDTH + 36) / 2, 193, "middle"))
    return picture(parts, _WIDTH, 199, label, "chart")


def _column_labels(values: Sequence[str], xs: Sequence[float], y: int) -> Iterator[Markup]:
    longest = min(max(map(len, values)), 16)
    for n in _spaced(len(values), 42 // (longest + 2)):
        yield text(shortened(values[n], 16), xs[n], y, "middle note")


def heat_map(
    keys: Sequence[str],
    columns: Sequence[str],
    rows: Sequence[str],
    cells: Mapping[tuple[str, str], float],
    top: float,
    shown: Format,
    label: str,
) -> Markup:
    left, bottom = 66, 184
    width, height = (_WIDTH - left - 8) / len(columns), (bottom - 4) / len(rows)
    xs = [left + (n + 0.5) * width for n in range(len(columns))]
    ys = [bottom - (n + 0.5) * height + 4 for n in range(len(rows))]
    squares: dict[int, str] = defaultdict(str)
    figures = []
    for row, row_name in enumerate(rows):
        for column, column_name in enumerate(columns):
            value = cells[column_name, row_name]
            level = round((len(_SHADES) - 1) * value / (top or 1))
            squares[level] += f"M{column} {row}h1v1h-1z"
            if len(columns) <= 7 and len(rows) <= 10:
                style = "middle small" + " light" * (level >= len(_SHADES) // 2)
                figures.append(text(shown(value), xs[column], ys[row], style))
    grid = (tag("path", d=path, fill=_SHADES[level]) for level, path in sorted(squares.items()))
    place = f"translate({left} {bottom}) scale({width:.4f} {-height:.4f})"
    parts = [tag("g", *grid, transform=place, shape_rendering="crispEdges"), *figures]
    parts += _column_labels(columns, xs, bottom + 15)
    parts += (
        text(shortened(rows[n], 7), left - 5, ys[n], "end note") for n in _spaced(len(rows), 10)
    )
    parts.append(text(keys[0], (left + _WIDTH) / 2, bottom + 32, "middle"))
    parts.append(tag("text", keys[1], transform="translate(11 94) rotate(-90)", class_="middle"))
    return picture(parts, _WIDTH, bottom + 38, label, "chart")


def shade_key(top: float, shown: Format) -> Markup:
    ramp = tag(
        "span", class_="ramp", style=f"background:linear-gradient(90deg,{_SHADES[0]},{_SHADES[-1]})"
    )
    return tag("span", shown(0), ramp, shown(top), class_="note")
