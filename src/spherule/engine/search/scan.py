"""Kernels that search coded rows. A cell is read once for all the queries that probe it.

Every query meets its cells in the order of their numbers, and no query affects another, so a query
gives the same hits alone and in any batch.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.rows.dense.kernels import WIDE, dot
from spherule.engine.search import shortlist
from spherule.engine.search.coded import Coded, multiply, stretch_of
from spherule.engine.search.ranks import VACANT, keep_if_better, number_of, rank_of, score_of
from spherule.engine.search.request import Request, competes
from spherule.engine.search.shortlist import Shortlists, blank_shortlists, settle
from spherule.engine.simd.codes import encode_row
from spherule.engine.simd.jit import kernel, step
from spherule.engine.simd.lanes import (
    LANES,
    aligned_zeros,
    at_least,
    fill,
    load,
    load_tail,
    lowest_bit,
    padded,
    prefetch,
    store,
)
from spherule.engine.simd.tile import PANEL_WIDTH, TILE_ROWS

GROUP, STRETCH = 6 * TILE_ROWS, 128  # Queries and slots whose bounds stay in the first cache.
FETCH_BYTES = 1024
FIRST_REACH = 0.25  # The first cells are those with the highest `mean + FIRST_REACH * spread`.


class Router(NamedTuple):
    """Cell c's rows score about `<query, means[c]>`, give or take a multiple of `spreads[c]`."""

    means: Coded
    spreads: NDArray[np.float32]  # The root mean square distance of its rows from its mean.


class Workspace(NamedTuple):
    lists: Shortlists
    direction: NDArray[np.float32]
    codes: NDArray[np.uint8]
    terms: NDArray[np.float32]
    offsets: NDArray[np.float32]
    marks: NDArray[np.int64]  # For each cell, one bit for each query that is to probe it.
    promise: NDArray[np.float32]  # For each query and cell, `(mean's score - bar) / spread`.
    group: NDArray[np.int64]
    group_codes: NDArray[np.uint8]
    group_terms: NDArray[np.float32]
    bounds: NDArray[np.float32]
    cells: NDArray[np.int64]


