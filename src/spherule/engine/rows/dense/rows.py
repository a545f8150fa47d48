"""Dense rows in memory or in a mapped file. They are read where they lie, and never copied."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import numpy as np

from spherule.engine.arrays import Dense, Floats, Labels, PerCluster, PerRow, RowNumbers
from spherule.engine.geometry import Totals
from spherule.engine.rows.dense import kernels
from spherule.engine.rows.dense.kernels import Block, Strip, Targets
from spherule.engine.rows.dense.packing import Packed, pack_dense
from spherule.engine.rows.interface import UNASSIGNED, MemoryRows, Nearest, Rule, Selection, select
from spherule.engine.rows.sparse.table import Csr
from spherule.engine.simd.jit import frozen
from spherule.engine.simd.lanes import aligned_zeros, padded
from spherule.engine.simd.threads import Queue, Threads, one_blas_thread
from spherule.engine.simd.tile import TILE_ROWS

STRIP_BYTES = 2**18  # Half of a small level 2 cache.
READ_WORK = 64  # Reading a value from memory takes as long as this many multiply-adds in the tile.
APPROXIMATE_DEVIATIONS = 2  # Standard deviations of rounding noise in an approximate bound.


@dataclass(frozen=True, eq=False)
class DenseRows(MemoryRows):
    matrix: Dense
    numbers: RowNumbers | range  # Which rows of `matrix` these are.

    kind = "dense"

    @property
    def n_columns(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def n_values(self) -> int:
        return len(self) * self.n_columns

    def take(self, numbers: Selection) -> Self:
        if isinstance(numbers, slice):
            chosen = self.numbers[numbers]
        elif isinstance(self.numbers, range):
            chosen = self.numbers.start + self.numbers.step * numbers
        else:
            chosen = self.numbers[numbers]
        weights, bases = select(self.weights, numbers), select(self.bases, numbers)
        return replace(self, numbers=chosen, weights=weights, bases=bases)

    def from_centroids(self, vectors: Dense) -> "DenseRows":
        """Centroids as rows of weight 1, with this geometry and precision."""
        ones, matrix = np.ones(len(vectors)), frozen(vectors.astype(self.matrix.dtype))
        bases = self.geometry.bases(vectors) * ones
        return DenseRows(self.geometry, self.threads, ones, bases, matrix, range(len(ones)))

    def lengths(self) -> PerRow:
        lengths = np.empty(len(self))
        self.threads.map(
            lambda block: kernels.measure_rows(self._block(block), lengths[block]),
            self.threads.blocks(len(self), READ_WORK * self.n_columns),
        )
        return lengths

    def vectors(self) -> Dense:
        return self._read().astype(np.float64)

    def pack(self, centroids: Dense) -> Packed:
        return pack_dense(centroids, self.geometry)

    def costs_at(self, vectors: Dense) -> Floats:
        normals, biases = self.geometry.planes(vectors)
        padded_normals = np.zeros((len(vectors), padded(self.n_columns)), self.geometry.dtype)
        padded_normals[:, : self.n_columns] = normals
        products = np.empty((len(vectors), len(self)))

        def multiply(part: slice) -> None:
            scratch = np.empty_like(padded_normals[0])
            kernels.multiply_rows(self._block(part), padded_normals, scratch, part.start, products)

        work = (READ_WORK + 16 * len(vectors)) * (self.n_columns + 32)
        self.threads.map(multiply, self.threads.blocks(len(self), work))
        products += np.reshape(biases, (-1, 1))
        return np.subtract(self.bases, products, out=products)

    @property
    def csr(self) -> Csr:
        starts = np.arange(0, self.n_values + 1, self.n_columns, dtype=np.uint64)
        columns = np.tile(np.arange(self.n_columns, dtype=np.uint32), len(self))
        return Csr(frozen(starts), frozen(columns), frozen(self._read().ravel()))

    def scan(self, packed: Packed, rule: Rule) -> Nearest:
        targets, panels, _ = packed
        n_clusters = len(targets.biases)
        masses = rule.masses
        if masses is None:
            masses = np.zeros(n_clusters) if rule.must_leave else packed.infinite_masses
        # Rounding errors add up like a random walk, to 1 / sqrt(2 * n_columns) of their bound.
        likely_error = APPROXIMATE_DEVIATIONS / math.sqrt(2 * self.n_columns)
        error_scale = min(likely_error, 1.0) if rule.approximate else 1.0
        nearest = rule.blank_result(len(self))

        def prepare(chunk: slice) -> Callable[[Queue], None]:
            assert panels
            block = self._block(chunk)
            rest = targets, panels, error_scale, masses, nearest.view(chunk)
            strip = partial(_strip, len(block.numbers), len(panels.units), targets)
            return lambda queue: kernels.scan_by_tiles(queue, block, strip(), *rest)

        def scan_by_floats(part: slice) -> None:
            _scan_by_floats(self._block(part), targets, masses, nearest.view(part))

        work = (n_clusters + 2 * READ_WORK) * (self.n_columns + 32)
        if panels:
            self.threads.share(prepare, len(self), work)
        else:
            with one_blas_thread():
                self.threads.map(scan_by_floats, self.threads.blocks(len(self), 4 * work))
        return nearest

    def tally(self, labels: Labels, n_clusters: int) -> Totals:
        sums = aligned_zeros((n_clusters, self.n_columns), float)
        totals = Totals(sums, np.zeros((n_clusters, 3)))
        return self.retally(totals, labels, slice(None), np.full_like(labels, UNASSIGNED))

    def retally(self, totals: Totals, labels: Labels, part: slice, before: Labels) -> Totals:
        rows, after, out = self.take(part), labels[part], (totals.sums, totals.tallies)
        work = 2 * READ_WORK * (self.n_columns + 32)
        # A thread owns a range of clusters and meets their rows in order, so no sum depends on how
        # many threads there are.
        n_owners = self.threads.useful(int(np.count_nonzero(after != before)) * work)
        loads = np.cumsum(totals.sizes + 1)
        edges = np.searchsorted(loads, loads[-1] * np.arange(n_owners + 1) / n_owners, "right")

        def move(chunk: slice, block: Block, owner: int) -> None:
            row = np.empty(padded(self.n_columns), self.geometry.dtype)
            scratch = row, np.empty(1024, np.int64)
            low, high = edges[owner : owner + 2]
            kernels.move_rows(block, before[chunk], after[chunk], low, high, *scratch, out)

        for chunk in Threads(1).blocks(len(rows), work / n_owners):
            self.threads.map(partial(move, chunk, rows._block(chunk)), range(n_owners))
        return Totals(*out)

    def _read(self) -> Dense:
        rows = np.empty((len(self), padded(self.n_columns)), self.geometry.dtype)
        kernels.read_rows(self._block(slice(None)), rows, np.empty(len(self)))
        return rows[:, : self.n_columns]

    def _block(self, part: slice) -> Block:
        numbers = self.numbers[part]
        if isinstance(numbers, range):
            numbers = np.arange(numbers.start, numbers.stop, numbers.step)
        numbers = frozen(np.ascontiguousarray(numbers))
        return Block(self.matrix, numbers, self.geometry.unit_rows, *self.weights_and_bases(part))


def _strip(n_rows: int, width: int, targets: Targets, n_bytes: int = STRIP_BYTES) -> Strip:
    n_columns, dtype = targets.normals.shape[1], targets.normals.dtype
    fitting = max(n_bytes // (4 * width + 5 * n_columns), 4 * TILE_ROWS)
    height = padded(max(min(n_rows, fitting, n_bytes // 2**12), 1), TILE_ROWS)
    return _thread_strip(threading.get_ident(), height, width, n_columns, dtype)


@lru_cache(64)
def _thread_strip(
    _thread: int, height: int, width: int, n_columns: int, dtype: np.dtype[np.floating]
) -> Strip:
    return Strip(
        rows=aligned_zeros((height, n_columns), dtype),
        lengths=np.empty(height),
        bounds=aligned_zeros((height, width), np.float32),
        codes=np.empty((height, n_columns), np.uint8),
        terms=np.zeros((height, 2), np.float32),
    )


def _scan_by_floats(block: Block, targets: Targets, masses: PerCluster, out: Nearest) -> None:
    """The path for processors without a tile: NumPy's float products bound the scores."""
    n_rows, n_clusters = len(block.numbers), len(masses)
    strip = _strip(n_rows, padded(n_clusters), targets, 16 * STRIP_BYTES)
    strip.bounds[:] = -np.inf
    for first in range(0, n_rows, len(strip.rows)):
        numbers = block.numbers[first : first + len(strip.rows)]
        kernels.read_rows(block._replace(numbers=numbers), strip.rows, strip.lengths)
        with np.errstate(all="ignore"):  # `choose` reports rows that are not finite.
            scores = strip.rows[: len(numbers)] @ targets.normals.T
            np.add(scores, targets.biases, out=strip.bounds[: len(numbers), :n_clusters])
        kernels.choose(block, first, len(numbers), strip, targets, masses, out)
