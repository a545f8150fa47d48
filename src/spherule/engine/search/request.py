"""The arguments of a search, checked and laid out for kernels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from spherule.engine.arrays import Integers, Mask, Matrix, PerRow, RowNumbers
from spherule.engine.matrices import densify
from spherule.engine.rows.inputs import MatrixLike, check_matrix
from spherule.engine.simd.jit import frozen, step
from spherule.errors import InvalidOptionError, InvalidRowsError

Exclude = Sequence[ArrayLike | set[int]] | Integers  # For each query, some row numbers.

NO_MASK, NO_NUMBERS = frozen(np.empty(0, bool)), frozen(np.empty(0, np.int64))


class Filter(NamedTuple):
    """Which rows a query may find. An empty array filters nothing."""

    mask: Mask = NO_MASK
    excluded: RowNumbers = NO_NUMBERS  # Query q's are excluded[edges[q] : edges[q + 1]], sorted.
    edges: NDArray[np.int64] = NO_NUMBERS


NO_FILTER = Filter()


class Request(NamedTuple):
    queries: Matrix  # float64, and CSR if the rows are.
    lengths: PerRow  # 1 for a query of zeros.
    top_k: int  # At most `n_matches`.
    cosine: bool
    filter: Filter
    n_matches: int  # Rows that the mask lets through.

    def part(self, block: slice) -> "Request":
        """The same request for a slice of the queries."""
        if block.stop - block.start == len(self.lengths):
            return self
        queries, lengths = self.queries[block], self.lengths[block]
        sliced = self.filter._replace(edges=self.filter.edges[block.start : block.stop + 1])
        return self._replace(queries=queries, lengths=lengths, filter=sliced)


def request_for(
    rows: Matrix,
    queries: MatrixLike,
    top_k: int,
    cosine: bool,
    mask: Mask | None = None,
    exclude: Exclude | None = None,
) -> Request:
    if not hasattr(top_k, "__index__") or top_k < 1:
        raise InvalidOptionError(f"top_k must be a whole number of at least 1, not {top_k!r}.")
    queries, lengths = _check_queries(queries, rows, cosine)
    n_matches = n_rows = rows.shape[0]
    allowed = NO_FILTER if exclude is None else _exclusion_filter(exclude, len(lengths), n_rows)
    if mask is not None:
        mask = np.ascontiguousarray(mask)
        if mask.dtype != bool or mask.shape != (n_rows,):
            raise InvalidOptionError(
                f"The mask must be {n_rows} booleans, one for each row, not {mask.dtype} of shape "
                f"{mask.shape}."
            )
        n_matches = int(np.count_nonzero(mask))
        allowed = allowed._replace(mask=frozen(mask)) if n_matches < n_rows else allowed
    return Request(queries, lengths, min(int(top_k), n_matches), bool(cosine), allowed, n_matches)


def _check_queries(given: MatrixLike, rows: Matrix, cosine: bool) -> tuple[Matrix, PerRow]:
    """The queries as float64, dense or sparse as the rows are, and their lengths."""
    if isinstance(rows, np.ndarray):
        # For one query, `check_matrix` would take a tenth of the whole search.
        if type(given) is not np.ndarray or given.ndim != 2 or given.dtype.kind != "f":
            given = densify(check_matrix(given))
        queries = np.array(given, np.float64, order="C")
        if queries.shape[1] != rows.shape[1]:
            raise InvalidRowsError(
                f"The queries have {queries.shape[1]} columns, but the rows have {rows.shape[1]}."
            )
        lengths = np.sqrt(np.vecdot(queries, queries))
    else:  # A column that no sparse row has adds nothing to a score, so any width will do.
        queries = sparse.csr_array(check_matrix(given), dtype=np.float64)
        lengths = sparse_lengths(queries)
    if not math.isfinite(sum(listed := lengths.tolist())):
        broken = np.argmin(np.isfinite(lengths))
        raise InvalidRowsError(f"Query {broken} holds NaN or infinity. Send finite numbers.")
    if 0 in listed:
        if cosine:
            zero = listed.index(0)
            raise InvalidRowsError(f"Query {zero} is all zeros, so it has no cosine with any row.")
        lengths[lengths == 0] = 1
    return queries, lengths


def sparse_lengths(rows: sparse.csr_array) -> NDArray[np.float64]:
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
    return np.sqrt(np.bincount(owners, np.square(rows.data, dtype=np.float64), rows.shape[0]))


def _exclusion_filter(exclude: Exclude, n_queries: int, n_rows: int) -> Filter:
    if len(exclude) != n_queries:
        raise InvalidOptionError(
            f"exclude needs one sequence of row numbers for each of the {n_queries} queries, but "
            f"has {len(exclude)}."
        )
    lists = [np.asarray(list(one) if isinstance(one, set) else one) for one in exclude]
    for query, numbers in enumerate(lists):
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise InvalidOptionError(f"exclude[{query}] must be a sequence of row numbers.")
    excluded = np.concatenate([NO_NUMBERS, *map(np.sort, lists)], dtype=np.int64, casting="unsafe")
    edges = np.cumsum([0, *map(len, lists)])
    if (invalid := np.flatnonzero((excluded < 0) | (excluded >= n_rows))).size:
        query = np.searchsorted(edges, invalid[0], "right") - 1
        raise InvalidOptionError(
            f"exclude[{query}] names row {excluded[invalid[0]]}, but there are {n_rows} rows."
        )
    return Filter(NO_MASK, frozen(excluded), frozen(edges)) if excluded.size else NO_FILTER


@step
def is_allowed(allowed: Filter, query: int, number: int) -> bool:
    if len(allowed.mask) and not allowed.mask[number]:
        return False
    if not len(allowed.edges):
        return True
    low, high = allowed.edges[query], allowed.edges[query + 1]
    while low < high:
        middle = (low + high) // 2
        if allowed.excluded[middle] == number:
            return False
        low, high = (middle + 1, high) if allowed.excluded[middle] < number else (low, middle)
    return True
