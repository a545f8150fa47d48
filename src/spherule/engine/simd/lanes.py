"""A vector of 16 floats for kernels, which LLVM maps to the registers of any processor.

Loops written with it have no scalar tail and add in one fixed order, whatever the array's length.
`+`, `-`, `*` and `/` work between two vectors of one type.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel.manager import DataModelManager
from numba.core.typing.context import Context
from numba.core.typing.templates import Signature
from numba.extending import models, overload, register_model
from numpy.typing import DTypeLike, NDArray

from spherule.engine.arrays import Floats
from spherule.engine.simd.jit import intrinsic, step

LANES = 16
_I32 = ir.IntType(32)

Builder: TypeAlias = ir.IRBuilder
Values: TypeAlias = Sequence[ir.Value]
# What an intrinsic returns to Numba: its signature, and the function that emits its LLVM.
Definition: TypeAlias = tuple[Signature, Callable[..., ir.Value | None]]


def padded(length: int, multiple: int = LANES) -> int:
    return -(-length // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return np.ndarray(shape, dtype, memory, start)


class Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def call(builder: Builder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def broadcast(builder: Builder, value: ir.Value, width: int = LANES) -> ir.Value:
    empty = ir.VectorType(value.type, width)(None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, width)(None))


def _suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _address(ctx: BaseContext, builder: Builder, sig: Signature, args: Values) -> ir.Value:
    """The address of the vector at `array[start]`, which are the intrinsic's first arguments."""
    array = ctx.make_array(sig.args[0])(ctx, builder, args[0])
    vector = ir.VectorType(ctx.get_data_type(sig.args[0].dtype), LANES)
    return builder.bitcast(builder.gep(array.data, [args[1]]), vector.as_pointer())


def _convert(builder: Builder, vector: ir.Value, element: ir.Type) -> ir.Value:
    target = ir.VectorType(element, LANES)
    if isinstance(element, ir.IntType):
        return builder.trunc(builder.fptosi(vector, ir.VectorType(_I32, LANES)), target)
    resize = builder.fpext if isinstance(element, ir.DoubleType) else builder.fptrunc
    return resize(vector, target)


@intrinsic
def load(_typer: Context, array: types.Array, start: types.Integer) -> Definition:
    """`array[start : start + LANES]`, which must lie within the array."""

    def emit(ctx: BaseContext, builder: Builder, sig: Signature, args: Values) -> ir.Value:
        return builder.load(_address(ctx, builder, sig, args), align=1)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def load_tail(_typer: Context, array: types.Array, start: types.Integer) -> Definition:
    """As `load`, with zeros past the array's end."""

    def emit(ctx: BaseContext, builder: Builder, sig: Signature, args: Values) -> ir.Value:
        length = ctx.make_array(array)(ctx, builder, args[0]).nitems
        n_left = broadcast(builder, builder.trunc(builder.sub(length, args[1]), _I32))
        inside = builder.icmp_signed("<", n_left.type(list(range(LANES))), n_left)
        vector = ctx.get_value_type(sig.return_type)
        address = _address(ctx, builder, sig, args)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        return call(builder, name, vector, address, _I32(1), inside, vector(None))

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(_typer: Context, array: types.Array, start: types.Integer, lanes: Lanes) -> Definition:
    """Write `array[start : start + LANES]`, converting to the array's type."""

    def emit(ctx: BaseContext, builder: Builder, sig: Signature, args: Values) -> None:
        converted = _convert(builder, args[2], ctx.get_data_type(array.dtype))
        builder.store(converted, _address(ctx, builder, sig, args), align=1)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def fill(_typer: Context, like: types.Array | Lanes, value: types.Number) -> Definition:
    """`value` in every lane, with the element type of the array or vector `like`."""
    signature = Lanes(like.dtype)(like, like.dtype)
    return signature, lambda _ctx, builder, _sig, args: broadcast(builder, args[1])


