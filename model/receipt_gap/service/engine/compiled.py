"""The same rules, compiled by numba over one block of memory.

To numba, a record or a table is only an address. That, and building all functions as one unit,
makes the first compile several times quicker than its own records and dispatchers would.
"""

import mmap
import operator
import struct
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_type_hints

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler
from numba.core.registry import cpu_target
from numba.core.typing.templates import (
    AbstractTemplate,
    AttributeTemplate,
    infer_getattr,
    infer_global,
)
from numba.extending import (
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from receipt_gap.jit import compile_cached
from receipt_gap.service.engine import portable
from receipt_gap.service.engine.loop import run_seeds
from receipt_gap.service.engine.portable import FULL, GENERAL, PLAIN, Int8, Int16, Int32
from receipt_gap.service.engine.state import Sim

_NUMBERS: dict[object, type] = {int: np.int64, Int32: np.int32, Int16: np.int16, Int8: np.int8}
_WORD, _CACHE_LINE, _MOST_PADDED = ir.IntType(64), 64, 512


def _fields(kind: Any) -> tuple[Any, ...]:
    return fields(kind)


@cache
def layout(kind: Any) -> np.dtype[Any]:
    """Return how a number, or a record with all its tables, is laid out in memory."""
    if kind in _NUMBERS:
        return np.dtype(_NUMBERS[kind])
    columns: list[Any] = []
    for field in _fields(kind):
        if "rows" in field.metadata:
            count, row = field.metadata["rows"]
            columns.append((field.name, layout(row), (count,)))
        else:
            columns.append((field.name, layout(field.type)))
    size = np.dtype(columns, align=True).itemsize
    if kind in _row_kinds(Sim) and size <= _MOST_PADDED:
        # A row whose size is a power of two is found by a shift, which is quicker than a product.
        power_of_two = 1 << (size - 1).bit_length()
        columns.append(("_padding", np.int8, (power_of_two - size,)))
    return np.dtype(columns, align=True)


@cache
def _sim_layout() -> tuple[dict[str, int], int]:
    """Return the offset of each part of a Sim, and its size, which is too large for one dtype."""
    offsets, size = {}, 0
    for field in _fields(Sim):
        offsets[field.name] = size
        size += layout(field.type).itemsize
    return offsets, size


def _offset(kind: Any, name: str) -> int:
    if kind is Sim:
        return _sim_layout()[0][name]
    return int(layout(kind).fields[name][1])  # type: ignore[index]


@cache
def _row_kinds(kind: Any) -> frozenset[Any]:
    """Return the kinds of row of all the tables in a record, however deeply they are nested."""
    if kind in _NUMBERS:
        return frozenset()
    kinds: set[Any] = set()
    for field in _fields(kind):
        if "rows" in field.metadata:
            _, row = field.metadata["rows"]
            kinds |= {row, *_row_kinds(row)}
        else:
            kinds |= _row_kinds(field.type)
    return frozenset(kinds)


class _Address(types.Type):  # type: ignore[misc]
    """numba's type for the address of a record, or of a table's first row.

    Two addresses whose types have different names never overlap.
    """

    def __init__(self, name: str, kind: Any, is_table: bool = False) -> None:
        self.kind, self.is_table = kind, is_table
        super().__init__(name)


register_model(_Address)(models.OpaqueModel)


@cache
def _type_of(kind: Any) -> Any:
    if is_dataclass(kind):
        return _Address(f"{kind.__module__}.{kind.__name__}", kind)  # type: ignore[union-attr]
    return {bool: types.boolean, type(None): types.none}.get(kind, types.int64)


@cache
def _member(record: _Address, name: str) -> tuple[Any, Any]:
    """Return a field's declared kind, or None for a table, and its numba type."""
    field = record.kind.__dataclass_fields__[name]
    if "rows" in field.metadata:
        return None, _Address(f"{record.name}.{name}", field.metadata["rows"][1], is_table=True)
    return field.type, _type_of(field.type)


def _tagged(builder: Any, access: Any, place: str) -> Any:
    """Tag a load or a store, so that LLVM knows that no store to another place affects it."""
    module = builder.module
    kind = module.add_metadata([place, module.add_metadata(["sim"]), _WORD(0)])
    access.set_metadata("tbaa", module.add_metadata([kind, kind, _WORD(0)]))
    return access


def _load(builder: Any, address: Any, kind: Any, place: str) -> Any:
    if kind not in _NUMBERS:
        return address
    number = builder.bitcast(address, ir.IntType(8 * layout(kind).itemsize).as_pointer())
    return builder.sext(_tagged(builder, builder.load(number), place), _WORD)


def _store(builder: Any, address: Any, kind: Any, place: str, value: Any) -> None:
    number = ir.IntType(8 * layout(kind).itemsize)
    target = builder.bitcast(address, number.as_pointer())
    _tagged(builder, builder.store(builder.trunc(value, number), target), place)


def _field_at(builder: Any, record: _Address, address: Any, name: str) -> tuple[Any, Any, str]:
    offset = _WORD(_offset(record.kind, name))
    return (
        builder.gep(address, [offset], inbounds=True),
        _member(record, name)[0],
        f"{record}.{name}",
    )


def _row_at(builder: Any, table: _Address, address: Any, index: Any) -> tuple[Any, Any, str]:
    offset = builder.mul(index, _WORD(layout(table.kind).itemsize))
    return builder.gep(address, [offset], inbounds=True), table.kind, table.name


def _is_left_out(context: Any, record: _Address, name: str) -> bool:
    """Return whether the build that is being compiled lacks this field."""
    names = {entry.__qualname__: build for build, entry in _ENTRIES.items()}
    field = record.kind.__dataclass_fields__[name]
    return _first_build(field) > names[context.active_code_library.name]


def _first_build(field: Any) -> int:
    return int(field.metadata.get("first_build", PLAIN))


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Address

    def generic_resolve(self, record: _Address, name: str) -> Any:
        """Return the numba type of a record's field."""
        return _member(record, name)[1]


@lower_getattr_generic(_Address)
def _get_field(context: Any, builder: Any, record: _Address, address: Any, name: str) -> Any:
    if _is_left_out(context, record, name):
        return _WORD(0)
    return _load(builder, *_field_at(builder, record, address, name))


@lower_setattr_generic(_Address)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    value = context.cast(builder, values[1], signature.args[1], types.int64)
    if not _is_left_out(context, signature.args[0], name):
        _store(builder, *_field_at(builder, signature.args[0], values[0], name), value)


def _define(
    function: Any, typed: Callable[[Any], Any], lowered: Callable[..., Any], first: Any
) -> None:
    """Teach numba a function: `typed` gives its signature, and `lowered` emits its code."""
    template = {"generic": lambda _, given, __: typed(given)}
    infer_global(function)(type("Template", (AbstractTemplate,), template))
    lower_builtin(function, first, types.VarArg(types.Any))(lowered)


def _define_tables() -> None:
    """Teach numba to read and write the rows of a table."""

    def get_type(given: Any) -> Any:
        if isinstance(table := given[0], _Address):
            return _type_of(table.kind)(table, types.int64)
        return None

    def set_type(given: Any) -> Any:
        if isinstance(table := given[0], _Address):
            return types.none(table, types.int64, types.int64)
        return None

    def get_row(_: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(builder, *_row_at(builder, signature.args[0], *values))

    def set_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _store(builder, *_row_at(builder, signature.args[0], *values[:2]), values[2])
        return context.get_dummy_value()

    _define(operator.getitem, get_type, get_row, _Address)
    _define(operator.setitem, set_type, set_row, _Address)


def _define_function(function: Callable[..., Any], attributes: tuple[str, ...]) -> None:
    """Teach numba a portable function, to be compiled into the library that first calls it."""

    @cache
    def signature() -> Any:
        *parameters, result = map(_type_of, get_type_hints(function).values())
        return result(*parameters)

    @cache
    def built_in(library: Any) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model = "numpy"
        typed, context = signature(), cpu_target.target_context
        built = compiler.compile_internal(
            context.typing_context,
            context,
            library,
            function,
            typed.args,
            typed.return_type,
            flags,
            {},
        )
        for attribute in attributes:
            library.get_function(built.fndesc.mangled_name).add_function_attribute(attribute)
        if function is run_seeds:  # all that it calls is there now, and is needed nowhere else
            for other in library.get_defined_functions():
                other.linkage = (
                    "external" if other.name == built.fndesc.mangled_name else "internal"
                )
        return built.fndesc

    def call(context: Any, builder: Any, typed: Any, values: Any) -> Any:
        target = built_in(context.active_code_library)
        # No portable function raises, so the status that comes with its result is dropped.
        return context.call_internal_no_propagate(builder, target, typed, values)[1]

    _define(function, lambda _: signature(), call, types.Any)


def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    number = ir.IntType(32)
    prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    fetch = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
    size = layout(signature.args[0].kind).itemsize
    hints = [number(1), number(3), number(1)]  # for writing, into the nearest cache, as data
    for offset in (*range(0, size, _CACHE_LINE), size - 1):
        builder.call(fetch, [builder.gep(values[0], [_WORD(offset)]), *hints])
    return context.get_dummy_value()


@intrinsic
def _sim_at(_: Any, address: Any) -> Any:
    def lowered(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return _type_of(Sim)(address), lowered


def _enter_plain(address: int) -> None:
    run_seeds(_sim_at(address))


def _enter_general(address: int) -> None:
    run_seeds(_sim_at(address))


def _enter_full(address: int) -> None:
    run_seeds(_sim_at(address))


# numba keeps one library and one cache for each function, so each build needs its own.
_ENTRIES = {PLAIN: _enter_plain, GENERAL: _enter_general, FULL: _enter_full}


@cache
def _entries() -> dict[int, Callable[[int], None]]:
    """Return the entry point of each build, which compiles at its first call."""
    _define_tables()
    _define(
        portable.wrap, lambda _: types.int64(types.int64), lambda *given: given[3][0], types.Any
    )
    nothing = types.none(types.boolean)
    _define(
        portable.invariant,
        lambda _: nothing,
        lambda context, *_: context.get_dummy_value(),
        types.Any,
    )
    _define(portable.prefetch, lambda given: types.none(*given), _prefetch, _Address)
    for function, attributes in portable.FUNCTIONS.items():
        _define_function(function, attributes)
    compiled = compile_cached(nogil=True, error_model="numpy", _nrt=False)
    return {build: compiled(entry) for build, entry in _ENTRIES.items()}


def _leaves(kind: Any, path: str = "", start: int = 0) -> Iterator[tuple[str, int, Any]]:
    """Yield the dotted path, offset and field of each number and table, through nested records."""
    for field in _fields(kind):
        offset = start + _offset(kind, field.name)
        if is_dataclass(field.type):
            yield from _leaves(field.type, f"{path}{field.name}.", offset)
        else:
            yield path + field.name, offset, field


class _Copier:
    """Copies records of one kind into a block of memory. A sweep does this for every case."""

    def __init__(self, kind: Any) -> None:
        self._numbers, self._tables, paths = [], [], []
        for path, offset, field in _leaves(kind):
            paths.append(path)
            if "rows" in field.metadata:
                self._tables.append((len(paths) - 1, offset, field.metadata["rows"][1]))
            else:
                write = struct.Struct(layout(field.type).char).pack_into
                self._numbers.append((len(paths) - 1, offset, write, _first_build(field)))
        # With one path alone, attrgetter would give a value and not a tuple.
        self._values_of = operator.attrgetter(*paths, "__class__")

    def copy(self, record: Any, block: mmap.mmap, start: int) -> int:
        """Copy a record to this offset, and return the first build that has all that it uses."""
        values, build = self._values_of(record), PLAIN
        for position, offset, write, first_build in self._numbers:
            if values[position]:
                write(block, start + offset, values[position])
                if first_build > build:
                    build = first_build
        for position, offset, row_kind in self._tables:
            if not (rows := values[position]):
                continue
            row_type = layout(row_kind)
            if row_kind in _NUMBERS:
                np.frombuffer(block, row_type, len(rows), start + offset)[:] = rows
                continue
            for index, row in enumerate(rows):
                row_start = start + offset + index * row_type.itemsize
                build = max(build, _copier(row_kind).copy(row, block, row_start))
        return build


_copier = cache(_Copier)


def run(sim: Sim) -> Any:
    """Run a copy of the Sim as machine code, and return its parts by name, as NumPy records."""
    offsets, size = _sim_layout()
    # Fresh pages are zero, and cost nothing until they are touched.
    block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    build = _copier(Sim).copy(sim, block, 0)
    _entries()[build](np.frombuffer(block, np.uint8).ctypes.data)
    return {
        field.name: np.frombuffer(block, layout(field.type), 1, offsets[field.name])[0]
        for field in _fields(Sim)
    }
