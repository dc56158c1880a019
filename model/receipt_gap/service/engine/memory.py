"""A `Sim` as one block of memory, which is laid out for the build that will run it.

Each record becomes a ctypes structure with the same fields, apart from those that the build lacks.
"""

import ctypes
import mmap
from array import array
from collections.abc import Sequence
from dataclasses import Field, fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from receipt_gap.service.engine.portable import PLAIN, Int8, Int16, Int32
from receipt_gap.service.engine.rules import Rules
from receipt_gap.service.engine.state import Sim

NUMBERS: dict[object, Any] = {
    int: ctypes.c_int64,
    Int32: ctypes.c_int32,
    Int16: ctypes.c_int16,
    Int8: ctypes.c_int8,
}
CACHE_LINE = 64
# A row of one of these sizes is found by shifts, which are quicker than a product.
_ROW_SIZES = (8, 16, 24, 32, 48, 64, 80, 96, 128, 192, 256, 384, 512)
_dtype = cache(np.dtype)


def first_build(field: Field[Any]) -> int:
    """Return the first build that has a field."""
    return int(field.metadata.get("first_build", PLAIN))


@cache
def layout(kind: Any, build: int) -> Any:
    """Return the ctypes type of a number, or of a record with all its tables."""
    if kind in NUMBERS:
        return NUMBERS[kind]
    members: list[tuple[str, Any]] = []
    for field in kind.__dataclass_fields__.values():
        if first_build(field) > build:
            continue
        if "rows" in field.metadata:
            count, row_kind = field.metadata["rows"]
            member = layout(row_kind, build) * count
        else:
            member = layout(field.type, build)
        if ctypes.sizeof(member) > max(_ROW_SIZES):  # Its rows must not straddle cache lines.
            gap = -ctypes.sizeof(_structure(kind, members)) % CACHE_LINE
            members.append((f"gap_before_{field.name}", ctypes.c_int8 * gap))
        members.append((field.name, member))
    size = ctypes.sizeof(_structure(kind, members))
    padded_size = next((row_size for row_size in _ROW_SIZES if row_size >= size), size)
    return _structure(kind, [*members, ("padding", ctypes.c_int8 * (padded_size - size))])


def _structure(kind: type, members: list[tuple[str, Any]]) -> Any:
    # With empty slots, setting a field that the build lacks is an error.
    return type(kind.__name__, (ctypes.Structure,), {"_fields_": members, "__slots__": ()})


def build_for(rules: Rules) -> int:
    """Return the first build that has every field which these rules use."""
    records: list[Any] = [rules, *rules.services, *rules.links, *rules.layers, *rules.steps]
    builds = (
        build
        for record in records
        for name, build in _optional_fields(record.__class__)
        if getattr(record, name)
    )
    return max(builds, default=PLAIN)


@cache
def _optional_fields(kind: Any) -> list[tuple[str, int]]:
    return [(field.name, first_build(field)) for field in fields(kind) if first_build(field)]


def new_sim(rules: Rules, build: int) -> Any:
    """Return a new block of memory that holds a copy of these rules, and is otherwise zero."""
    structure = layout(Sim, build)
    # Fresh pages are zero, and cost nothing until they are touched.
    sim = structure.from_buffer(mmap.mmap(-1, ctypes.sizeof(structure), flags=mmap.MAP_PRIVATE))
    _copy(rules, sim.rules)
    return sim


def _copy(record: Any, target: Any) -> None:
    """Copy a record, with all that it holds, to a structure that is still zero."""
    for name in record.__slots__:
        value = getattr(record, name)
        if not value:
            continue
        if isinstance(value, (list, array)):
            _copy_table(value, getattr(target, name))
        elif is_dataclass(value):
            _copy(value, getattr(target, name))
        else:
            setattr(target, name, value)


def _copy_table(rows: Sequence[Any], table: Any) -> None:
    if is_dataclass(rows[0]):
        for index, row in enumerate(rows):
            _copy(row, table[index])
    else:
        as_array(table, len(rows))[:] = rows


def as_array(table: Any, length: int) -> Any:
    """Return a NumPy view of the first rows of a table in such a block."""
    return np.frombuffer(table, _dtype(table._type_), length)
