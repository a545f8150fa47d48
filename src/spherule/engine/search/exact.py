"""Search by scoring every row. It is the truth that an index's recall is measured against."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.matrices import Matrix
from spherule.errors import InvalidOptionError, InvalidRowsError

Ranks = NDArray[np.int64]

QUERIES_PER_BLOCK = 256
SCORES_PER_BLOCK = 1 << 20
# For one query, dense rows are widened to float64 inside the cache. Many queries get larger blocks,
# since on a busy machine each call of BLAS waits for its threads.
VALUES_PER_BLOCK = 1 << 17
LAST_ROW = (1 << 32) - 1


def search_exactly(
    rows: Matrix,
    queries: Matrix,
    top_k: int,
    *,
    cosine: bool = False,
    mask: NDArray[np.bool_] | None = None,
    exclude: Sequence[Sequence[int]] | None = None,
    n_threads: int | None = None,
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Give each query's best scores and their row numbers, best first, ties to the lowest row.

    Only rows where `mask` is true compete, and both arrays have min(top_k, those rows) columns.
    Scores are summed in float64 and then rounded, so that the order of a sum, which depends on
    a row's place in its block, does not tell equal rows apart.
    """
    if top_k < 1:
        raise InvalidOptionError(f"top_k must be at least 1, not {top_k}.")
    if mask is not None and len(mask) != rows.shape[0]:
        raise InvalidOptionError(f"The mask has {len(mask)} entries for {rows.shape[0]} rows.")
    rows = sparse.csr_array(rows) if sparse.issparse(rows) else rows
    queries = _prepare_queries(queries, rows, cosine)
    top_k = min(top_k, rows.shape[0] if mask is None else int(np.count_nonzero(mask)))

    if exclude is not None:
        scores = np.full((len(exclude), top_k), -np.inf, np.float32)
        found = np.full(scores.shape, -1)
        for query, numbers in enumerate(exclude if top_k else ()):
            allowed = np.ones(rows.shape[0], bool) if mask is None else mask.copy()
            allowed[np.asarray(numbers, int)] = False
            best = search_exactly(rows, queries[[query]], top_k, cosine=cosine, mask=allowed)
            scores[query, : best[0].size], found[query, : best[0].size] = best[0][0], best[1][0]
        return scores, found

    ranks = np.empty((queries.shape[0], top_k), np.int64)
    for start in range(0, len(ranks) if top_k else 0, QUERIES_PER_BLOCK):
        block = slice(start, start + QUERIES_PER_BLOCK)
        ranks[block] = _best_ranks(rows, queries[block], top_k, cosine, mask)
    scores, found = _unpack(np.sort(ranks)[:, ::-1])
    if (overflowing := np.flatnonzero(np.isinf(scores).any(axis=1))).size:
        raise InvalidRowsError(
            f"An inner product of query {overflowing[0]} overflows float32. "
            "Scale the query down, or score by cosine."
        )
    return scores, found


def _prepare_queries(queries: Matrix, rows: Matrix, cosine: bool) -> Matrix:
    """Check the queries, and give them as float64 in the layout of the rows."""
    if sparse.issparse(rows):
        queries = sparse.csr_array(queries).astype(np.float64)
    elif queries.shape[1] == rows.shape[1]:
        queries = np.asarray(_dense(queries), np.float64)
    else:
        raise InvalidRowsError(
            f"The queries have {queries.shape[1]} columns, but the rows have {rows.shape[1]}."
        )
    norms = _norms(queries)
    if (broken := np.flatnonzero(~np.isfinite(norms))).size:
        raise InvalidRowsError(f"Query {broken[0]} holds NaN or infinity. Send finite numbers.")
    if not cosine:
        return queries
    if (zero := np.flatnonzero(norms == 0)).size:
        raise InvalidRowsError(f"Query {zero[0]} is all zeros, so it has no cosine with any row.")
    return sparse.diags_array(1 / norms, format="csr") @ queries


def _best_ranks(
    rows: Matrix, queries: Matrix, top_k: int, cosine: bool, mask: NDArray[np.bool_] | None
) -> Ranks:
    n_rows, n_queries = rows.shape[0], queries.shape[0]
    step = SCORES_PER_BLOCK // n_queries
    if not sparse.issparse(rows):
        step = min(step, max(VALUES_PER_BLOCK * min(n_queries, 16) // rows.shape[1], 1))
    kept: list[Ranks] = []
    n_kept = 0
    for start in range(0, n_rows, step):
        block = rows[start : start + step]
        numbers = np.arange(start, start + block.shape[0])
        if mask is not None:
            block, numbers = block[mask[numbers]], numbers[mask[numbers]]
        kept.append(_pack(_score(block, queries, cosine), numbers))
        n_kept += len(numbers)
        if n_kept > max(2 * top_k, SCORES_PER_BLOCK // n_queries):
            kept, n_kept = [_largest(kept, top_k)], top_k
    return _largest(kept, top_k)


def _score(block: Matrix, queries: Matrix, cosine: bool) -> NDArray[np.float64]:
    """Queries x rows. Under cosine a zero row scores 0."""
    block = block.astype(np.float64)
    if sparse.issparse(block):
        columns = np.unique(queries.indices)
        scores = _dense(_select(block, columns) @ _select(queries, columns).T).T
    else:
        scores = queries @ block.T
    if cosine:
        norms = _norms(block)
        scores /= np.where(norms > 0, norms, 1)
    return scores


def _select(rows: sparse.csr_array, columns: NDArray[np.integer]) -> sparse.csr_array:
    """`rows[:, columns]` without SciPy's table of all columns, which may number billions."""
    entries = np.flatnonzero(np.isin(rows.indices, columns))
    indices = np.searchsorted(columns, rows.indices[entries])
    indptr = np.searchsorted(entries, rows.indptr)
    return sparse.csr_array((rows.data[entries], indices, indptr), (rows.shape[0], len(columns)))


def _dense(matrix: Any) -> NDArray[Any]:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def _norms(rows: Matrix) -> NDArray[np.float64]:
    return np.sqrt(
        rows.power(2).sum(axis=1) if isinstance(rows, sparse.csr_array) else np.vecdot(rows, rows)
    )


def _largest(ranks: list[Ranks], top_k: int) -> Ranks:
    return np.partition(np.hstack(ranks), -top_k)[:, -top_k:]


def _pack(scores: NDArray[np.float64], numbers: NDArray[np.int64]) -> Ranks:
    """One integer for each hit that sorts by score, and among equal scores by falling row."""
    with np.errstate(over="ignore"):
        rounded = scores.astype(np.float32) + np.float32(0)  # Adding zero turns -0 into 0.
    return _flip_negatives(rounded.view(np.int32)).astype(np.int64) << 32 | LAST_ROW - numbers


def _unpack(ranks: Ranks) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    scores = _flip_negatives((ranks >> 32).astype(np.int32)).view(np.float32)
    return scores, LAST_ROW - (ranks & LAST_ROW)


def _flip_negatives(bits: NDArray[np.int32]) -> NDArray[np.int32]:
    """Make the bits of floats sort as the floats do. It is its own inverse."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)
