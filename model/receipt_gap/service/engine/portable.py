"""What lets one source run both interpreted and compiled."""

from collections.abc import Callable
from typing import TypeVar

F = TypeVar("F", bound=Callable[..., object])

FUNCTIONS: dict[Callable[..., object], dict[str, object]] = {}  # with numba's options for each


def _marker(**options: object) -> Callable[[F], F]:
    def mark(function: F) -> F:
        FUNCTIONS[function] = options
        return function

    return mark


# Each marks a function that uses only whole numbers and the fields of a Sim. Calls would take half
# of a run's time, so most are inlined. Inlining a large or rare one would only slow the compiler.
portable = _marker(forceinline=True)
portable_apart = _marker()


def wrap(value: int) -> int:
    """A product as a signed 64-bit machine has it. Compiled, this is the value itself."""
    return (value + 2**63) % 2**64 - 2**63
