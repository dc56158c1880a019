"""The same rules, compiled by numba over the block of memory that memory.py lays out.

To numba, a record or a table is only an address. That, and building all functions as one unit,
makes the first compile several times quicker than its own records and dispatchers would.
"""

import ctypes
import inspect
import operator
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from typing import Any, NamedTuple, get_type_hints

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
from receipt_gap.service.engine.memory import (
    CACHE_LINE,
    NUMBERS,
    build_for,
    first_build,
    layout,
    new_sim,
)
from receipt_gap.service.engine.state import Sim

_WORD = ir.IntType(64)


class _Address(types.Type):  # type: ignore[misc]
    """numba's type for the address of a record, or of a table's first row.

    Two addresses whose types have different names never overlap.
    """

    def __init__(self, name: str, kind: Any) -> None:
        self.kind = kind
        super().__init__(name)


register_model(_Address)(models.OpaqueModel)


@cache
def _type_of(kind: Any) -> Any:
    if is_dataclass(kind):
        return _Address(f"{kind.__module__}.{kind.__name__}", kind)  # type: ignore[union-attr]
    return {bool: types.boolean, type(None): types.none}.get(kind, types.int64)


@cache
def _type_of_field(record: _Address, name: str) -> Any:
    field = record.kind.__dataclass_fields__[name]
    if "rows" in field.metadata:
        return _Address(f"{record.name}.{name}", field.metadata["rows"][1])
    return _type_of(field.type)


def _build_of(context: Any) -> int:
    """Return the build that is being compiled. Its library is named after its entry point."""
    return [entry.__qualname__ for entry in _ENTRIES].index(context.active_code_library.name)


class _Place(NamedTuple):
    """A field or a row in memory, for which code is being emitted."""

    address: Any
    kind: Any  # as it is declared
    name: str  # Two places with different names never overlap.

    def load(self, builder: Any) -> Any:
        """Emit a load of the number that is here. A record or a table is only its address."""
        if self.kind not in NUMBERS:
            return self.address
        return builder.sext(self._tagged(builder, builder.load(self._pointer(builder))), _WORD)

    def store(self, builder: Any, value: Any) -> None:
        """Emit a store of a number."""
        pointer = self._pointer(builder)
        self._tagged(builder, builder.store(builder.trunc(value, pointer.type.pointee), pointer))

    def _pointer(self, builder: Any) -> Any:
        number = ir.IntType(8 * ctypes.sizeof(NUMBERS[self.kind]))
        return builder.bitcast(self.address, number.as_pointer())

    def _tagged(self, builder: Any, access: Any) -> Any:
        """Tag a load or a store, so that LLVM knows that no store to another place affects it."""
        module = builder.module
        tag = module.add_metadata([self.name, module.add_metadata(["sim"]), _WORD(0)])
        access.set_metadata("tbaa", module.add_metadata([tag, tag, _WORD(0)]))
        return access


def _field_at(context: Any, builder: Any, record: _Address, base: Any, name: str) -> _Place | None:
    """Return the place of a record's field, or None if this build lacks the field."""
    field, build = record.kind.__dataclass_fields__[name], _build_of(context)
    if first_build(field) > build:
        return None
    offset = _WORD(getattr(layout(record.kind, build), name).offset)
    return _Place(builder.gep(base, [offset], inbounds=True), field.type, f"{record}.{name}")


def _row_at(context: Any, builder: Any, table: _Address, base: Any, index: Any) -> _Place:
    offset = builder.mul(index, _WORD(ctypes.sizeof(layout(table.kind, _build_of(context)))))
    return _Place(builder.gep(base, [offset], inbounds=True), table.kind, table.name)


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = _Address

    def generic_resolve(self, record: _Address, name: str) -> Any:
        """Return the numba type of a record's field."""
        return _type_of_field(record, name)


@lower_getattr_generic(_Address)
def _get_field(context: Any, builder: Any, record: _Address, address: Any, name: str) -> Any:
    place = _field_at(context, builder, record, address, name)
    return place.load(builder) if place else _WORD(0)


@lower_setattr_generic(_Address)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    if place := _field_at(context, builder, signature.args[0], values[0], name):
        place.store(builder, context.cast(builder, values[1], signature.args[1], types.int64))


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

    def get_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _row_at(context, builder, signature.args[0], *values).load(builder)

    def set_row(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        _row_at(context, builder, signature.args[0], *values[:2]).store(builder, values[2])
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
        flags.no_rewrites = True  # They are for arrays and exceptions, and only take time here.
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
        if function is run_seeds:  # All that it calls is there now, and is needed nowhere else.
            for other in library.get_defined_functions():
                is_entry = other.name == built.fndesc.mangled_name
                other.linkage = "external" if is_entry else "internal"
        return built.fndesc

    def signature_of_call(given: Any) -> Any:
        return signature().replace(args=signature().args[: len(given)])

    def call(context: Any, builder: Any, _: Any, values: Any) -> Any:
        target = built_in(context.active_code_library)
        omitted = list(inspect.signature(function).parameters.values())[len(values) :]
        values = [*values, *(_WORD(parameter.default) for parameter in omitted)]
        # No portable function raises, so the status that comes with its result is dropped.
        return context.call_internal_no_propagate(builder, target, signature(), values)[1]

    _define(function, signature_of_call, call, types.Any)


def _unchanged(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return values[0]


def _nothing(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.get_dummy_value()


def _prefetch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    number = ir.IntType(32)
    prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
    fetch = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
    size = ctypes.sizeof(layout(signature.args[0].kind, _build_of(context)))
    hints = [number(1), number(3), number(1)]  # for writing, into the nearest cache, as data
    for offset in (*range(0, size, CACHE_LINE), size - 1):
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
_ENTRIES = (_enter_plain, _enter_general, _enter_full)


@cache
def _entries() -> list[Callable[[int], None]]:
    """Return the entry point of each build, which compiles at its first call."""
    _define_tables()
    _define(portable.wrap, lambda _: types.int64(types.int64), _unchanged, types.Any)
    _define(portable.invariant, lambda _: types.none(types.boolean), _nothing, types.Any)
    _define(portable.prefetch, lambda given: types.none(*given), _prefetch, _Address)
    for function, attributes in portable.FUNCTIONS.items():
        _define_function(function, attributes)
    compiled = compile_cached(nogil=True, error_model="numpy", _nrt=False)
    return [compiled(entry) for entry in _ENTRIES]


def run(sim: Sim) -> Any:
    """Run a new Sim's rules as machine code, and return the finished Sim as a ctypes structure."""
    build = build_for(sim.rules)
    block = new_sim(sim.rules, build)
    _entries()[build](ctypes.addressof(block))
    return block