def workspace(n_queries: int, top_k: int, n_columns: int, n_cells: int, width: int) -> Workspace:
    """`width` is the router's number of slots, or 0 for a scan of everything."""
    height, n_columns = padded(n_queries, TILE_ROWS), padded(n_columns)
    return Workspace(
        lists=blank_shortlists(n_queries, top_k),
        direction=np.empty(n_columns, np.float32),
        codes=aligned_zeros((height, n_columns), np.uint8),
        terms=np.zeros((height, 2), np.float32),
        offsets=np.empty(n_queries, np.float32),
        marks=np.zeros((n_cells, padded(n_queries, 64) // 64), np.int64),
        promise=np.empty((height, width), np.float32),
        group=np.empty(GROUP, np.int64),
        group_codes=aligned_zeros((GROUP, n_columns), np.uint8),
        group_terms=np.zeros((GROUP, 2), np.float32),
        bounds=aligned_zeros((GROUP, STRETCH), np.float32),
        cells=np.empty(n_cells, np.int64),
    )


@step
def _rounding(coded: Coded) -> Any:
    """The most that float32 arithmetic can move a bound on a cosine."""
    return np.float32((4 * len(coded.centre) + 64) * 2.0**-23)


@kernel
def _code_queries(request: Request, coded: Coded, caution: float, work: Workspace) -> None:
    for query in range(len(request.queries)):
        vector, scale = request.queries[query], fill(WIDE, 1 / request.lengths[query])
        for at in range(0, len(vector), LANES):
            store(work.direction, at, load_tail(vector, at) * scale)
        codes, terms = work.codes[query], work.terms[query]
        encode_row(work.direction, coded.centre, coded.panels, caution, codes, terms)
        work.offsets[query] = dot(work.direction, coded.centre) + _rounding(coded)


@step
def _mark(work: Workspace, cell: int, query: int) -> None:
    work.marks[cell, query >> 6] |= 1 << (query & 63)


@step
def _join_group(work: Workspace, member: int, query: int) -> None:
    work.group[member] = query
    source, target = work.codes[query].view(np.float32), work.group_codes[member].view(np.float32)
    whole = len(source) - len(source) % LANES
    for at in range(0, whole, LANES):
        store(target, at, load(source, at))
    for at in range(whole, len(source)):
        target[at] = source[at]
    work.group_terms[member, 0] = work.terms[query, 0]
    work.group_terms[member, 1] = work.terms[query, 1]


@step
def _sift(
    rows: Any, coded: Coded, first: int, end: int, member: int, request: Any, work: Any, ranks: Any
) -> None:
    """Shortlist the rows in these slots whose bounds reach the bar of one query of the group."""
    query, bounds, lists = work.group[member], work.bounds[member], work.lists
    offset, slack = work.offsets[query], work.group_terms[member, 1]
    for at in range(first, end, LANES):
        ceilings = load(bounds, at - first) + fill(bounds, offset)
        if not request.cosine:
            ceilings = ceilings * load(coded.lengths, at)
        passed = at_least(ceilings, lists.bars[query])
        while passed:
            slot = at + lowest_bit(passed)
            passed &= passed - 1
            length = np.float32(1) if request.cosine else coded.lengths[slot]
            ceiling, number = bounds[slot - first] + offset, coded.numbers[slot]
            if ceiling * length < lists.bars[query] or number < 0:
                continue
            if competes(request.sieve, query, number):
                floor = ceiling - np.float32(2) * (
                    slack * coded.panels.units[slot] + _rounding(coded)
                )
                if shortlist.add(lists, query, number, floor * length, ceiling * length):
                    settle(lists, query, lists.numbers.shape[1] // 2, rows, request, ranks)


@step
def _fetch_cell(coded: Coded, first: int, end: int) -> None:
    """Start on each stream of a cell's bytes, and on each page, where the hardware would stall."""
    panels, end = coded.panels, min(end, first + STRETCH)
    for slot in range(first, end, LANES):
        prefetch(panels.starts, slot)
        prefetch(panels.units, slot)
        prefetch(panels.biases, slot)
        prefetch(coded.lengths, slot)
        prefetch(coded.numbers, slot)
    slot_bytes = panels.codes.strides[0] // PANEL_WIDTH
    for at in range(first * slot_bytes, end * slot_bytes, FETCH_BYTES):
        prefetch(panels.codes, at)


@kernel
def _scan_marked(
    rows: Any, coded: Coded, edges: Any, request: Request, work: Workspace, ranks: Any
) -> None:
    """Probe every marked cell, and clear its marks."""
    n_words, n_marked = work.marks.shape[1], 0
    for cell in range(len(work.marks)):
        work.cells[n_marked], marked = cell, 0
        for word in range(n_words):
            marked |= work.marks[cell, word]
        n_marked += marked != 0
    for position in range(n_marked):
        cell, upcoming = work.cells[position], work.cells[min(position + 1, n_marked - 1)]
        _fetch_cell(coded, edges[upcoming], edges[upcoming + 1])
        marks, word = work.marks[cell], 0
        while word < n_words:
            n_members = 0
            while word < n_words and n_members < GROUP:
                if marks[word]:
                    _join_group(work, n_members, 64 * word + lowest_bit(marks[word]))
                    marks[word] &= marks[word] - 1
                    n_members += 1
                else:
                    word += 1
            if not n_members:
                break
            for first in range(edges[cell], edges[cell + 1], STRETCH):
                end = min(first + STRETCH, edges[cell + 1])
                panels = stretch_of(coded.panels, first, end)
                multiply(work.group_codes, work.group_terms, n_members, panels, work.bounds)
                for member in range(n_members):
                    _sift(rows, coded, first, end, member, request, work, ranks)


@step
def _mark_first_cells(router: Router, query: int, n_first: int, work: Workspace) -> None:
    scores, best = work.promise[query], work.cells[:n_first]
    best[:] = VACANT
    for at in range(0, len(work.marks), LANES):
        lanes = (load(scores, at) + fill(scores, work.offsets[query])) * load(
            router.means.lengths, at
        )
        store(scores, at, lanes)
        hopes = lanes + fill(scores, FIRST_REACH) * load(router.spreads, at)
        passed = at_least(hopes, score_of(best[0]))
        while passed:
            cell = at + lowest_bit(passed)
            passed &= passed - 1
            if cell < len(work.marks):
                hope = scores[cell] + FIRST_REACH * router.spreads[cell]
                keep_if_better(best, rank_of(hope, cell))
    for rank in best:
        _mark(work, number_of(rank), query)
        scores[number_of(rank)] = np.nan


@step
def _mark_promising_cells(router: Router, query: int, reach: float, work: Workspace) -> None:
    """Turn the means' scores into each cell's promise. It stays NaN for the first cells."""
    promise, bar = work.promise[query], work.lists.bars[query]
    for at in range(0, len(work.marks), LANES):
        lanes = (load(promise, at) - fill(promise, bar)) / load(router.spreads, at)
        store(promise, at, lanes)
        passed = at_least(lanes, np.float32(-reach))
        while passed:
            cell = at + lowest_bit(passed)
            passed &= passed - 1
            if cell < len(work.marks) and not np.isnan(promise[cell]):
                _mark(work, cell, query)


@kernel
def scan_everything(
    rows: Any, coded: Coded, edges: Any, caution: float, request: Any, work: Workspace, ranks: Any
) -> None:
    """With a `caution` of 1 this is exact. `ranks` may hold hits from other rows."""
    shortlist.reset(work.lists, request, ranks)
    _code_queries(request, coded, caution, work)
    for cell in range(len(work.marks)):
        for query in range(len(ranks)):
            _mark(work, cell, query)
    _scan_marked(rows, coded, edges, request, work, ranks)
    for query in range(len(ranks)):
        settle(work.lists, query, 0, rows, request, ranks)


@kernel
def scan_nearby(
    rows: Any,
    coded: Coded,
    edges: Any,
    router: Router,
    caution: float,
    efforts: Any,
    request: Request,
    work: Workspace,
    ranks: Any,
) -> None:
    """Probe a query's first few cells to set its bar, then each cell that comes within reach of it.

    A query's effort is its number of first cells, and its reach in spreads.
    """
    shortlist.reset(work.lists, request, ranks)
    _code_queries(request, router.means, caution, work)
    means = stretch_of(router.means.panels, 0, (len(work.marks) + LANES - 1) & -LANES)
    for first in range(0, len(ranks), GROUP):
        n_members = min(GROUP, len(ranks) - first)
        multiply(work.codes[first:], work.terms[first:], n_members, means, work.promise[first:])
        for query in range(first, first + n_members):
            _mark_first_cells(router, query, int(efforts[query, 0]), work)
    _code_queries(request, coded, caution, work)
    _scan_marked(rows, coded, edges, request, work, ranks)
    for query in range(len(ranks)):
        _mark_promising_cells(router, query, efforts[query, 1], work)
    _scan_marked(rows, coded, edges, request, work, ranks)
    for query in range(len(ranks)):
        settle(work.lists, query, 0, rows, request, ranks)
