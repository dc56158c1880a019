"""The colour and dashes in which every page draws each policy."""

from collections.abc import Sequence
from typing import NamedTuple

# After Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
# Each colour shows on a light page and on a dark one.
_FROZEN_COLOURS = {"once": "#56b4e9", "retry": "#e69f00", "random": "#cc79a7", "keyed": "#1c84c6"}
_PALETTE = ("#009e73", "#d55e00", "#8f6fd6", "#8c8c8c", *reversed(_FROZEN_COLOURS.values()))
DISTURBED, IDLE = "#e3c35b", "#98a0aa"  # spans of time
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
