"""What a dense index holds: the rows' 8-bit codes, cell by cell, and a router over the cells.

The tile multiplies rows by centroids. In a search, the indexed rows stand in for its centroids and
the queries for its rows. So for a unit query, `tile + <query, centre>` bounds a row's cosine, and
that bound times the row's length bounds its inner product.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.arrays import Dense, Integers, PerRow, RowNumbers
from spherule.engine.rows.dense.kernels import Block, read_rows
from spherule.engine.simd.codes import LAYOUT, Panels, pack_panels
from spherule.engine.simd.jit import frozen
from spherule.engine.simd.lanes import aligned_zeros, padded
from spherule.engine.simd.threads import Threads
from spherule.engine.simd.tile import PANEL_WIDTH, WIDEST_TILE

VALUES_PER_BLOCK = 2**17  # A block is coded while it is still in the cache.
FLAT_CELL_ROWS = 512  # In a scan of every row, all the queries visit this many rows together.
UNUSED = frozen(np.empty(0))


class CodedRows(NamedTuple):
    """One row in each slot. Spare slots at the end let any processor's tile run past the last."""

    panels: Panels
    centre: NDArray[np.float32]
    lengths: NDArray[np.float32]
    numbers: NDArray[np.int32]  # The row in each slot, or -1.

    def for_this_processor(self) -> Self:
        """Adapt rows that were coded on a processor with another instruction set."""
        return self._replace(panels=self.panels.for_instruction_set(LAYOUT))


def code_rows(rows: Dense, numbers: Integers, threads: Threads) -> CodedRows:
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
    return CodedRows(panels, frozen(centre), frozen(lengths), frozen(slots))


def _directions(rows: Dense, numbers: Integers) -> tuple[Dense, PerRow]:
    """The rows `numbers` at unit length and padded to whole lanes, and their original lengths."""
    directions = np.empty((len(numbers), padded(rows.shape[1])), np.float32)
    lengths, chosen = np.empty(len(numbers)), frozen(numbers.astype(np.int64))
    read_rows(Block(frozen(rows), chosen, True, UNUSED, UNUSED), directions, lengths)
    return directions, lengths


class CodedCells(NamedTuple):
    """Coded rows, in which each cell takes whole panels of consecutive slots."""

    coded: CodedRows
    edges: NDArray[np.int64]  # Cell c takes the slots from edges[c] to edges[c + 1].

    @classmethod
    def of(cls, rows: Dense, labels: Integers, threads: Threads) -> Self:
        sizes = np.bincount(labels)
        edges = np.cumsum([0, *(-(-sizes // PANEL_WIDTH) * PANEL_WIDTH)])
        gaps = edges[:-1] - (np.cumsum(sizes) - sizes)
        numbers = np.full(edges[-1], -1)
        numbers[np.arange(len(labels)) + np.repeat(gaps, sizes)] = labels.argsort(kind="stable")
        return cls(code_rows(rows, numbers, threads), frozen(edges))

    @classmethod
    def flat(cls, rows: Dense, numbers: RowNumbers, threads: Threads) -> Self:
        """The rows `numbers` in their own order, for searches that scan them all."""
        edges = np.arange(0, len(numbers) + FLAT_CELL_ROWS, FLAT_CELL_ROWS)
        edges[-1] = padded(len(numbers), PANEL_WIDTH)
        return cls(code_rows(rows, numbers, threads), frozen(edges))


class Router(NamedTuple):
    """Picks the cells to probe. A cell's rows score about as its mean, give or take its spread."""

    means: CodedRows
    spreads: NDArray[np.float32]  # The root mean square distance of a cell's rows from their mean.


def router_for(
    rows: Dense, labels: Integers, lengths: PerRow, cosine: bool, threads: Threads
) -> Router:
    """Measure each cell's mean and spread, over unit rows if the score is the cosine."""
    sizes, factors = np.bincount(labels), np.ones(len(rows))
    if cosine:
        factors /= lengths.clip(min=np.finfo(rows.dtype).tiny)
    shares = (factors / sizes[labels]).astype(rows.dtype)
    means = sparse.csc_array((shares, labels, np.arange(len(rows) + 1))) @ rows
    squares = np.bincount(labels, (factors * lengths) ** 2) / sizes
    variances = squares - np.square(means, dtype=np.float64).sum(axis=1)
    coded = code_rows(means, np.arange(len(means)), threads)
    spreads = np.ones(len(coded.numbers), np.float32)
    spreads[: len(means)] = np.sqrt(np.maximum(variances, 1e-6 * squares)).clip(1e-37, 1e37)
    return Router(coded, frozen(spreads))
