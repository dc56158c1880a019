"""What lets one source run both interpreted and compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., object])

FUNCTIONS: dict[Callable[..., Any], tuple[str, ...]] = {}  # and the LLVM attributes of each


def _marker(*attributes: str) -> Callable[[F], F]:
    def mark(function: F) -> F:
        FUNCTIONS[function] = attributes
        return function

    return mark


# Each marks a function that uses only whole numbers and records, and does not call itself. Calls
# would take half of a run's time, so most are inlined. Inlining a large one that is called from
# several places would only slow the compiler. One that few jobs reach is kept out of the others'
# way, which leaves them the registers and the instruction cache.
portable = _marker("alwaysinline")
portable_apart = _marker()
portable_rare = _marker("noinline", "cold")


def wrap(value: int) -> int:
    """A product as a signed 64-bit machine has it. Compiled, this is the value itself."""
    return (value + 2**63) % 2**64 - 2**63


def invariant(holds: bool) -> None:
    """Compiled, this is nothing."""
    assert holds, "the engine has broken one of its own rules"


def prefetch(record: object) -> None:
    """Says that it will soon be needed. In a storm, waiting for memory takes most of the time."""
