"""Exact search without an index: for rows that have none, or for the few that pass a mask."""

import numpy as np
from scipy import sparse

from spherule.engine.arrays import Dense, Mask, Matrix
from spherule.engine.rows.inputs import tidy
from spherule.engine.search.cells import CodedCells
from spherule.engine.search.postings import Postings
from spherule.engine.search.request import Exclude, MatrixLike, Request, request_for
from spherule.engine.search.scan import scan_everything
from spherule.engine.search.top_k import Heaps, Hits, empty_heaps, hits_of, score_all
from spherule.engine.simd.codes import MAX_COLUMNS
from spherule.engine.simd.threads import Threads

# Coding the rows for the tile pays off with enough queries, and enough rows for bounds to rule out.
MANY_QUERIES, ROWS_PER_HIT = 16, 20
MAX_CODED_VALUES = 2**26  # Bounds the memory that the codes take at once.
FLOAT_WORK = 16  # The cost of a float64 multiply-add, in multiply-adds of the tile.


def search_exactly(
    rows: Matrix,
    queries: MatrixLike,
    top_k: int,
    *,
    cosine: bool = False,
    mask: Mask | None = None,
    exclude: Exclude | None = None,
    n_threads: int | None = None,
) -> Hits:
    """What `Index.search` gives for a recall of 1, with the very same scores."""
    rows, threads = tidy(rows), Threads(n_threads)
    request = request_for(rows, queries, top_k, cosine, mask, exclude)
    heaps = empty_heaps(len(request.lengths), request.top_k)
    if heaps.size and sparse.issparse(rows):
        wanted: sparse.csr_array = request.queries
        Postings.of(rows, wanted.indices).search(request, threads, heaps)
    elif heaps.size:
        scan_rows(rows, request, threads, heaps)
    return hits_of(heaps)


def scan_rows(rows: Dense, request: Request, threads: Threads, out_heaps: Heaps) -> None:
    """Search dense rows exactly, reading only those that pass the mask."""
    mask, n_columns = request.filter.mask, rows.shape[1]
    numbers = np.flatnonzero(mask) if len(mask) else np.arange(len(rows))
    many = len(out_heaps) >= MANY_QUERIES and len(numbers) >= ROWS_PER_HIT * request.top_k
    if many and n_columns <= MAX_COLUMNS:
        for part in np.array_split(numbers, 1 + len(numbers) * n_columns // MAX_CODED_VALUES):
            scan_everything(rows, CodedCells.flat(rows, part, threads), request, threads, out_heaps)
    else:
        threads.map(
            lambda block: score_all(rows, numbers, request.part(block), out_heaps[block]),
            threads.blocks(len(out_heaps), FLOAT_WORK * len(numbers) * n_columns),
        )
