"""The register tile: 8-bit inner products of a few rows with a few panels of centroids.

A row's codes are uint8, stored as the value plus 128. A panel holds the int8 codes of 16 centroids
as [column // 4][centroid][column % 4], so that one instruction multiplies four of a row's columns
into all of them. Only that instruction differs between instruction sets. `codes.py` keeps the codes
within limits at which every set gives the same, exact integers.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.context import Context
from numba.core.typing.templates import Signature

from spherule.engine.simd.jit import intrinsic
from spherule.engine.simd.lanes import Builder, Definition, Values, broadcast, call

TILE_ROWS = 6
PANEL_WIDTH = 16
I8, I16, I32, I64, F32 = *(ir.IntType(bits) for bits in (8, 16, 32, 64)), ir.FloatType()


@dataclass(frozen=True)
class InstructionSet:
    feature: str
    register_width: int  # Centroids in a register: each takes 32 bits.
    n_registers: int  # Registers of running totals for each of the tile's rows.
    multiply_add: Callable[[Builder, ir.Value, ir.Value, ir.Value], ir.Value]
    widen: Callable[[Builder, ir.Value], ir.Value]
    splits_totals: bool  # Whether a centroid has two totals of 16 bits, not one of 32.

    @property
    def tile_width(self) -> int:
        return self.register_width * self.n_registers


def _vnni_madd(builder: Builder, totals: ir.Value, row: ir.Value, panel: ir.Value) -> ir.Value:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", totals.type, totals, row, panel)


def _avx2_madd(builder: Builder, totals: ir.Value, row: ir.Value, panel: ir.Value) -> ir.Value:
    # Each centroid has two 16-bit totals. Wrapping is harmless while their true values fit.
    words = ir.VectorType(I16, 16)
    operands = (builder.bitcast(value, ir.VectorType(I8, 32)) for value in (row, panel))
    products = call(builder, "llvm.x86.avx2.pmadd.ub.sw", words, *operands)
    return builder.bitcast(builder.add(builder.bitcast(totals, words), products), totals.type)


def _avx2_widen(builder: Builder, totals: ir.Value) -> ir.Value:
    words = ir.VectorType(I16, 16)
    halves = builder.bitcast(totals, words)
    return call(builder, "llvm.x86.avx2.pmadd.wd", totals.type, halves, words([1] * 16))


INSTRUCTION_SETS = {  # Fastest first.
    "avx512-vnni": InstructionSet("avx512vnni", 16, 4, _vnni_madd, lambda _, x: x, False),
    "avx2": InstructionSet("avx2", 8, 2, _avx2_madd, _avx2_widen, True),
}
WIDEST_TILE = max(isa.tile_width for isa in INSTRUCTION_SETS.values())


def executable_sets() -> list[str]:
    """The instruction sets of the processor that Numba compiles for, fastest first."""
    settings = vars(numba.config)
    features = settings["CPU_FEATURES"]  # None unless the user has named a processor.
    if features is None and settings["ENABLE_AVX"]:
        with suppress(RuntimeError):  # LLVM cannot read the features of every processor.
            features = llvm.get_host_cpu_features().flatten()
    present = (features or "").split(",")
    return [name for name, isa in INSTRUCTION_SETS.items() if f"+{isa.feature}" in present]


def emit_tile(
    builder: Builder, isa: InstructionSet, height: int, n_columns: ir.Value, *addresses: ir.Value
) -> None:
    """Emit `out[r, c] = (product * row_terms[r, 0] + row_terms[r, 1]) * units[c] + biases[c]`.

    The totals begin at `starts`, which cancels the 128 in the rows' codes. Strides are in bytes.
    """
    codes, codes_stride, row_terms, panels, starts, units, biases, out, out_stride = addresses
    integers, floats = (ir.VectorType(kind, isa.register_width) for kind in (I32, F32))
    register_bytes = 4 * isa.register_width

    def at(address: ir.Value, kind: ir.Type, offset: int = 0) -> ir.Value:
        return builder.inttoptr(builder.add(address, I64(offset)), kind.as_pointer())

    def read(address: ir.Value, kind: ir.Type, offset: int = 0) -> ir.Value:
        return builder.load(at(address, kind, offset), align=1)

    def stepped(address: ir.Value, stride: ir.Value, n_steps: ir.Value) -> ir.Value:
        return builder.add(address, builder.mul(stride, n_steps))

    def multiply_add(a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return call(builder, f"llvm.fmuladd.v{isa.register_width}f32", floats, a, b, c)

    offsets = [register * register_bytes for register in range(isa.n_registers)]
    rows = [stepped(codes, codes_stride, I64(row)) for row in range(height)]
    totals = [
        [cgutils.alloca_once_value(builder, read(starts, integers, offset)) for offset in offsets]
        for _ in rows
    ]
    with cgutils.for_range(builder, builder.lshr(n_columns, I64(2))) as loop:
        here = stepped(panels, I64(4 * PANEL_WIDTH), loop.index)
        centroids = [
            read(stepped(here, n_columns, I64(offset // 64 * PANEL_WIDTH)), integers, offset % 64)
            for offset in offsets
        ]
        for row, row_totals in zip(rows, totals, strict=True):
            four = read(stepped(row, I64(4), loop.index), I32)
            spread = broadcast(builder, four, isa.register_width)
            for panel, total in zip(centroids, row_totals, strict=True):
                builder.store(isa.multiply_add(builder, builder.load(total), spread, panel), total)
        body = builder.block
    _forbid_unrolling(body.terminator)

    for row, row_totals in enumerate(totals):
        unit, slack = (
            broadcast(builder, read(row_terms, F32, 8 * row + offset), isa.register_width)
            for offset in (0, 4)
        )
        for offset, total in zip(offsets, row_totals, strict=True):
            product = builder.sitofp(isa.widen(builder, builder.load(total)), floats)
            terms = (read(address, floats, offset) for address in (units, biases))
            score = multiply_add(multiply_add(product, unit, slack), *terms)
            builder.store(score, at(stepped(out, out_stride, I64(row)), floats, offset), align=1)


def _forbid_unrolling(back_edge: ir.Instruction) -> None:
    # The totals fill the registers. Unrolled, the loop spills them and runs at half the speed.
    module = back_edge.module
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = loop, module.add_metadata(["llvm.loop.unroll.disable"])
    back_edge.set_metadata("llvm.loop", loop)


def tile_for(isa: InstructionSet, height: int = TILE_ROWS) -> Callable[..., None]:
    """`emit_tile` as a function that kernels call, with integer addresses."""

    def tile(_typer: Context, arguments: types.BaseTuple) -> Definition:
        def emit(_ctx: BaseContext, builder: Builder, _sig: Signature, args: Values) -> None:
            emit_tile(builder, isa, height, *cgutils.unpack_tuple(builder, args[0]))

        return types.void(types.UniTuple(types.int64, len(arguments))), emit

    return intrinsic(tile)
