"""What Numba lacks for work on raw memory, as LLVM instructions. Nothing here checks bounds."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox

_I32, _I64 = ir.IntType(32), ir.IntType(64)


class _Address(types.Opaque):  # type: ignore[misc]
    """A pointer to bytes. An argument of this type must be an ndarray, of any dtype and layout."""


def _unbox_array(kind: Any, array: Any, boxing: Any) -> Any:
    """NumPy's `PyArray_DATA`: the field that follows the object's header."""
    field = boxing.builder.gep(array, [_I64(object.__basicsize__)])
    pointer = boxing.builder.bitcast(field, cgutils.voidptr_t.as_pointer())
    return NativeValue(boxing.builder.load(pointer))


ADDRESS = _Address("address")
register_model(_Address)(models.OpaqueModel)
unbox(_Address)(_unbox_array)


def _primitive(definition: Callable[..., Any]) -> Callable[..., Any]:
    primitive: Callable[..., Any] = intrinsic(prefer_literal=True)(definition)
    return primitive


@_primitive
def offset_by(typing: Any, address: Any, count: Any) -> Any:
    """The address `count` bytes further on."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return ADDRESS(ADDRESS, types.int64), emit


@_primitive
def read(typing: Any, kind: Any, address: Any, position: Any) -> Any:
    """An item of an array of `kind`, which need not be aligned."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.bitcast(arguments[1], context.get_data_type(kind.dtype).as_pointer())
        return builder.load(builder.gep(items, [arguments[2]]), align=1)

    return kind.dtype(kind, ADDRESS, types.int64), emit


@_primitive
def copy(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """`memcpy`, which for a constant count becomes one load and one store."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cgutils.raw_memcpy(builder, *arguments, itemsize=1)

    return types.void(ADDRESS, ADDRESS, types.int64), emit


@_primitive
def prefetch(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, into_nearest_cache, as_data = _I32(0), _I32(3), _I32(1)
        builder.call(hint, [arguments[0], for_reading, into_nearest_cache, as_data])

    return types.void(ADDRESS), emit


def _slot(builder: Any, arguments: Any) -> Any:
    """Threads share these int64s, which the first two arguments name: an array and a position."""
    return builder.gep(builder.bitcast(arguments[0], _I64.as_pointer()), [arguments[1]])


@_primitive
def fetch_add(typing: Any, shared: Any, position: Any, amount: Any) -> Any:
    """Adds to an int64 atomically, and returns what it held."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", _slot(builder, arguments), arguments[2], "acq_rel")

    return types.int64(ADDRESS, types.int64, types.int64), emit


@_primitive
def compare_exchange(typing: Any, shared: Any, position: Any, old: Any, new: Any) -> Any:
    """Replaces an int64 atomically if it holds `old`, and returns whether it did."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = builder.cmpxchg(_slot(builder, arguments), *arguments[2:], "acquire", "monotonic")
        return builder.extract_value(pair, 1)

    return types.boolean(ADDRESS, *[types.int64] * 3), emit


@_primitive
def load_acquire(typing: Any, shared: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_slot(builder, arguments), "acquire", 8)

    return types.int64(ADDRESS, types.int64), emit


@_primitive
def address_at(typing: Any, shared: Any, position: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(builder.load(_slot(builder, arguments)), cgutils.voidptr_t)

    return ADDRESS(ADDRESS, types.int64), emit


@_primitive
def store_release(typing: Any, shared: Any, position: Any, value: Any) -> Any:
    """Writes a number or an address."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number = builder.ptrtoint(arguments[2], _I64) if value == ADDRESS else arguments[2]
        builder.store_atomic(number, _slot(builder, arguments), "release", 8)

    return types.void(ADDRESS, types.int64, value if value == ADDRESS else types.int64), emit


@_primitive
def stack_array(typing: Any, count: Any) -> Any:
    """A constant number of int64s on the stack."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, _I64, size=count.literal_value)

    return types.CPointer(types.int64)(count), emit
