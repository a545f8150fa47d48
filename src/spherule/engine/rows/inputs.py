"""Validates a caller's input and turns it into rows. The input is never written to."""

import copy
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spherule.engine.arrays import Matrix, PerRow, RowNumbers
from spherule.engine.geometry import GEOMETRIES, Geometry
from spherule.engine.matrices import densify, is_sparse, map_values, ones, stack
from spherule.engine.rows.dense.rows import DenseRows
from spherule.engine.rows.interface import MemoryRows, Rows
from spherule.engine.rows.sparse.rows import SparseRows, read_matrix
from spherule.engine.simd.jit import frozen
from spherule.engine.simd.threads import Threads
from spherule.errors import InvalidRowsError, TooFewRowsError

MatrixLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix

MAX_LENGTH = 1e150  # The square of a longer row leaves float64's range.
MAX_COLUMNS = 2**31 - 2
SORT_WORK = 4096  # Sorting one value takes as long as this many multiply-adds.
ONE_THREAD = Threads(1)


def check_matrix(given: MatrixLike, threads: Threads = ONE_THREAD) -> Matrix:
    """The input as floats, in C order or as canonical CSR. It is copied only if it must be."""
    try:
        matrix: Matrix = given if is_sparse(given) else np.asarray(given)
    except ValueError as error:
        raise InvalidRowsError("The rows differ in length. Give each the same columns.") from error
    if matrix.ndim == 0:
        kind = type(given).__name__
        raise InvalidRowsError(f"This needs an array or a sparse matrix, not {kind}.")
    if matrix.ndim != 2 or not 0 < matrix.shape[1] <= MAX_COLUMNS:
        raise InvalidRowsError(
            f"Rows must form a 2-d array with 1 to {MAX_COLUMNS:,} columns, not one of shape "
            f"{matrix.shape}."
        )
    if matrix.dtype.kind not in "biuf":
        raise InvalidRowsError(f"Rows must hold real numbers, not {matrix.dtype}.")
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    if isinstance(matrix, np.ndarray):
        usable = matrix.dtype == dtype and matrix.flags.c_contiguous and matrix.flags.aligned
        return frozen(matrix if usable else np.array(matrix, dtype, order="C"))
    usable = isinstance(matrix, sparse.csr_array) and matrix.dtype == dtype
    matrix = copy.copy(matrix) if usable else sparse.csr_array(matrix, dtype=dtype)
    try:
        matrix.check_format(full_check=True)  # Kernels trust the indices.
    except ValueError as error:
        raise InvalidRowsError(f"The sparse rows are malformed: {error}.") from error
    if matrix.has_canonical_format:
        return matrix

    def put_in_order(block: slice) -> Matrix:
        copied = matrix[block]  # SciPy's slices are copies.
        copied.sum_duplicates()
        return copied

    blocks = threads.blocks(matrix.shape[0], SORT_WORK * matrix.nnz / matrix.shape[0])
    return stack(threads.map(put_in_order, blocks))


def check_weights(given: ArrayLike | None, n_rows: int) -> PerRow:
    if given is None:
        return ones(n_rows)
    weights = np.asarray(given, np.float64)
    if weights.shape != (n_rows,):
        raise InvalidRowsError(f"{n_rows} rows need {n_rows} weights, not shape {weights.shape}.")
    if (bad := np.flatnonzero(~((weights >= 0) & (weights < 1e100)))).size:
        raise InvalidRowsError(
            f"Row {bad[0]} has the weight {weights[bad[0]]}. Weights must be finite and 0 or more."
        )
    if not weights.any():
        raise InvalidRowsError("Every weight is zero. Give at least one row a weight above zero.")
    return weights


def rows_of(
    matrix: Matrix, geometry: Geometry, threads: Threads, weights: PerRow | None = None
) -> MemoryRows:
    """Rows over a matrix from `check_matrix`."""
    n_rows = matrix.shape[0]
    weights = ones(n_rows) if weights is None else weights
    if geometry.unit_rows:
        bases = ones(n_rows)
    else:
        blocks = threads.blocks(n_rows, 1024 * matrix.size / max(n_rows, 1))
        with np.errstate(all="ignore"):  # Rows that are not finite are refused by their lengths.
            parts = threads.map(lambda part: geometry.bases(matrix[part].astype(float)), blocks)
        bases = np.concatenate(parts)
    if is_sparse(matrix):
        matrix, lengths = read_matrix(matrix, geometry, threads)
        return SparseRows(geometry, threads, weights, bases, matrix, lengths)
    return DenseRows(geometry, threads, weights, bases, frozen(matrix), range(n_rows))


def counted_rows(rows: Rows) -> tuple[Rows, RowNumbers]:
    """The rows that a fit counts, and the numbers of the rows that lack a weight or direction."""
    firsts = [span.start for span in rows.spans]
    by_shard = rows.parts.gather(_uncounted, firsts, heartbeat=rows.threads.heartbeat)
    left_out = np.concatenate(by_shard)
    if not left_out.size:
        return rows, left_out
    if len(left_out) == len(rows):
        raise TooFewRowsError(
            "Every row with a weight is all zeros, so none has a direction to cluster by."
        )
    return rows.without(left_out), left_out


def _uncounted(rows: Rows, first: int) -> RowNumbers:
    lengths = rows.lengths()
    require_finite(lengths, first)
    unfit = (rows.weights == 0) | ((lengths == 0) & rows.geometry.unit_rows)
    return first + np.flatnonzero(unfit)


def require_finite(measures: PerRow, first: int = 0) -> None:
    """Refuse the first row whose length or cost shows that it is not finite."""
    if len(measures) and not measures.max() < MAX_LENGTH**2:
        row = first + np.argmin(measures < MAX_LENGTH**2)
        raise InvalidRowsError(
            f"Row {row} holds NaN, infinity or a value too large to square. Mend or remove it."
        )


def require_domain(matrix: Matrix, metric: str) -> None:
    if not (domain := GEOMETRIES[metric].domain):
        return
    n_inside = map_values(matrix, domain.contains).sum(axis=1)
    n_needed = matrix.shape[1]
    if is_sparse(matrix) and domain.contains(np.zeros(1))[0]:
        n_needed = np.diff(matrix.indptr)
    if (outside := np.flatnonzero(n_inside < n_needed)).size:
        values = densify(matrix[outside[:1]])[0]
        column = np.argmin(domain.contains(values))
        raise InvalidRowsError(
            f"Row {outside[0]} has {values[column]:g} in column {column}, but metric={metric!r} is "
            f"defined only for values {domain.description}. Rescale the rows or choose another "
            "metric."
        )
