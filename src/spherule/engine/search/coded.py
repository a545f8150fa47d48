"""Rows in the form that the integer tile reads: 8-bit directions in panels, and their lengths.

Rows take the part that centroids have in a fit, and queries the part of rows. So for a unit query,
`tile + <query, centre>` bounds a row's cosine, and that times the row's length its inner product.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.rows.dense.kernels import Block, read_rows
from spherule.engine.simd import codes
from spherule.engine.simd.codes import Panels, pack_panels
from spherule.engine.simd.jit import frozen, step
from spherule.engine.simd.lanes import aligned_zeros, padded
from spherule.engine.simd.threads import Threads
from spherule.engine.simd.tile import INSTRUCTION_SETS, PANEL_WIDTH

LAYOUT = codes.ISA or INSTRUCTION_SETS["avx2"]
WIDEST_TILE = max(isa.tile_width for isa in INSTRUCTION_SETS.values())
VALUES_PER_BLOCK = 2**17  # Coded while they are in the cache.
UNUSED = frozen(np.empty(0))


class Coded(NamedTuple):
    """One row in each slot. Spare slots at the end let any processor's tile run past the last."""

    panels: Panels
    centre: NDArray[np.float32]
    lengths: NDArray[np.float32]
    numbers: NDArray[np.int32]  # The row in each slot, or -1.

    def for_this_processor(self) -> "Coded":
        """The same codes, when another instruction set wrote them. Only `starts` differs."""
        quarters = self.panels.codes.sum(axis=1, dtype=np.int32)
        n_totals, dtype = (2, np.int16) if LAYOUT.splits_totals else (1, np.int32)
        sums = quarters.reshape(len(self.numbers), n_totals, -1).sum(axis=2)
        starts = (-128 * sums).astype(dtype).view(np.int32).ravel()
        return self._replace(panels=self.panels._replace(starts=frozen(starts)))


def code_rows(rows: NDArray[Any], numbers: NDArray[np.integer], threads: Threads) -> Coded:
    """Put row `numbers[i]` in slot i, and leave the slot empty for -1."""
    n_slots, n_columns = padded(len(numbers), WIDEST_TILE) + WIDEST_TILE, rows.shape[1]
    slots = np.full(n_slots, -1, np.int32)
    slots[: len(numbers)] = numbers
    centre = _directions(rows, numbers[:: 1 + len(numbers) // 256])[0].mean(axis=0)
    shape = n_slots // PANEL_WIDTH, padded(n_columns, 4) // 4, PANEL_WIDTH, 4
    packed, starts = aligned_zeros(shape, np.int8), np.empty(n_slots, np.int32)
    units, biases, lengths = (np.empty(n_slots, np.float32) for _ in range(3))

    def code(block: slice) -> tuple[float, float]:
        directions, measured = _directions(rows, slots[block])
        shifts = np.vecdot(directions, centre) - centre @ centre
        part = pack_panels(directions, shifts, centre, n_columns, LAYOUT)
        packed[block.start // PANEL_WIDTH : block.stop // PANEL_WIDTH] = part.codes
        starts[block], units[block], biases[block] = part.starts, part.units, part.biases
        lengths[block] = measured.clip(max=np.finfo(np.float32).max)
        return part.length, part.error

    size = padded(1 + VALUES_PER_BLOCK // n_columns, WIDEST_TILE)
    extremes = threads.map(code, [slice(at, at + size) for at in range(0, n_slots, size)])
    biases[slots < 0], lengths[slots < 0] = -np.inf, 1
    arrays = (frozen(array) for array in (packed, starts, units, biases))
    panels = Panels(*arrays, *np.max(extremes, axis=0).tolist())  # type: ignore[arg-type]
    return Coded(panels, frozen(centre), frozen(lengths), frozen(slots))


def _directions(rows: NDArray[Any], numbers: NDArray[np.integer]) -> tuple[Any, Any]:
    """Unit rows, padded to whole lanes, and the lengths that they had."""
    directions = np.empty((len(numbers), padded(rows.shape[1])), np.float32)
    lengths, chosen = np.empty(len(numbers)), frozen(numbers.astype(np.int64))
    read_rows(Block(frozen(rows), chosen, True, UNUSED, UNUSED), directions, lengths)
    return directions, lengths


@step
def stretch_of(panels: Panels, first: int, end: int) -> Panels:
    return Panels(
        panels.codes[first // PANEL_WIDTH :],
        panels.starts[first:end],
        panels.units[first:end],
        panels.biases[first:end],
        panels.length,
        panels.error,
    )


@step
def multiply_plainly(queries: Any, terms: Any, n_queries: int, panels: Panels, out: Any) -> None:
    """What the tile gives, for processors that have none."""
    for slot in range(len(panels.units)):
        panel = panels.codes[slot // PANEL_WIDTH]
        for query in range(n_queries):
            product = 0
            for group in range(len(panel)):
                for column in range(4):
                    value = np.int32(queries[query, 4 * group + column]) - 128
                    product += value * panel[group, slot % PANEL_WIDTH, column]
            scaled = product * terms[query, 0] + terms[query, 1]
            out[query, slot] = scaled * panels.units[slot] + panels.biases[slot]


multiply = codes.multiply or multiply_plainly
