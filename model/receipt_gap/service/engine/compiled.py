"""The same rules, compiled by numba over one block of memory."""

import mmap
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from receipt_gap.jit import compile_cached
from receipt_gap.service.engine import portable
from receipt_gap.service.engine.loop import run_seeds
from receipt_gap.service.engine.state import Row, Sim, Small

# Nothing is allocated, so numba's reference counting is switched off.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_NUMBERS: dict[object, type] = {int: np.int64, Small: np.int32, Row: np.uint32}


@cache
def layout(kind: type) -> np.dtype[Any]:
    if kind in _NUMBERS:
        return np.dtype(_NUMBERS[kind])
    columns: list[Any] = []
    for field in fields(kind):
        if "rows" in field.metadata:
            count, row = field.metadata["rows"]
            columns.append((field.name, layout(row), (count,)))
        else:
            columns.append((field.name, layout(field.type)))  # type: ignore[arg-type]
    return np.dtype(columns, align=True)


@cache
def _prepared() -> tuple[Callable[[Any], None], np.dtype[Any]]:
    overload(portable.wrap, jit_options=_OPTIONS)(lambda value: lambda value: value)
    for function, options in portable.FUNCTIONS.items():
        register_jitable(**_OPTIONS, **options)(function)
    return compile_cached(nogil=True, error_model="numpy")(run_seeds), layout(Sim)


def _copy(source: Any, target: Any) -> None:
    for field in fields(source):
        value = getattr(source, field.name)
        if is_dataclass(value):
            _copy(value, target[field.name])
        elif isinstance(value, int):
            target[field.name] = value
        elif value and is_dataclass(value[0]):
            for row, place in zip(value, target[field.name], strict=False):
                _copy(row, place)
        elif value:
            target[field.name][: len(value)] = value


def run(sim: Sim) -> Any:
    """Returns the Sim as it ends, as a NumPy record."""
    compiled, kind = _prepared()
    # Fresh pages are zero, and cost nothing until they are touched.
    holder = np.frombuffer(mmap.mmap(-1, kind.itemsize, flags=mmap.MAP_PRIVATE), kind)
    _copy(sim, holder[0])
    compiled(holder)
    return holder[0]
