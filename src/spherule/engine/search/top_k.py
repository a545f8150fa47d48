"""Each query's best hits so far: a heap of exact ones, fed by a shortlist of bounded candidates.

A heap holds integer keys, with the worst hit at the root. A key packs a score and a row number, and
is higher for a higher score or, on a tie, for a lower row.
"""

import math
from typing import Annotated, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Dense, Floats, RowNumbers, Vector
from spherule.engine.rows.dense.kernels import WIDE
from spherule.engine.search.request import Request, is_allowed
from spherule.engine.simd.jit import kernel, step
from spherule.engine.simd.lanes import LANES, convert, load, load_tail, prefetch, total
from spherule.errors import InvalidRowsError

Heaps = Annotated[NDArray[np.int64], "n_queries top_k"]
# Scores and row numbers, best first. A query with fewer hits than the others ends in rows of -1.
Hits = Annotated[tuple[NDArray[np.float32], NDArray[np.int64]], "n_queries top_k"]
Key = TypeVar("Key", np.int64, np.float32)  # Shortlists keep heaps of bare scores.

EMPTY = -(2**63)
LAST_ROW = 2**32 - 1
ROWS_PER_STRIP = 16  # This many rows stay in the cache while all queries are scored against them.


def empty_heaps(n_queries: int, top_k: int) -> Heaps:
    heaps = np.empty((n_queries, top_k), np.int64)
    heaps.fill(EMPTY)  # For a single query, this is faster than `np.full`.
    return heaps


def hits_of(heaps: Heaps) -> Hits:
    """Sort and decode the heaps in place: their memory is reused for the row numbers."""
    scores = np.empty(heaps.shape, np.float32)
    if (query := _decode(heaps, scores)) >= 0:
        raise InvalidRowsError(
            f"An inner product of query {query} overflows float32, or meets a row that is not "
            "finite. Scale the query down, or score by cosine."
        )
    return scores, heaps


@step
def _flip_negatives(bits: int | np.int32) -> np.int32:
    """Make the bits of floats sort as the floats do. It is its own inverse."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@step
def key_of(score: float, number: int) -> np.int64:
    # Adding zero turns -0 into 0.
    rounded = np.float32(np.inf if math.isnan(score) else np.float32(score) + np.float32(0))
    return np.int64(_flip_negatives(rounded.view(np.int32))) << 32 | LAST_ROW - number


@step
def number_of(key: int) -> int:
    return -1 if key == EMPTY else LAST_ROW - (key & LAST_ROW)


@step
def score_of(key: int) -> np.float32:
    bits = np.int32(_flip_negatives(key >> 32))
    return np.float32(-np.inf) if key == EMPTY else bits.view(np.float32)


@step
def _replace_root(out_heap: NDArray[Key], key: Key) -> None:
    parent = 0
    while 2 * parent + 1 < len(out_heap):
        child = 2 * parent + 1
        child += out_heap[min(child + 1, len(out_heap) - 1)] < out_heap[child]
        if out_heap[child] >= key:
            break
        out_heap[parent], parent = out_heap[child], child
    out_heap[parent] = key


@step
def keep_if_better(out_heap: NDArray[Key], key: Key) -> None:
    if key > out_heap[0]:
        _replace_root(out_heap, key)


@kernel
def _decode(out_heaps: Heaps, out_scores: Floats) -> int:
    """Heapsort each query's hits. Return the first query with an infinite score, or -1."""
    for query in range(len(out_heaps)):
        heap = out_heaps[query]
        for last in range(len(heap) - 1, -1, -1):
            worst = heap[0]
            _replace_root(heap[: max(last, 1)], heap[last])
            heap[last], out_scores[query, last] = number_of(worst), score_of(worst)
            if worst != EMPTY and math.isinf(out_scores[query, last]):
                return query
    return -1


class Shortlists(NamedTuple):
    """Each array has one entry or row per query. Bounds are for the query at unit length."""

    thresholds: NDArray[np.float32]  # A row that scores below this is not in the top k.
    lower_bounds: NDArray[np.float32]  # A heap of the `top_k` highest lower bounds.
    counts: NDArray[np.int64]
    numbers: NDArray[np.int32]
    upper_bounds: NDArray[np.float32]


