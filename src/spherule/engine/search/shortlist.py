"""Each query's candidates, known only by bounds until few enough are left to score exactly."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.rows.dense.kernels import WIDE
from spherule.engine.search.ranks import keep_if_better, rank_of, score_of
from spherule.engine.search.request import Request, competes
from spherule.engine.simd.jit import kernel, step
from spherule.engine.simd.lanes import LANES, convert, load, load_tail, prefetch, total

ROWS_PER_STRIP = 16  # They stay in the cache while every query meets them.


class Shortlists(NamedTuple):
    """One row of each array for each query. Bounds are for the query at unit length."""

    bars: NDArray[np.float32]  # A row that scores less is not among the best.
    floors: NDArray[np.float32]  # A heap of the `top_k` highest lower bounds.
    counts: NDArray[np.int64]
    numbers: NDArray[np.int32]
    ceilings: NDArray[np.float32]


def blank_shortlists(n_queries: int, top_k: int) -> Shortlists:
    capacity = 4 * top_k + 64
    return Shortlists(
        bars=np.empty(n_queries, np.float32),
        floors=np.empty((n_queries, top_k), np.float32),
        counts=np.empty(n_queries, np.int64),
        numbers=np.empty((n_queries, capacity), np.int32),
        ceilings=np.empty((n_queries, capacity), np.float32),
    )


@step
def exact_score(request: Request, query: int, row: Any) -> float:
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
def _fetch(row: Any) -> None:
    for at in range(0, len(row) + LANES - 1, LANES):
        prefetch(row, at)


@kernel
def score_all(rows: Any, numbers: Any, request: Request, ranks: Any) -> None:
    """Score these rows exactly, with no bounds. For few queries that is less work than coding."""
    for first in range(0, len(numbers), ROWS_PER_STRIP):
        end = min(first + ROWS_PER_STRIP, len(numbers))
        for query in range(len(ranks)):
            for position in range(first, end):
                if query == 0:
                    _fetch(rows[numbers[min(position + 4, len(numbers) - 1)]])
                number = numbers[position]
                rank = rank_of(exact_score(request, query, rows[number]), number)
                if rank > ranks[query, 0] and competes(request.sieve, query, number):
                    keep_if_better(ranks[query], rank)


@step
def _worst_kept(request: Request, query: int, ranks: Any) -> Any:
    unit = 1.0 if request.cosine else request.lengths[query]
    return np.float32(score_of(ranks[query, 0]) / unit)


@step
def reset(lists: Shortlists, request: Request, ranks: Any) -> None:
    for query in range(len(ranks)):
        lists.bars[query], lists.counts[query] = _worst_kept(request, query, ranks), 0
        lists.floors[query] = -np.inf


@step
def add(lists: Shortlists, query: int, number: int, floor: Any, ceiling: Any) -> bool:
    """Note a row whose score lies between two bounds. Say whether the list is full."""
    count = lists.counts[query]
    lists.numbers[query, count], lists.ceilings[query, count] = number, ceiling
    lists.counts[query] = count + 1
    keep_if_better(lists.floors[query], floor)
    lists.bars[query] = max(lists.bars[query], lists.floors[query, 0])
    return count + 1 == lists.numbers.shape[1]


@step
def _prune(lists: Shortlists, query: int) -> int:
    numbers, ceilings, count = lists.numbers[query], lists.ceilings[query], 0
    for position in range(lists.counts[query]):
        numbers[count], ceilings[count] = numbers[position], ceilings[position]
        count += not ceilings[position] < lists.bars[query]
    lists.counts[query] = count
    return count


@kernel
def settle(
    lists: Shortlists, query: int, n_spared: int, rows: Any, request: Request, ranks: Any
) -> None:
    """Drop beaten candidates. If more than `n_spared` are left, score them exactly into `ranks`."""
    count = _prune(lists, query)
    if count <= n_spared:
        return
    numbers, ceilings = lists.numbers[query], lists.ceilings[query]
    for position in range(min(count, 3)):
        _fetch(rows[numbers[position]])
    for position in range(count):
        if position + 3 < count and not ceilings[position + 3] < lists.bars[query]:
            _fetch(rows[numbers[position + 3]])
        if not ceilings[position] < lists.bars[query]:
            number = numbers[position]
            keep_if_better(ranks[query], rank_of(exact_score(request, query, rows[number]), number))
            lists.bars[query] = max(lists.bars[query], _worst_kept(request, query, ranks))
    lists.counts[query] = 0
