"""Hartigan's moves for the cosine (Dhillon, Guan and Kogan's first variation).

The fit maximises the total length of the clusters' sums. A row moves if that total grows, which
counts how the move itself shifts both centroids. Lloyd's rule does not, and so on text a document's
own terms hold it wherever it is.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from spherule.engine.arrays import Floats, Integers, Labels, PerCluster, PerRow
from spherule.engine.geometry import COSINE
from spherule.engine.rows.hartigan_rule import growth, growths
from spherule.engine.rows.interface import MemoryRows
from spherule.engine.rows.sparse.rows import work_per_row
from spherule.engine.rows.sparse.table import Csr, Table, add_products, build_table
from spherule.engine.simd.jit import frozen, kernel
from spherule.engine.simd.lanes import (
    LANES,
    aligned_zeros,
    fill,
    first_highest,
    load,
    padded,
    store,
)
from spherule.engine.simd.threads import LEAST_WORK, MOST_WORK, Queue, claim

N_BATCHES = 16  # A pass in this many batches is as good as one row at a time, on tf-idf rows.
MAX_DRIFT = 1e-3  # The share of the cost that float32 rounding may reach in the worst case.


class Mover:
    """Holds the clusters' sums while rows move between them. `labels` is updated in place.

    Moves are checked against `sums`, which has the rows' precision until a float32 sum could drift,
    and then float64. They are proposed from `table`, a float32 copy, which is twice as fast.
    """

    def __init__(self, rows: MemoryRows, labels: Labels, n_clusters: int, tol: float) -> None:
        self.rows, self.labels, self.entries = rows, labels, rows.csr
        self.work, self.tol = work_per_row(rows, n_clusters), tol
        self.unit = float(rows.weights.mean())  # Keeps the float32 sums in range.
        self.weights = frozen(rows.weights / self.unit)
        self.sizes = np.bincount(labels, minlength=n_clusters)
        self._add_up(rows.geometry.dtype)
        self._widen_if_drifting()

    @property
    def cost(self) -> float:
        return self.unit * max(float(len(self.rows) - np.sqrt(self.squares).sum()), 0.0)

    def gram(self) -> Floats:
        """The inner product of every two clusters' sums."""
        table = self._fastest_table()
        products = np.zeros((len(self.sizes), table.runs.shape[1]), table.runs.dtype)
        _multiply_sums(table, products)
        return products[:, : len(products)].astype(np.float64)

    def sweep(self) -> int:
        """Offer every row a move, and return the number that moved.

        Threads propose against frozen sums. One thread then checks each proposal against the
        current sums and commits it, in row order. So the cost only falls, and the result does not
        depend on the number of threads.
        """
        n_rows = len(self.rows)
        n_batches = min(N_BATCHES, 1 + n_rows * self.work // (4 * LEAST_WORK))
        size = math.ceil(min(n_rows / n_batches, MOST_WORK / self.work))
        n_moved = sum(self._sweep_batch(first, size) for first in range(0, n_rows, size))
        self._widen_if_drifting()
        return n_moved

    def _add_up(self, dtype: DTypeLike) -> None:
        n_columns, n_clusters = self.rows.n_columns, len(self.sizes)
        sums = build_table(self.entries, n_columns, self.labels, self.weights, n_clusters, dtype)
        self.sums = self.table = sums
        if sums.runs.dtype != np.float32:
            self.table = sums._replace(runs=aligned_zeros(sums.runs.shape, np.float32))
            self.table.runs[:] = sums.runs
        self.squares = np.zeros(n_clusters)
        _square_sums(sums, np.zeros(n_clusters), self.squares)

    def _widen_if_drifting(self) -> None:
        # Each row that is added in float32 can move the sum by 2 ** -24 of its length.
        drift = 2.0**-24 * self.unit * (self.sizes * np.sqrt(self.squares)).sum()
        if self.sums.runs.dtype == np.float32 and drift > MAX_DRIFT * self.cost:
            self._add_up(np.float64)

    def _fastest_table(self) -> Table:
        """Float32 serves unless the gains that it hides could reach `tol` of the cost."""
        hidden = COSINE.resolution * self.unit * len(self.rows)
        matters = self.rows.geometry.small_angles and hidden >= self.tol * self.cost
        return self.sums if matters else self.table

    def _sweep_batch(self, first: int, size: int) -> int:
        table = self._fastest_table()
        n_clusters = len(self.sizes)
        proposals = np.empty(min(size, len(self.rows) - first), np.int32)
        lengths = np.full(padded(n_clusters), 1e18, table.runs.dtype)
        lengths[:n_clusters] = np.sqrt(self.squares)
        state = self.entries, self.weights, COSINE.for_dtype(table.runs.dtype).resolution

        def prepare(chunk: slice) -> Callable[[Queue], None]:
            start, out = first + chunk.start, proposals[chunk]
            return lambda queue: _propose(
                queue, *state, table, np.empty_like(lengths), start, lengths, n_clusters, out
            )

        self.rows.threads.share(prepare, len(proposals), self.work)
        return _commit(
            *state, self.sums, first, proposals, self.sizes, self.squares, self.table.runs
        )


@kernel
def _propose(
    queue: Queue,
    rows: Csr,
    weights: PerRow,
    min_gain: float,
    table: Table,
    scratch_gains: PerCluster,
    first: int,
    lengths: PerCluster,
    n_clusters: int,
    out_proposals: Labels,
) -> None:
    """For each row from `first` on, propose the best cluster to move to, or else its own."""
    gains, zero = scratch_gains, fill(scratch_gains, 0)
    while True:
        start, end = claim(queue, 32)
        if start == end:
            return
        for row in range(first + start, first + end):
            own, weight = table.owners[row], weights[row]
            for at in range(0, len(gains), LANES):
                store(gains, at, zero)
            add_products(rows, row, table, gains)
            loss = growth(np.float64(lengths[own]) ** 2, gains[own], -weight)
            growths(lengths, weight, gains)
            gains[own] = -np.inf
            for padding in range(n_clusters, len(gains)):
                gains[padding] = -np.inf
            best = min(first_highest(gains), n_clusters - 1)
            out_proposals[row - first] = best if gains[best] > loss + min_gain else own


@kernel
def _commit(
    rows: Csr,
    weights: PerRow,
    min_gain: float,
    out: Table,
    first: int,
    proposals: Labels,
    out_sizes: Integers,
    out_squares: PerCluster,
    out_rounded: Floats,
) -> int:
    """Make each proposed move that still gains. `out_rounded` is the float32 copy of the runs."""
    n_moved = 0
    for row in range(first, first + len(proposals)):
        source, target = np.uint32(out.owners[row]), np.uint32(proposals[row - first])
        if source == target or out_sizes[source] == 1:
            continue
        with_source = with_target = 0.0
        for at in range(rows.starts[row], rows.starts[row + 1]):
            place, value = out.places[rows.columns[at]], np.float64(rows.values[at])
            if place >= 0:
                with_source += value * out.runs[place, source]
                with_target += value * out.runs[place, target]
            else:
                for entry in range(out.list_starts[~place], out.list_starts[~place + 1]):
                    owner = out.owners[out.list_sources[entry]]
                    with_source += value * out.list_values[entry] * (owner == source)
                    with_target += value * out.list_values[entry] * (owner == target)
        weight = weights[row]
        loss = growth(out_squares[source], with_source, -weight)
        if growth(out_squares[target], with_target, weight) <= loss + min_gain:
            continue
        for at in range(rows.starts[row], rows.starts[row + 1]):
            place = out.places[rows.columns[at]]
            if place >= 0:
                out.runs[place, source] -= weight * rows.values[at]
                out.runs[place, target] += weight * rows.values[at]
                out_rounded[place, source] = out.runs[place, source]
                out_rounded[place, target] = out.runs[place, target]
        out_squares[source] = max(out_squares[source] + weight * (weight - 2 * with_source), 0.0)
        out_squares[target] = max(out_squares[target] + weight * (weight + 2 * with_target), 0.0)
        out_sizes[source] -= 1
        out_sizes[target] += 1
        out.owners[row] = target
        n_moved += 1
    return n_moved


@kernel
def _square_sums(table: Table, scratch: PerCluster, out_squares: PerCluster) -> None:
    for run in table.runs:
        for cluster in range(len(out_squares)):
            out_squares[cluster] += np.float64(run[cluster]) ** 2
    for column in range(len(table.list_starts) - 1):
        for entry in range(table.list_starts[column], table.list_starts[column + 1]):
            scratch[table.owners[table.list_sources[entry]]] += table.list_values[entry]
        for entry in range(table.list_starts[column], table.list_starts[column + 1]):
            owner = table.owners[table.list_sources[entry]]
            out_squares[owner] += scratch[owner] ** 2
            scratch[owner] = 0.0


@kernel
def _multiply_sums(table: Table, out_products: Floats) -> None:
    for run in table.runs:
        for cluster in range(len(out_products)):
            if run[cluster]:
                products, factor = out_products[cluster], fill(run, run[cluster])
                for at in range(0, len(run), LANES):
                    store(products, at, load(products, at) + factor * load(run, at))
    for column in range(len(table.list_starts) - 1):
        entries = range(table.list_starts[column], table.list_starts[column + 1])
        for entry in entries:
            products = out_products[table.owners[table.list_sources[entry]]]
            for other in entries:
                value = table.list_values[entry] * table.list_values[other]
                products[table.owners[table.list_sources[other]]] += value