@intrinsic
def convert(_typer: Context, lanes: Lanes, like: types.Array | Lanes) -> Definition:
    """`lanes`, with the element type of the array, vector or scalar type `like`."""

    def emit(ctx: BaseContext, builder: Builder, _sig: Signature, args: Values) -> ir.Value:
        return _convert(builder, args[0], ctx.get_value_type(like.dtype))

    return Lanes(like.dtype)(lanes, like), emit


@intrinsic
def at_least(_typer: Context, lanes: Lanes, threshold: types.Float) -> Definition:
    """An integer whose bit i is set unless lane i is below `threshold`."""

    def emit(_ctx: BaseContext, builder: Builder, _sig: Signature, args: Values) -> ir.Value:
        passed = builder.fcmp_unordered(">=", args[0], broadcast(builder, args[1]))
        return builder.zext(builder.bitcast(passed, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(lanes, lanes.dtype), emit


@intrinsic
def lowest_bit(_typer: Context, bits: types.Integer) -> Definition:
    """The position of the lowest bit that is set."""
    return bits(bits), lambda _ctx, builder, _sig, args: builder.cttz(*args, cgutils.true_bit)


@intrinsic
def prefetch(_typer: Context, array: types.Array, position: types.Integer) -> Definition:
    """Start to bring `array[position]` into the cache. Any position is safe."""

    def emit(ctx: BaseContext, builder: Builder, sig: Signature, args: Values) -> None:
        address = builder.bitcast(_address(ctx, builder, sig, args), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, types.intp), emit


@intrinsic
def fetch_add(_typer: Context, array: types.Array, amount: types.Integer) -> Definition:
    """Atomically add `amount` to `array[0]`, and return the value that it had."""

    def emit(ctx: BaseContext, builder: Builder, _sig: Signature, args: Values) -> ir.Value:
        counter = ctx.make_array(array)(ctx, builder, args[0]).data
        return builder.atomic_rmw("add", counter, args[1], "monotonic")

    return types.int64(array, types.int64), emit


Combine = Callable[[Builder, ir.Value, ir.Value], ir.Value]


def _arithmetic(instruction: str) -> Combine:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _larger(builder: Builder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lane_by_lane(name: str) -> Any:
    def emit(_ctx: BaseContext, builder: Builder, _sig: Signature, args: Values) -> ir.Value:
        return call(builder, f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, args[0])

    return intrinsic(lambda _typer, lanes: (lanes(lanes), emit))


def _pairwise(combine: Combine) -> Any:
    return intrinsic(
        lambda _typer, a, b: (a(a, a), lambda _ctx, builder, _sig, args: combine(builder, *args))
    )


def _across_lanes(combine: Combine) -> Any:
    def emit(_ctx: BaseContext, builder: Builder, _sig: Signature, args: Values) -> ir.Value:
        vector = args[0]
        while half := vector.type.count // 2:
            picks = (ir.VectorType(_I32, half)(list(range(at, at + half))) for at in (0, half))
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, p) for p in picks))
        return builder.extract_element(vector, _I32(0))

    return intrinsic(lambda _typer, lanes: (lanes.dtype(lanes), emit))


def _overload(symbol: Callable[..., Lanes], instruction: str) -> None:
    apply = _pairwise(_arithmetic(instruction))

    @overload(symbol, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda's signature.
        return (lambda a, b: apply(a, b)) if isinstance(a, Lanes) and a == b else None


magnitude, rounded, root = _lane_by_lane("fabs"), _lane_by_lane("rint"), _lane_by_lane("sqrt")
maximum = _pairwise(_larger)
total, peak = _across_lanes(_arithmetic("fadd")), _across_lanes(_larger)
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _overload(getattr(operator, _name), _instruction)


@step
def highest(scores: Floats) -> float:
    best = load(scores, 0)
    for at in range(LANES, len(scores), LANES):
        best = maximum(best, load(scores, at))
    return peak(best)


@step
def first_highest(scores: Floats) -> int:
    """The position of the highest score, and the lowest on a tie."""
    best = highest(scores)
    for at in range(0, len(scores), LANES):
        found = at_least(load(scores, at), best)
        if found:
            return at + lowest_bit(found)
    return 0
