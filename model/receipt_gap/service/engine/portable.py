"""The markers and field types that let one source run both interpreted and compiled.

The engine's data is records of integers, and tables of those records. Interpreted, they are plain
objects. Compiled, a `Sim` is one block of memory with the same fields, of which only the pages in
use are ever touched. A portable function uses only integers and these records, and never recurses.
It is called with positional arguments, and any default value is an integer.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import field
from functools import partial
from typing import Annotated, Any, TypeVar

F = TypeVar("F", bound=Callable[..., object])

Int32 = Annotated[int, "fits in 32 bits"]
Int16 = Annotated[int, "fits in 16 bits"]
Int8 = Annotated[int, "fits in 8 bits"]
Row = Int32  # An index into a table. In a pool, row 0 stands for "none".

NEVER = 2**61  # This is later than any tick, and small enough to add to in 64 bits.

# The builds of the machine code. Each has every feature of the one before it.
PLAIN, GENERAL, FULL = range(3)

# Every portable function, with the LLVM attributes that it is compiled with.
FUNCTIONS: dict[Callable[..., Any], tuple[str, ...]] = {}


def _marker(*attributes: str) -> Callable[[F], F]:
    def mark(function: F) -> F:
        FUNCTIONS[function] = attributes
        return function

    return mark


# Function calls would take half of a run's time, so most functions are inlined.
portable = _marker("alwaysinline")
# Inlining a large function that has several callers would only slow the compiler.
portable_large = _marker()
# Code that few jobs reach is kept apart, to leave the registers and instruction cache to the rest.
portable_rare = _marker("noinline", "cold")


def rows(count: int, kind: Any = int) -> Any:
    """Declare a table of up to `count` rows, which all start at zero."""
    return field(default_factory=partial(defaultdict, kind), metadata={"rows": (count, kind)})


def part(kind: type) -> Any:
    """Declare a record that is nested in another."""
    return field(default_factory=kind)


def zero_if_plain() -> Any:
    """Declare a field that only a less common feature uses.

    A study is plain if its rules have 0 in every such field. Plain studies get their own machine
    code, in which these fields take no memory and read as 0, so everything that depends on them is
    left out.
    """
    return field(default=0, metadata={"first_build": GENERAL})


def zero_unless_full() -> Any:
    """Declare a field that only entities, undo, parallel or second calls, or breaks use.

    It is left out of the general build too, in the same way.
    """
    return field(default=0, metadata={"first_build": FULL})


def wrap(value: int) -> int:
    """Wrap a value to a signed 64-bit integer, as compiled arithmetic does by itself."""
    return (value + 2**63) % 2**64 - 2**63


def invariant(holds: bool) -> None:
    """Assert a condition in an interpreted run. A compiled run skips the check."""
    assert holds, "the engine has broken one of its own rules"


def prefetch(record: object) -> None:
    """Tell a compiled run to fetch a record early. A retry storm mostly waits for memory."""
