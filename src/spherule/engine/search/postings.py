"""The inverted index of sparse rows. It is exact, and reads only the columns that a query has."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.arrays import Floats, Integers
from spherule.engine.search.request import Filter, Request, is_allowed, sparse_lengths
from spherule.engine.search.top_k import Heaps, keep_if_better, key_of, score_of
from spherule.engine.simd.jit import frozen, kernel, step
from spherule.engine.simd.threads import Threads

WINDOW = 4096  # This many rows' sums fit the L1 cache.
POSTING_WORK = 400  # The cost of a posting in multiply-adds of the tile, the unit of `Threads`.

# For each non-zero of the queries: its value, the start and end of its postings, and a cursor.
Terms = tuple[Floats, Integers, Integers, Integers]


class Postings(NamedTuple):
    columns: NDArray[np.int64]  # Only the columns in use, sorted, since there may be billions.
    edges: NDArray[np.int64]  # columns[i] has the postings from edges[i] to edges[i + 1].
    numbers: NDArray[np.int32]  # Sorted within a column.
    values: Floats
    scales: NDArray[np.float64]  # For each row, one over its length. Zero for a row of zeros.

    @classmethod
    def of(cls, rows: sparse.csr_array, wanted: Integers | None = None) -> Self:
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

    def search(self, request: Request, threads: Threads, out_heaps: Heaps) -> None:
        queries: sparse.csr_array = request.queries
        # A column that no row has gets an empty range of postings.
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
            options = block.start, block.stop, request.cosine, request.filter
            _search(self, terms, term_edges, *options, np.zeros(WINDOW), out_heaps)

        work = POSTING_WORK * (WINDOW + float((ends - starts).sum()) / len(out_heaps))
        threads.map(run, threads.blocks(len(out_heaps), work))


@step
def _offer(score: float, number: int, query: int, allowed: Filter, out_heap: Heaps) -> None:
    key = key_of(score, number)
    if key > out_heap[0] and is_allowed(allowed, query, number):
        keep_if_better(out_heap, key)


@kernel
def _search(
    postings: Postings,
    scratch_terms: Terms,
    term_edges: Integers,
    first_query: int,
    end_query: int,
    cosine: bool,
    allowed: Filter,
    scratch_sums: Floats,
    out_heaps: Heaps,
) -> None:
    """Sum the scores of one window of rows at a time. The sums are zero between windows."""
    weights, starts, ends, cursors = scratch_terms
    numbers, scales = postings.numbers, postings.scales
    for query in range(first_query, end_query):
        heap = out_heaps[query]
        for low in range(0, len(scales), WINDOW):
            high = min(low + WINDOW, len(scales))
            for term in range(term_edges[query], term_edges[query + 1]):
                at, end, weight = cursors[term], ends[term], weights[term]
                starts[term] = at
                while at < end and numbers[at] < high:
                    scratch_sums[numbers[at] & (WINDOW - 1)] += weight * postings.values[at]
                    at += 1
                cursors[term] = at

            # A row that shares no column scores 0, so it competes until `top_k` rows reach 0.
            if score_of(heap[0]) < 0:
                for number in range(low, high):
                    score = scratch_sums[number - low] * (scales[number] if cosine else 1.0)
                    _offer(score, number, query, allowed, heap)
                scratch_sums[:] = 0
                continue
            for term in range(term_edges[query], term_edges[query + 1]):
                for number in numbers[starts[term] : cursors[term]]:
                    place = number & (WINDOW - 1)
                    score = scratch_sums[place] * (scales[number] if cosine else 1.0)
                    scratch_sums[place] = 0
                    if not score <= score_of(heap[0]) * 0.999999:
                        _offer(score, number, query, allowed, heap)
