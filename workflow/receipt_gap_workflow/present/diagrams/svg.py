"""The parts of a message diagram, with all text escaped."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from math import atan2, degrees

from markupsafe import Markup


def tag(name: str, *content: str, **attributes: object) -> Markup:
    """Write an element. An attribute's underscores become hyphens, and `class_` is `class`."""
    written = Markup("").join(
        Markup(' {}="{}"').format(
            key.rstrip("_").replace("_", "-"), f"{value:.5g}" if isinstance(value, float) else value
        )
        for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, Markup("").join(content))


def text(words: str, x: float, y: float, style: str = "") -> Markup:
    """Write a line of text. `style` has its CSS classes."""
    return tag("text", words, x=x, y=y, class_=style)


def arrow(x1: float, y1: float, x2: float, y2: float, style: str) -> Markup:
    """Draw an arrow whose head is at (x2, y2)."""
    turn = f"translate({x2:g} {y2:g}) rotate({degrees(atan2(y2 - y1, x2 - x1)):.0f})"
    line = tag("line", x1=x1, y1=y1, x2=x2, y2=y2)
    return tag("g", line, tag("path", d="M0 0l-8-3.5v7z", transform=turn), class_=f"arrow {style}")


def lifelines(lanes: Mapping[str, int], height: float) -> Iterator[Markup]:
    """Draw a titled vertical line for each participant, at its x."""
    for name, x in lanes.items():
        yield text(name, x, 16, "middle strong")
        yield tag("line", x1=x, y1=24, x2=x, y2=height, class_="lifeline")


def kept_rows(count: int, most: int, must_show: int | None) -> list[int | range]:
    """Choose at most `most` rows to draw, among them `must_show`. A range is of rows left out."""
    kept = set(range(min(count, most)))
    if must_show is not None and must_show >= most - 10:
        end = min(must_show + 10, count)
        kept = {*range(min(most // 2, end)), *range(max(end - most // 2, 0), end)}
    rows: list[int | range] = []
    for is_kept, run in groupby(range(count), key=kept.__contains__):
        places = list(run)
        rows += places if is_kept else [range(places[0], places[-1] + 1)]
    return rows


def diagram(parts: Iterable[str], width: int, height: float, label: str, style: str = "") -> Markup:
    """Wrap parts in an SVG of fixed size. A narrow screen scrolls it, so its text stays legible."""
    picture = tag(
        "svg",
        *parts,
        width=width,
        height=height,
        viewBox=f"0 0 {width} {height:g}",
        role="img",
        aria_label=label,
        class_="diagram",
    )
    return tag("div", picture, class_=f"sideways {style}".strip(), tabindex=0)
