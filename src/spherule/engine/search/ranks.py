"""A hit as one integer, which sorts by score and, among equal scores, by falling row.

A query's best hits so far are a heap of such ranks, with the worst at the root.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spherule.engine.simd.jit import kernel, step
from spherule.errors import InvalidRowsError

Ranks = NDArray[np.int64]
Hits = tuple[NDArray[np.float32], NDArray[np.int64]]  # Scores and row numbers, best first.

VACANT = -(2**63)
LAST_ROW = 2**32 - 1


def vacant_ranks(n_queries: int, top_k: int) -> Ranks:
    ranks = np.empty((n_queries, top_k), np.int64)
    ranks.fill(VACANT)
    return ranks


def hits_of(ranks: Ranks) -> Hits:
    """Sort and decode the heaps, whose memory becomes the row numbers."""
    scores = np.empty(ranks.shape, np.float32)
    if (query := _decode(ranks, scores)) >= 0:
        raise InvalidRowsError(
            f"An inner product of query {query} overflows float32, or meets a row that is not "
            "finite. Scale the query down, or score by cosine."
        )
    return scores, ranks


@step
def _flip_negatives(bits: Any) -> Any:
    """Make the bits of floats sort as the floats do. It is its own inverse."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@step
def rank_of(score: float, number: int) -> Any:
    # Adding zero turns -0 into 0.
    rounded = np.float32(np.inf if math.isnan(score) else np.float32(score) + np.float32(0))
    return np.int64(_flip_negatives(rounded.view(np.int32))) << 32 | LAST_ROW - number


@step
def number_of(rank: int) -> int:
    return -1 if rank == VACANT else LAST_ROW - (rank & LAST_ROW)


@step
def score_of(rank: int) -> Any:
    bits = np.int32(_flip_negatives(rank >> 32))
    return np.float32(-np.inf) if rank == VACANT else bits.view(np.float32)


@step
def replace_root(heap: Any, value: Any) -> None:
    parent = 0
    while 2 * parent + 1 < len(heap):
        child = 2 * parent + 1
        child += heap[min(child + 1, len(heap) - 1)] < heap[child]
        if heap[child] >= value:
            break
        heap[parent], parent = heap[child], child
    heap[parent] = value


@step
def keep_if_better(heap: Any, value: Any) -> None:
    if value > heap[0]:
        replace_root(heap, value)


@kernel
def _decode(ranks: Any, out_scores: Any) -> int:
    """Give the first query with a score that is not finite, or -1."""
    for query in range(len(ranks)):
        heap = ranks[query]
        for last in range(len(heap) - 1, -1, -1):
            worst = heap[0]
            replace_root(heap[: max(last, 1)], heap[last])
            heap[last], out_scores[query, last] = number_of(worst), score_of(worst)
            if worst != VACANT and math.isinf(out_scores[query, last]):
                return query
    return -1
