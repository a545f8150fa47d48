"""Maps a caller's rows into the columns that a model's centroids live in, and centroids back."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from spherule.engine.arrays import Dense, Integers, Matrix, PerRow, Vector
from spherule.engine.geometry import COSINE, FLOOR, GEOMETRIES, Geometry
from spherule.engine.matrices import is_sparse, scale_rows
from spherule.engine.rows.inputs import check_matrix, require_domain, require_finite, rows_of
from spherule.engine.rows.interface import Rows
from spherule.engine.rows.sharded.rows import ShardedRows
from spherule.engine.rows.sharded.shards import Shards, parts_of, sample_of
from spherule.engine.simd.threads import Threads
from spherule.errors import InvalidRowsError

FAR = 1000  # Standard deviations from zero. Nearer than this, float64 costs keep ten digits.
MIN_PEAK = 100 * FLOOR  # Under a logarithm, the largest value must reach this.


@dataclass(frozen=True, eq=False)
class Space:
    metric: str
    n_columns: int
    scale: float = 0.0  # Under `inner_product`: the length of the longest fitted row.
    columns: Integers | None = None  # For very wide sparse rows: the only columns in use, sorted.
    origin: Vector | None = None  # For dense rows far from zero, whose squares would cancel.
    dtype: str = "float32"  # Of the fitted rows. Later rows are scored at the same precision.

    @classmethod
    def around(
        cls, matrix: Matrix | Shards, metric: str, threads: Threads, *others: Matrix
    ) -> Self:
        """The space for fitting checked rows. It also holds the sparse centroids `others`."""
        scale, columns, n_columns = 0.0, None, matrix.shape[1]
        geometry, example = GEOMETRIES[metric], sample_of(matrix)
        dtype = example.dtype.name
        gather = partial(parts_of(matrix).gather, heartbeat=threads.heartbeat)
        if geometry.pads_rows:
            scale = max(gather(partial(_longest, Threads(threads.limit)))) or 1.0
        if geometry.needs_values_above_floor and 0 < max(gather(_largest)) < MIN_PEAK:
            raise InvalidRowsError(
                f"Every value is below {MIN_PEAK:g}, and metric={metric!r} cannot tell those "
                f"below {FLOOR:g} from zero. Scale the rows up."
            )
        if is_sparse(example) and n_columns > max(matrix.size, 2**16):
            columns = np.unique(np.concatenate([*gather(_in_use), *map(_in_use, others)]))
        if geometry.shift_invariant and not is_sparse(example):
            sample = np.concatenate(gather(_sample_rows))
            if (sample[:1] ** 2).sum() > FAR**2 * sample.var(axis=0).sum():
                return cls(metric, n_columns, origin=sample[0], dtype=dtype)
        return cls(metric, n_columns, scale, columns, dtype=dtype)

    @property
    def geometry(self) -> Geometry:
        return GEOMETRIES[self.metric].for_dtype(self.dtype)

    def rows(
        self,
        matrix: Matrix | Shards,
        threads: Threads,
        weights: PerRow | None = None,
        *,
        queries: bool = False,
    ) -> Rows:
        """Checked input (see `check_rows`) as rows in this space."""
        if matrix.shape[1] != self.n_columns:
            raise InvalidRowsError(
                f"The rows have {matrix.shape[1]} columns, but the centroids have {self.n_columns}."
            )
        if isinstance(matrix, Shards):
            return ShardedRows.of(matrix, partial(self.rows, queries=queries), threads, weights)
        require_domain(matrix, self.metric)
        if self.geometry.rows_sum_to_one:
            matrix = matrix.astype(np.float64, copy=False)
            sums = matrix.sum(axis=1)
            matrix = scale_rows(matrix, 1 / np.where(sums > 0, sums, 1))
        if self.origin is not None:
            matrix = matrix - self.origin
        if self.columns is not None:
            matrix = self._narrow(matrix)
        if self.geometry.pads_rows:
            matrix = self._pad(check_matrix(matrix), threads, queries=queries)
        return rows_of(matrix, self.geometry, threads, weights)

    def widened(
        self, matrix: Matrix | Shards, centroids: Matrix, threads: Threads
    ) -> tuple[Self, Matrix]:
        """This space extended to the matrix's columns and precision, and the centroids in it."""
        space = replace(self, dtype=np.promote_types(self.dtype, sample_of(matrix).dtype).name)
        if self.columns is None or not is_sparse(centroids):
            return space, centroids
        in_use = parts_of(matrix).gather(_in_use, heartbeat=threads.heartbeat)
        columns = np.unique(np.concatenate([self.columns, *in_use]))
        n_added = len(columns) - len(self.columns)
        others = np.arange(len(self.columns), centroids.shape[1]) + n_added
        places = np.concatenate([np.searchsorted(columns, self.columns), others])
        parts = centroids.data, places[centroids.indices], centroids.indptr
        shape = centroids.shape[0], centroids.shape[1] + n_added
        return replace(space, columns=columns), sparse.csr_array(parts, shape=shape)

    def outward(self, centroids: Matrix) -> Matrix:
        """Centroids in the caller's columns."""
        if self.origin is not None:
            return centroids + self.origin
        if self.geometry.pads_rows:
            centroids = centroids[:, :-1]
        if self.columns is not None and is_sparse(centroids):
            parts = centroids.data, self.columns[centroids.indices], centroids.indptr
            centroids = sparse.csr_array(parts, shape=(centroids.shape[0], self.n_columns))
        return centroids.sorted_indices() if is_sparse(centroids) else centroids

    def _narrow(self, matrix: sparse.csr_array) -> sparse.csr_array:
        # Values in other columns still count towards a row's length. They share one spare column,
        # where every centroid is zero.
        assert self.columns is not None
        spare = len(self.columns)
        places = np.searchsorted(self.columns, matrix.indices)
        places[np.append(self.columns, -1)[places] != matrix.indices] = spare
        parts = matrix.data, places.astype(matrix.indptr.dtype), matrix.indptr
        narrow = sparse.csr_array(parts, shape=(matrix.shape[0], spare + 1))
        narrow.has_canonical_format = True  # Or SciPy would add up the spare column's values.
        return narrow

    def _pad(self, matrix: Matrix, threads: Threads, *, queries: bool) -> Matrix:
        """Add the column that makes all documents equally long (Bachrach and others, 2014).

        A query gets 0 there, so its cosines rank documents as its inner products do. So does a
        document that is longer than any fitted one, which then lies among the longest.
        """
        shares = np.minimum(_lengths(matrix, threads) / self.scale, 1)
        column = (0 if queries else self.scale) * np.sqrt(1 - shares[:, None] ** 2)
        column = column.astype(matrix.dtype)
        if is_sparse(matrix):
            return sparse.hstack([matrix, sparse.csr_array(column)], format="csr")
        return np.hstack([matrix, column])


def _sample_rows(matrix: Dense) -> Dense:
    """An even sample. Rows that are not finite are refused later, by number."""
    return np.nan_to_num(matrix[:: 1 + len(matrix) // 256].astype(float), posinf=0, neginf=0)


def _largest(matrix: Matrix) -> float:
    return float((matrix.data if is_sparse(matrix) else matrix).max(initial=0))


def _in_use(matrix: sparse.csr_array) -> Integers:
    return np.unique(matrix.indices)


def _longest(threads: Threads, matrix: Matrix) -> float:
    return float(_lengths(matrix, threads).max(initial=0))


def _lengths(matrix: Matrix, threads: Threads) -> PerRow:
    lengths = rows_of(matrix, COSINE.for_dtype(matrix.dtype), threads).lengths()
    require_finite(lengths)
    return lengths
