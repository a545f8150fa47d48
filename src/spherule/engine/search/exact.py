"""Exact search without an index: for rows that have none yet, or the few that a mask leaves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.matrices import Matrix
from spherule.engine.rows.inputs import tidy
from spherule.engine.search.cells import Cells
from spherule.engine.search.postings import Postings
from spherule.engine.search.ranks import Hits, Ranks, hits_of, vacant_ranks
from spherule.engine.search.request import Exclude, Request, request_for
from spherule.engine.search.shortlist import score_all
from spherule.engine.simd.codes import MAX_COLUMNS
from spherule.engine.simd.threads import Threads

MANY_QUERIES = 16  # From here on, coding the rows for the tile repays its cost,
ROWS_PER_HIT = 20  # if there are enough rows for bounds to rule most of them out.
CODED_VALUES = 2**26  # The most that are held in codes at once.
FLOAT_WORK = 16  # A float64 multiply-add, in those of the tile.


def search_exactly(
    rows: Matrix,
    queries: Matrix,
    top_k: int,
    *,
    cosine: bool = False,
    mask: NDArray[np.bool_] | None = None,
    exclude: Exclude | None = None,
    n_threads: int | None = None,
) -> Hits:
    """What `Index.search` gives for a recall of 1, with the very same scores."""
    rows, threads = tidy(rows), Threads(n_threads)
    request = request_for(rows, queries, top_k, cosine, mask, exclude)
    ranks = vacant_ranks(len(request.lengths), request.top_k)
    if ranks.size and sparse.issparse(rows):
        Postings.of(rows, request.queries.indices).search(rows, request, 1, threads, ranks)
    elif ranks.size:
        scan_rows(rows, request, threads, ranks)
    return hits_of(ranks)


def scan_rows(rows: NDArray[Any], request: Request, threads: Threads, ranks: Ranks) -> None:
    """Read only the rows that pass the mask."""
    mask, n_columns = request.sieve.mask, rows.shape[1]
    numbers = np.flatnonzero(mask) if len(mask) else np.arange(len(rows))
    many = len(ranks) >= MANY_QUERIES and len(numbers) >= ROWS_PER_HIT * request.top_k
    if many and n_columns <= MAX_COLUMNS:
        for part in np.array_split(numbers, 1 + len(numbers) * n_columns // CODED_VALUES):
            Cells.flat(rows, part, threads).scan_everything(rows, request, threads, ranks)
    else:
        threads.map(
            lambda block: score_all(rows, numbers, request.part(block), ranks[block]),
            threads.blocks(len(ranks), FLOAT_WORK * len(numbers) * n_columns),
        )