def empty_shortlists(n_queries: int, top_k: int) -> Shortlists:
    capacity = 4 * top_k + 64
    return Shortlists(
        thresholds=np.empty(n_queries, np.float32),
        lower_bounds=np.empty((n_queries, top_k), np.float32),
        counts=np.empty(n_queries, np.int64),
        numbers=np.empty((n_queries, capacity), np.int32),
        upper_bounds=np.empty((n_queries, capacity), np.float32),
    )


@step
def exact_score(request: Request, query: int, row: Vector) -> float:
    """Summed in float64 in one fixed order, so that equal rows tie wherever they lie."""
    vector, whole = request.queries[query], len(row) - len(row) % LANES
    values = convert(load_tail(row, whole), WIDE)
    products, squares = values * load_tail(vector, whole), values * values
    for at in range(0, whole, LANES):
        values = convert(load(row, at), WIDE)
        products = products + values * load(vector, at)
        if request.cosine:
            squares = squares + values * values
    if not request.cosine:
        return total(products)
    length = math.sqrt(total(squares))
    return total(products) / length / request.lengths[query] if length else 0.0


@step
def _prefetch_row(row: Vector) -> None:
    for at in range(0, len(row) + LANES - 1, LANES):
        prefetch(row, at)


@kernel
def score_all(rows: Dense, numbers: RowNumbers, request: Request, out_heaps: Heaps) -> None:
    """Score the rows `numbers` exactly. For a few queries that is cheaper than coding the rows."""
    for first in range(0, len(numbers), ROWS_PER_STRIP):
        end = min(first + ROWS_PER_STRIP, len(numbers))
        for query in range(len(out_heaps)):
            for position in range(first, end):
                if query == 0:
                    _prefetch_row(rows[numbers[min(position + 4, len(numbers) - 1)]])
                number = numbers[position]
                key = key_of(exact_score(request, query, rows[number]), number)
                if key > out_heaps[query, 0] and is_allowed(request.filter, query, number):
                    keep_if_better(out_heaps[query], key)


@step
def _kth_score(request: Request, query: int, heaps: Heaps) -> np.float32:
    """The worst score in a query's heap, for the query at unit length."""
    length = 1.0 if request.cosine else request.lengths[query]
    return np.float32(score_of(heaps[query, 0]) / length)


@step
def reset_shortlists(out_lists: Shortlists, request: Request, heaps: Heaps) -> None:
    for query in range(len(heaps)):
        out_lists.thresholds[query], out_lists.counts[query] = _kth_score(request, query, heaps), 0
        out_lists.lower_bounds[query] = -np.inf


@step
def add_candidate(out_lists: Shortlists, query: int, row: int, lower: float, upper: float) -> bool:
    """Add a row whose score lies between two bounds. Return whether the shortlist is full."""
    thresholds, lower_bounds, counts, numbers, upper_bounds = out_lists
    count = counts[query]
    numbers[query, count], upper_bounds[query, count], counts[query] = row, upper, count + 1
    keep_if_better(lower_bounds[query], np.float32(lower))
    thresholds[query] = max(thresholds[query], lower_bounds[query, 0])
    return count + 1 == numbers.shape[1]


@kernel
def rerank(
    out_lists: Shortlists, query: int, limit: int, rows: Dense, request: Request, out_heaps: Heaps
) -> None:
    """Drop the candidates below the threshold. If over `limit` remain, score them exactly."""
    numbers, upper_bounds = out_lists.numbers[query], out_lists.upper_bounds[query]
    threshold, count = out_lists.thresholds[query], 0
    for position in range(out_lists.counts[query]):
        numbers[count], upper_bounds[count] = numbers[position], upper_bounds[position]
        count += not upper_bounds[position] < threshold
    out_lists.counts[query] = count
    if count <= limit:
        return
    for position in range(min(count, 3)):
        _prefetch_row(rows[numbers[position]])
    for position in range(count):
        if position + 3 < count and not upper_bounds[position + 3] < threshold:
            _prefetch_row(rows[numbers[position + 3]])
        if not upper_bounds[position] < threshold:
            number = numbers[position]
            score = exact_score(request, query, rows[number])
            keep_if_better(out_heaps[query], key_of(score, number))
            threshold = max(threshold, _kth_score(request, query, out_heaps))
    out_lists.thresholds[query], out_lists.counts[query] = threshold, 0
