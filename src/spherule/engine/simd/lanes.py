"""A vector of 16 floats for kernels, which LLVM maps to the registers of any processor.

Loops written with it have no scalar tail and add in one fixed order, whatever the array's length.
`+`, `-`, `*` and `/` work between two vectors of one type.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model
from numpy.typing import NDArray

from spherule.engine.simd.jit import intrinsic

LANES = 16
_I32 = ir.IntType(32)


def padded(length: int, multiple: int = LANES) -> int:
    return -(-length // multiple) * multiple


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + 64, np.uint8)
    start = -memory.__array_interface__["data"][0] % 64
    return np.ndarray(shape, dtype, memory, start)


class Lanes(types.Type):
    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def call(builder: Any, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def broadcast(builder: Any, value: ir.Value, width: int = LANES) -> ir.Value:
    empty = ir.VectorType(value.type, width)(None)
    first = builder.insert_element(empty, value, _I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_I32, width)(None))


def _suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _address(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
    """Where the vector at `array[start]` lies, given those as the first two arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    vector = ir.VectorType(context.get_data_type(signature.args[0].dtype), LANES)
    return builder.bitcast(builder.gep(array.data, [values[1]]), vector.as_pointer())


def _convert(builder: Any, vector: ir.Value, element: ir.Type) -> ir.Value:
    target = ir.VectorType(element, LANES)
    if isinstance(element, ir.IntType):
        return builder.trunc(builder.fptosi(vector, ir.VectorType(_I32, LANES)), target)
    resize = builder.fpext if isinstance(element, ir.DoubleType) else builder.fptrunc
    return resize(vector, target)


@intrinsic
def load(_typer: Any, array: Any, start: Any) -> Any:
    """`array[start : start + LANES]`, which must lie within the array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        return builder.load(_address(context, builder, signature, values), align=1)

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def load_tail(_typer: Any, array: Any, start: Any) -> Any:
    """As `load`, with zeros past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> ir.Value:
        length = context.make_array(array)(context, builder, values[0]).nitems
        n_left = broadcast(builder, builder.trunc(builder.sub(length, values[1]), _I32))
        inside = builder.icmp_signed("<", n_left.type(list(range(LANES))), n_left)
        vector = context.get_value_type(signature.return_type)
        address = _address(context, builder, signature, values)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        return call(builder, name, vector, address, _I32(1), inside, vector(None))

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def store(_typer: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write `array[start : start + LANES]`, converting to the array's type."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        converted = _convert(builder, values[2], context.get_data_type(array.dtype))
        builder.store(converted, _address(context, builder, signature, values), align=1)

    return types.void(array, types.intp, lanes), generate


@intrinsic
def fill(_typer: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, with the element type of the array or vector `like`."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> ir.Value:
        return broadcast(builder, values[1])

    return Lanes(like.dtype)(like, like.dtype), generate


@intrinsic
def convert(_typer: Any, lanes: Any, like: Any) -> Any:
    """`lanes`, with the element type of the array, vector or scalar type `like`."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> ir.Value:
        return _convert(builder, values[0], context.get_value_type(like.dtype))

    return Lanes(like.dtype)(lanes, like), generate


@intrinsic
def at_least(_typer: Any, lanes: Any, bar: Any) -> Any:
    """An integer whose bit i is set unless lane i is below `bar`."""

    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> ir.Value:
        passed = builder.fcmp_unordered(">=", values[0], broadcast(builder, values[1]))
        return builder.zext(builder.bitcast(passed, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(lanes, lanes.dtype), generate


@intrinsic
def lowest_bit(_typer: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    return bits(bits), lambda _context, builder, _signature, values: builder.cttz(
        *values, cgutils.true_bit
    )


@intrinsic
def prefetch(_typer: Any, array: Any, position: Any) -> Any:
    """Start to bring `array[position]` into the cache. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(2), _I32(1))

    return types.void(array, types.intp), generate


Combine = Callable[[Any, ir.Value, ir.Value], ir.Value]


def _arithmetic(instruction: str) -> Combine:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _larger(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lane_by_lane(name: str) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> ir.Value:
        return call(builder, f"llvm.{name}.{_suffix(values[0].type)}", values[0].type, values[0])

    return intrinsic(lambda _typer, lanes: (lanes(lanes), generate))


def _pairwise(combine: Combine) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> ir.Value:
        return combine(builder, *values)

    return intrinsic(lambda _typer, a, b: (a(a, a), generate))


def _across_lanes(combine: Combine) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, values: Any) -> ir.Value:
        vector = values[0]
        while half := vector.type.count // 2:
            picks = (ir.VectorType(_I32, half)(list(range(at, at + half))) for at in (0, half))
            vector = combine(builder, *(builder.shuffle_vector(vector, vector, p) for p in picks))
        return builder.extract_element(vector, _I32(0))

    return intrinsic(lambda _typer, lanes: (lanes.dtype(lanes), generate))


def _overload(symbol: Any, instruction: str) -> None:
    apply = _pairwise(_arithmetic(instruction))

    @overload(symbol, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]  # Numba compares it with the lambda's signature.
        return (lambda a, b: apply(a, b)) if isinstance(a, Lanes) and a == b else None


magnitude, rounded, root = _lane_by_lane("fabs"), _lane_by_lane("rint"), _lane_by_lane("sqrt")
maximum = _pairwise(_larger)
total, peak = _across_lanes(_arithmetic("fadd")), _across_lanes(_larger)
for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _overload(getattr(operator, _name), _instruction)
