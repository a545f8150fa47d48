"""Sparse rows in CSR form, with sparse centroids."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from spherule.engine.arrays import Floats, Integers, Labels, Matrix, PerCluster, PerRow, Vector
from spherule.engine.geometry import Geometry, Totals
from spherule.engine.matrices import densify, with_values
from spherule.engine.rows.interface import UNASSIGNED, MemoryRows, Nearest, Rule, Selection, select
from spherule.engine.rows.sparse.table import Csr, Table, add_products, build_table
from spherule.engine.simd.jit import kernel
from spherule.engine.simd.lanes import first_highest, highest, padded
from spherule.engine.simd.threads import Threads

LOOKUP_WORK = 512  # Looking a column up takes as long as this many dense multiply-adds.
CsrParts = tuple[Integers, Integers, Floats]  # Values in each row, their columns, the values.


def work_per_row(rows: MemoryRows, n_clusters: int) -> float:
    return (4 + rows.n_values / max(len(rows), 1)) * (LOOKUP_WORK + 8 * n_clusters)


class Packed(NamedTuple):
    table: Table
    biases: PerCluster  # Padded to whole lanes with -inf, which never wins.


@dataclass(frozen=True, eq=False)
class SparseRows(MemoryRows):
    matrix: sparse.csr_array  # At unit length, if the geometry wants that.
    given_lengths: PerRow

    kind = "sparse"

    @cached_property
    def csr(self) -> Csr:
        return Csr.of(self.matrix, self.geometry.dtype)

    @property
    def n_columns(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def n_values(self) -> int:
        return int(self.matrix.nnz)

    def take(self, numbers: Selection) -> Self:
        return replace(
            self,
            matrix=self.matrix[numbers],
            given_lengths=self.given_lengths[numbers],
            weights=select(self.weights, numbers),
            bases=select(self.bases, numbers),
        )

    def costs_at(self, vectors: sparse.csr_array) -> Floats:
        normals, biases = self.geometry.planes(vectors)
        dtype = self.geometry.dtype
        columns: sparse.csc_array = normals.astype(dtype).T
        few = vectors.shape[0] * self.n_columns <= max(self.n_values, 2**18)
        products = densify(self.matrix @ (columns.toarray() if few else columns))
        return self.bases - (products + biases).T

    def lengths(self) -> PerRow:
        return self.given_lengths

    def vectors(self) -> Matrix:
        return self.matrix.astype(np.float64)

    def pack(self, centroids: Matrix) -> Packed:
        planes, n_clusters = self.geometry.planes(centroids), centroids.shape[0]
        normals, owners = Csr.of(planes.normals, self.geometry.dtype), np.arange(n_clusters)
        ones = np.ones(n_clusters)
        table = build_table(normals, self.n_columns, owners.astype(np.int32), ones, n_clusters)
        biases = np.full(padded(n_clusters), -np.inf, self.geometry.dtype)
        biases[:n_clusters] = planes.biases
        return Packed(table, biases)

    def scan(self, packed: Packed, rule: Rule) -> Nearest:
        """Always exact, and ignores `rule.masses`: `moves.py` has Hartigan's rule for CSR."""
        nearest, csr = rule.blank_result(len(self)), self.csr

        def scan_block(block: slice) -> None:
            lengths, bases = self.given_lengths[block], self.weights_and_bases(block)[1]
            scratch, out = np.empty_like(packed.biases), nearest.view(block)
            _scan(csr, block.start, lengths, bases, self.geometry.unit_rows, *packed, scratch, out)

        work = work_per_row(self, len(packed.biases))
        self.threads.map(scan_block, self.threads.blocks(len(self), work))
        return nearest

    def tally(self, labels: Labels, n_clusters: int) -> Totals:
        csr, (weights, bases) = self.csr, self.weights_and_bases(slice(None))
        terms = (None, weights, weights * bases)
        tallies = np.stack([np.bincount(labels, t, n_clusters) for t in terms], 1, dtype=float)
        members = np.argsort(labels.astype(np.min_scalar_type(n_clusters)), kind="stable")
        ends = np.concatenate([[0], np.cumsum(tallies[:, 0], dtype=np.int64)])
        n_values = np.bincount(labels, np.diff(self.matrix.indptr), n_clusters)
        n_values = np.minimum(n_values, self.n_columns).astype(np.int64)

        def sum_clusters(block: slice) -> CsrParts:
            room, scratch = n_values[block].sum() + 1, np.zeros(self.n_columns)
            counts = np.empty(block.stop - block.start, np.int64)
            columns, values = np.empty(room, np.int32), np.empty(room)
            own_ends = ends[block.start : block.stop + 1]
            n_used = _sum(csr, weights, members, own_ends, scratch, (counts, columns, values))
            return counts, columns[:n_used], values[:n_used]

        blocks = self.threads.blocks(n_clusters, LOOKUP_WORK / 2 * self.n_values / n_clusters)
        parts = self.threads.map(sum_clusters, blocks)
        counts, columns, values = (np.concatenate(part) for part in zip(*parts, strict=True))
        starts = np.concatenate([[0], np.cumsum(counts)]).astype(self.matrix.indptr.dtype)
        sums = sparse.csr_array((values, columns, starts), (n_clusters, self.n_columns))
        return Totals(sums, tallies)


