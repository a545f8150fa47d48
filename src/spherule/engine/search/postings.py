"""The inverted index of sparse rows. It is exact, and reads only the columns that a query has."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.search.ranks import Ranks, keep_if_better, rank_of, score_of
from spherule.engine.search.request import Request, Sieve, competes, sparse_lengths
from spherule.engine.simd.jit import frozen, kernel, step
from spherule.engine.simd.threads import Threads

WINDOW = 4096  # Rows whose sums stay in the first cache.
POSTING_WORK = 400  # In multiply-adds of the dense tile, the unit of `Threads`.


class Postings(NamedTuple):
    columns: NDArray[np.int64]  # Those in use, sorted: all columns may number billions.
    edges: NDArray[np.int64]  # columns[i] has the postings from edges[i] to edges[i + 1].
    numbers: NDArray[np.int32]  # Sorted within a column.
    values: NDArray[Any]
    scales: NDArray[np.float64]  # For each row, one over its length. Zero for a row of zeros.

    @classmethod
    def of(cls, rows: sparse.csr_array, wanted: NDArray[np.integer] | None = None) -> "Postings":
        """Invert the rows, or only their `wanted` columns."""
        lengths = sparse_lengths(rows)
        scales = np.divide(1, lengths, out=np.zeros(len(lengths)), where=lengths > 0)
        values, indices, indptr = rows.data, rows.indices, rows.indptr
        if wanted is not None:
            kept = np.flatnonzero(np.isin(indices, wanted))
            values, indices, indptr = values[kept], indices[kept], np.searchsorted(kept, indptr)
        columns, places = np.unique(indices, return_inverse=True)
        by_column = sparse.csr_array((values, places, indptr), (len(scales), len(columns))).tocsc()
        return cls(
            frozen(columns.astype(np.int64)),
            frozen(by_column.indptr.astype(np.int64)),
            frozen(by_column.indices.astype(np.int32)),
            frozen(by_column.data),
            frozen(scales),
        )

    def curve(self) -> list[dict[str, Any]]:
        return []

    def search(
        self, _rows: Any, request: Request, _recall: float, threads: Threads, ranks: Ranks
    ) -> None:
        queries = request.queries
        # A column that no row has gets an empty stretch of postings.
        starts, ends = (
            self.edges[np.searchsorted(self.columns, queries.indices, side)]
            for side in ("left", "right")
        )
        term_edges = queries.indptr.astype(np.int64)
        weights = queries.data.copy()
        if request.cosine:
            weights /= np.repeat(request.lengths, np.diff(term_edges))
        terms = weights, starts, ends, starts.copy()

        def run(block: slice) -> None:
            asked = block.start, block.stop, request.cosine, request.sieve
            _search(self, terms, term_edges, *asked, np.zeros(WINDOW), ranks)

        work = POSTING_WORK * (WINDOW + float((ends - starts).sum()) / len(ranks))
        threads.map(run, threads.blocks(len(ranks), work))


@step
def _offer(score: float, number: int, query: int, sieve: Sieve, heap: Any) -> None:
    rank = rank_of(score, number)
    if rank > heap[0] and competes(sieve, query, number):
        keep_if_better(heap, rank)


@kernel
def _search(
    postings: Postings,
    terms: Any,
    term_edges: Any,
    first_query: int,
    end_query: int,
    cosine: bool,
    sieve: Sieve,
    sums: Any,
    ranks: Any,
) -> None:
    """Sum one window of rows at a time. `sums` is all zeros between two windows."""
    weights, starts, ends, cursors = terms
    numbers, scales = postings.numbers, postings.scales
    for query in range(first_query, end_query):
        heap = ranks[query]
        for low in range(0, len(scales), WINDOW):
            high = min(low + WINDOW, len(scales))
            for term in range(term_edges[query], term_edges[query + 1]):
                at, end, weight = cursors[term], ends[term], weights[term]
                starts[term] = at
                while at < end and numbers[at] < high:
                    sums[numbers[at] & (WINDOW - 1)] += weight * postings.values[at]
                    at += 1
                cursors[term] = at

            # A row that shares no column scores 0, which counts until `top_k` earlier rows reach 0.
            if score_of(heap[0]) < 0:
                for number in range(low, high):
                    score = sums[number - low] * (scales[number] if cosine else 1.0)
                    _offer(score, number, query, sieve, heap)
                sums[:] = 0
                continue
            for term in range(term_edges[query], term_edges[query + 1]):
                for number in numbers[starts[term] : cursors[term]]:
                    score = sums[number & (WINDOW - 1)] * (scales[number] if cosine else 1.0)
                    sums[number & (WINDOW - 1)] = 0
                    if not score <= score_of(heap[0]) * 0.999999:
                        _offer(score, number, query, sieve, heap)
