"""SVG elements, with all text escaped, and the colours that every page shares."""

from collections.abc import Iterable, Sequence
from itertools import cycle

from markupsafe import Markup

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
_FROZEN_COLOURS = {"once": "#56b4e9", "retry": "#e69f00", "random": "#cc79a7", "keyed": "#0072b2"}
_PALETTE = ("#009e73", "#d55e00", "#000000", "#999999", *reversed(_FROZEN_COLOURS.values()))


def policy_colours(names: Sequence[str]) -> dict[str, str]:
    taken = {_FROZEN_COLOURS.get(name) for name in names}
    spare = cycle(colour for colour in _PALETTE if colour not in taken)
    return {name: _FROZEN_COLOURS.get(name) or next(spare) for name in names}


def tag(name: str, *content: str, **attributes: object) -> Markup:
    """An attribute's underscores become hyphens, and `class_` is `class`."""
    written = Markup("").join(
        Markup(' {}="{}"').format(
            key.rstrip("_").replace("_", "-"), f"{value:.5g}" if isinstance(value, float) else value
        )
        for key, value in attributes.items()
    )
    return Markup("<{0}{1}>{2}</{0}>").format(name, written, Markup("").join(content))


def text(words: str, x: float, y: float, style: str = "") -> Markup:
    return tag("text", words, x=x, y=y, class_=style)


def picture(parts: Iterable[str], width: int, height: float, label: str, style: str) -> Markup:
    box = f"0 0 {width} {height:g}"
    return tag("svg", *parts, viewBox=box, role="img", aria_label=label, class_=style)


def shortened(words: str, most: int) -> str:
    return words if len(words) <= most else f"{words[: most - 1]}…"
