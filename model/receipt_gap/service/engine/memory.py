"""Records of whole numbers, and tables of them.

Interpreted, they are plain objects. Compiled, a Sim is one block of memory with the same fields, of
which only the pages in use are ever touched.
"""

from collections import defaultdict
from dataclasses import field
from functools import partial
from typing import Annotated, Any

Small = Annotated[int, "fits in 32 bits"]
Tiny = Annotated[int, "fits in 16 bits"]
Row = Small  # of a table. Row 0 of a pool stands for "none"

NEVER = 2**61


def rows(count: int, kind: Any = int) -> Any:
    """A table of up to `count` rows, which start at zero."""
    return field(default_factory=partial(defaultdict, kind), metadata={"rows": (count, kind)})


def seldom() -> Any:
    """A number that stays 0 in a plain study, which is one whose rules have 0 in all such fields.

    Plain studies get machine code of their own, with all that depends on these left out.
    """
    return field(default=0, metadata={"seldom": True})


def part(kind: type) -> Any:
    return field(default_factory=kind)
