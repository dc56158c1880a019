"""How much room text takes, in any script. It errs wide, since the browser picks the font."""

import re
from unicodedata import east_asian_width


def _ems(letter: str) -> float:
    if east_asian_width(letter) in "WF" or letter in "WMwm@%" or ord(letter) > 0x52F:
        return 1.05
    if letter in " iljtf.,:;'!|()":
        return 0.4
    return 0.8 if letter.isupper() else 0.64


def width(text: str, size: float) -> float:
    """Estimate the width of text, in the unit of the font's `size`."""
    return size * sum(map(_ems, text))


def wrapped(text: str, size: float, room: float) -> list[str]:
    """Break text into lines no wider than `room`. A word is cut only if it is wider than that."""
    lines = [""]
    for word in re.findall(r"\S+\s*", text):
        pieces = [word] if width(word.rstrip(), size) <= room else list(word)
        for piece in pieces:
            if lines[-1] and width((lines[-1] + piece).rstrip(), size) > room:
                lines.append("")
            lines[-1] += piece
    return [line.rstrip() for line in lines]
