"""Compiling with numba, where there may be nowhere to keep the result."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

F = TypeVar("F", bound=Callable[..., Any])


def compile_cached(**options: Any) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        try:
            compiled: F = njit(cache=True, **options)(function)
        except RuntimeError:  # numba's word for a read-only install with no home folder
            compiled = njit(**options)(function)
        return compiled

    return decorate