def read_matrix(
    matrix: sparse.csr_array, geometry: Geometry, threads: Threads
) -> tuple[sparse.csr_array, PerRow]:
    """The `matrix` and the `given_lengths` of `SparseRows`."""
    given = Csr.of(matrix, matrix.dtype)
    values, lengths = np.empty(matrix.nnz, geometry.dtype), np.empty(matrix.shape[0])
    threads.map(
        lambda block: _read(given, block.start, geometry.unit_rows, values, lengths[block]),
        threads.blocks(len(lengths), LOOKUP_WORK / 4 * matrix.nnz / max(len(lengths), 1)),
    )
    return with_values(matrix, values), lengths


@kernel
def _read(rows: Csr, first: int, unit_rows: bool, out_values: Floats, out_lengths: PerRow) -> None:
    for row in range(first, first + len(out_lengths)):
        squares = 0.0
        for at in range(rows.starts[row], rows.starts[row + 1]):
            squares += np.float64(rows.values[at]) ** 2
        out_lengths[row - first] = np.sqrt(squares)
        factor = 1 / np.sqrt(squares) if unit_rows and squares > 0 else 1.0
        for at in range(rows.starts[row], rows.starts[row + 1]):
            out_values[at] = rows.values[at] * factor


@kernel
def _scan(
    rows: Csr,
    first: int,
    lengths: PerRow,
    bases: PerRow,
    unit_rows: bool,
    table: Table,
    biases: PerCluster,
    scratch_scores: PerCluster,
    out: Nearest,
) -> None:
    labels, costs, runners_up = out
    for row in range(len(labels)):
        if not lengths[row] < 1e150 or (unit_rows and lengths[row] == 0):
            labels[row], costs[row] = UNASSIGNED, bases[row] if lengths[row] == 0 else np.nan
            continue
        for cluster in range(len(scratch_scores)):
            scratch_scores[cluster] = biases[cluster]
        add_products(rows, first + row, table, scratch_scores)
        best = min(first_highest(scratch_scores), len(table.owners) - 1)
        labels[row], costs[row] = best, bases[row] - scratch_scores[best]
        if len(runners_up):
            scratch_scores[best] = -np.inf
            runners_up[row] = bases[row] - highest(scratch_scores)


@kernel
def _sum(
    rows: Csr, weights: PerRow, members: Integers, ends: Integers, scratch: Vector, out: CsrParts
) -> int:
    """Sum each cluster's members into CSR parts. `scratch` is all zeros, before and after."""
    counts, columns, values = out
    n_used = 0
    for cluster in range(len(counts)):
        first = n_used
        for row in members[ends[cluster] : ends[cluster + 1]]:
            for at in range(rows.starts[row], rows.starts[row + 1]):
                column = rows.columns[at]
                columns[n_used] = column
                n_used += scratch[column] == 0
                # A sum that cancels must not look untouched, or its column is listed twice.
                scratch[column] = (scratch[column] + weights[row] * rows.values[at]) or 1e-300
        for at in range(first, n_used):
            values[at], scratch[columns[at]] = scratch[columns[at]], 0.0
        counts[cluster] = n_used - first
    return n_used
