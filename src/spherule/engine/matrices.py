"""The few operations that algorithms need on a matrix, be it dense or CSR."""

import copy
from collections.abc import Callable
from typing import TypeGuard

import numpy as np
from scipy import sparse

from spherule.engine.arrays import Dense, Floats, Integers, Matrix, PerRow

_ONES = np.broadcast_to(1.0, 2**50)


def ones(n_rows: int) -> PerRow:
    """A read-only 1 for each row, broadcast so that it takes no memory."""
    return _ONES[:n_rows]


def is_sparse(matrix: object) -> TypeGuard[sparse.csr_array]:
    return type(matrix) is not np.ndarray and sparse.issparse(matrix)  # The first test is faster.


def with_values(matrix: sparse.csr_array, values: Floats) -> sparse.csr_array:
    result = copy.copy(matrix)  # The constructor's checks would take longer than assigning a row.
    result.data = values
    return result


def map_values(matrix: Matrix, function: Callable[[Floats], Matrix]) -> Matrix:
    """Apply an elementwise function. For CSR it must take zero to zero."""
    return with_values(matrix, function(matrix.data)) if is_sparse(matrix) else function(matrix)


def column_sums(matrix: Matrix) -> Matrix:
    """The sum of all rows, as a matrix of one row."""
    return of_same_kind(matrix.sum(axis=0)[None], matrix)


def row_products(left: Matrix, right: Matrix) -> PerRow:
    """The inner product of each row of `left` with the same row of `right`."""
    if isinstance(left, np.ndarray):
        return np.einsum("ij,ij->i", left, right)
    if is_sparse(left) and left is right:
        return map_values(left, np.square).sum(axis=1)
    return (left * right).sum(axis=1)


def scale_rows(matrix: Matrix, factors: PerRow) -> Matrix:
    if is_sparse(matrix):
        return with_values(matrix, matrix.data * np.repeat(factors, np.diff(matrix.indptr)))
    return matrix * factors[:, None]


def stack(matrices: list[Matrix]) -> Matrix:
    if is_sparse(matrices[0]):
        return sparse.vstack(matrices, format="csr")
    return np.concatenate(matrices)


def replace_rows(matrix: Matrix, numbers: Integers, replacements: Matrix) -> Matrix:
    """A copy of `matrix` in which row `numbers[i]` is `replacements[i]`."""
    sources = np.arange(matrix.shape[0])
    sources[numbers] = matrix.shape[0] + np.arange(len(numbers))
    return stack([matrix, replacements])[sources]


def densify(matrix: Matrix) -> Dense:
    return matrix.toarray() if is_sparse(matrix) else matrix


def of_same_kind(matrix: Matrix, like: Matrix) -> Matrix:
    """`matrix` as CSR if `like` is, and otherwise dense."""
    if not is_sparse(like):
        return densify(matrix)
    return matrix if is_sparse(matrix) else sparse.csr_array(matrix)
