"""What every chart and diagram is drawn with: pens, the size of text, and escaped SVG elements."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import atan2, degrees
from typing import NamedTuple
from unicodedata import east_asian_width

from markupsafe import Markup

# After Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
# Each colour shows on a light page and on a dark one.
_FROZEN_COLOURS = {"once": "#56b4e9", "retry": "#e69f00", "random": "#cc79a7", "keyed": "#1c84c6"}
_PALETTE = ("#009e73", "#d55e00", "#8f6fd6", "#8c8c8c", *reversed(_FROZEN_COLOURS.values()))
_DASHES = ((), (5, 2), (1, 2), (5, 2, 1, 2))


class Pen(NamedTuple):
    """How a line is drawn."""

    colour: str
    dashes: tuple[int, ...]


def pens(names: Sequence[str]) -> dict[str, Pen]:
    """Give each policy a different pen. A frozen policy always has the same colour."""
    taken = {_FROZEN_COLOURS.get(name) for name in names}
    spare = [colour for colour in _PALETTE if colour not in taken]
    chosen, others = {}, 0
    for position, name in enumerate(names):
        if name in _FROZEN_COLOURS:
            chosen[name] = Pen(_FROZEN_COLOURS[name], _DASHES[position % len(_DASHES)])
        else:
            lap, place = divmod(others, len(spare))
            chosen[name] = Pen(spare[place], _DASHES[(place + lap) % len(_DASHES)])
            others += 1
    return chosen


def _ems(letter: str) -> float:
    if east_asian_width(letter) in "WF" or letter in "WMwm@%" or ord(letter) > 0x52F:
        return 1.05
    if letter in " iljtf.,:;'!|()":
        return 0.4
    return 0.8 if letter.isupper() else 0.64


def text_width(words: str, size: float) -> float:
    """Estimate the width of text in any script. It errs wide, since the browser picks the font."""
    return size * sum(map(_ems, words))


def text_lines(words: str, size: float, room: float) -> list[str]:
    """Break text into lines no wider than `room`. A word is cut only if it is wider than that."""
    lines = [""]
    for word in re.findall(r"\S+\s*", words):
        pieces = [word] if text_width(word.rstrip(), size) <= room else list(word)
        for piece in pieces:
            if lines[-1] and text_width((lines[-1] + piece).rstrip(), size) > room:
                lines.append("")
            lines[-1] += piece
    return [line.rstrip() for line in lines]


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
