"""The same rules, compiled by numba over one block of memory.

To numba, a record or a table is only an address. That, and building all functions as one unit,
makes the first compile several times quicker than its own records and dispatchers would.
"""

import mmap
import operator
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
from receipt_gap.service.engine.portable import Int16, Int32
from receipt_gap.service.engine.state import Sim

_NUMBERS: dict[object, type] = {int: np.int64, Int32: np.int32, Int16: np.int16}
_WORD, _CACHE_LINE, _MOST_PADDED = ir.IntType(64), 64, 512


def _fields(kind: Any) -> tuple[Any, ...]:
    return fields(kind)


@cache
def layout(kind: Any) -> np.dtype[Any]:
    if kind in _NUMBERS:
        return np.dtype(_NUMBERS[kind])
    columns: list[Any] = []
    for field in _fields(kind):
        if "rows" in field.metadata:
            count, row = field.metadata["rows"]
            columns.append((field.name, layout(row), (count,)))
        else:
            columns.append((field.name, layout(field.type)))
    tight = np.dtype(columns, align=True)
    if is_dataclass(kind) and kind in _rows_in(Sim) and tight.itemsize <= _MOST_PADDED:
        # A row is then found by a shift, which is quicker than a product.
        columns.append(
            ("_padding", np.int8, (-tight.itemsize % (1 << (tight.itemsize - 1).bit_length()),))
        )
    return np.dtype(columns, align=True)


@cache
def _rows_in(kind: Any) -> frozenset[Any]:
    found: set[Any] = set()
    for field in _fields(kind) if is_dataclass(kind) else ():
        row = field.metadata.get("rows", (0, None))[1]
        found |= {row, *_rows_in(row or field.type)}
    return frozenset(found)


class _Address(types.Type):  # type: ignore[misc]
    """Of a record, or of a table's first row. Two places with different names never overlap."""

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
    """A field's declared kind, and its type."""
    [field] = (own for own in _fields(record.kind) if own.name == name)
    if "rows" in field.metadata:
        return None, _Address(f"{record.name}.{name}", field.metadata["rows"][1], is_table=True)
    return field.type, _type_of(field.type)


def _tagged(builder: Any, access: Any, place: str) -> Any:
    """Tells LLVM that a store elsewhere leaves this number as it is."""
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
    offset = _WORD(layout(record.kind).fields[name][1])  # type: ignore[index]
    return (
        builder.gep(address, [offset], inbounds=True),
        _member(record, name)[0],
        f"{record}.{name}",
    )


def _row_at(builder: Any, table: _Address, address: Any, index: Any) -> tuple[Any, Any, str]:
    offset = builder.mul(index, _WORD(layout(table.kind).itemsize))
    return builder.gep(address, [offset], inbounds=True), table.kind, table.name


def _is_left_out(context: Any, record: _Address, name: str) -> bool:
    is_plain = context.active_code_library.name == _enter_plain.__qualname__
    return is_plain and "zero_if_plain" in record.kind.__dataclass_fields__[name].metadata


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Address

    def generic_resolve(self, record: _Address, name: str) -> Any:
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
    template = {"generic": lambda _, given, __: typed(given)}
    infer_global(function)(type("Template", (AbstractTemplate,), template))
    lower_builtin(function, first, types.VarArg(types.Any))(lowered)


def _define_tables() -> None:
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
    @cache
    def signature() -> Any:
        *takes, gives = map(_type_of, get_type_hints(function).values())
        return gives(*takes)

    @cache
    def built_in(library: Any) -> Any:
        flags = compiler.Flags()
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.error_model = "numpy"
        own, context = signature(), cpu_target.target_context
        built = compiler.compile_internal(
            context.typing_context, context, library, function, own.args, own.return_type, flags, {}
        )
        for attribute in attributes:
            library.get_function(built.fndesc.mangled_name).add_function_attribute(attribute)
        if function is run_seeds:  # all that it calls is there now, and is needed nowhere else
            for other in library.get_defined_functions():
                other.linkage = (
                    "external" if other.name == built.fndesc.mangled_name else "internal"
                )
        return built.fndesc

    def call(context: Any, builder: Any, own: Any, values: Any) -> Any:
        target = built_in(context.active_code_library)
        return context.call_internal_no_propagate(builder, target, own, values)[1]  # none raises

    _define(function, lambda _: signature(), call, types.Any)


def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    number = ir.IntType(32)
    takes = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    fetch = cgutils.get_or_insert_function(builder.module, takes, "llvm.prefetch.p0")
    size = layout(signature.args[0].kind).itemsize
    for offset in (*range(0, size, _CACHE_LINE), size - 1):
        builder.call(fetch, [builder.gep(values[0], [_WORD(offset)]), *map(number, (1, 3, 1))])
    return context.get_dummy_value()


@intrinsic
def _sim_at(_: Any, address: Any) -> Any:
    def lowered(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], cgutils.voidptr_t)

    return _type_of(Sim)(address), lowered


def _enter(address: int) -> None:
    run_seeds(_sim_at(address))


def _enter_plain(address: int) -> None:
    run_seeds(_sim_at(address))


@cache
def _entries() -> dict[bool, Callable[[int], None]]:
    """By whether a study is plain. Each is compiled when it is first called."""
    _define_tables()
    _define(
        portable.wrap, lambda _: types.int64(types.int64), lambda *given: given[3][0], types.Any
    )
    nothing = types.none(types.boolean)
    _define(portable.invariant, lambda _: nothing, lambda own, *_: own.get_dummy_value(), types.Any)
    _define(portable.prefetch, lambda given: types.none(*given), _prefetch, _Address)
    for function, attributes in portable.FUNCTIONS.items():
        _define_function(function, attributes)
    compiled = compile_cached(nogil=True, error_model="numpy", _nrt=False)
    return {False: compiled(_enter), True: compiled(_enter_plain)}


def _copied(source: Any, target: Any) -> Iterator[bool]:
    """Gives, for each number that is not 0, whether it is one of the zero_if_plain ones."""
    for field in fields(source):
        value = getattr(source, field.name)
        if not value:
            continue
        if isinstance(value, int):
            target[field.name] = value
            yield "zero_if_plain" in field.metadata
        elif is_dataclass(value):
            yield from _copied(value, target[field.name])
        elif is_dataclass(value[0]):
            for row, place in zip(value, target[field.name], strict=False):
                yield from _copied(row, place)
        else:
            target[field.name][: len(value)] = value


def run(sim: Sim) -> Any:
    """Returns the Sim as it ends, as a NumPy record."""
    # Fresh pages are zero, and cost nothing until they are touched.
    pages = mmap.mmap(-1, layout(Sim).itemsize, flags=mmap.MAP_PRIVATE)
    block = np.frombuffer(pages, layout(Sim))
    is_plain = not any(list(_copied(sim, block[0])))
    _entries()[is_plain](block.ctypes.data)
    return block[0]
