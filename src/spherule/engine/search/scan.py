"""The two scans of coded rows. A cell is read once for all the queries that probe it.

A query visits its cells in ascending order, and no query affects another, so it gets the same hits
alone and in any batch. Its threshold is a lower bound on the score of its `top_k`-th hit.
"""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Dense, Floats, Integers, Vector
from spherule.engine.rows.dense.kernels import WIDE, dot
from spherule.engine.search.cells import CodedCells, CodedRows, Router
from spherule.engine.search.request import Request, is_allowed
from spherule.engine.search.top_k import (
    EMPTY,
    Heaps,
    Shortlists,
    add_candidate,
    empty_shortlists,
    keep_if_better,
    key_of,
    number_of,
    rerank,
    reset_shortlists,
    score_of,
)
from spherule.engine.simd.codes import RowCodes, RowTerms, encode_row, multiply, slice_panels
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
from spherule.engine.simd.threads import Threads
from spherule.engine.simd.tile import PANEL_WIDTH, TILE_ROWS

GROUP_SIZE, SLOTS_AT_ONCE = 6 * TILE_ROWS, 128  # Queries and slots whose bounds fit the L1 cache.
PREFETCH_BYTES = 1024
SPREAD_BONUS = 0.25  # The first probes go to the highest `mean's score + SPREAD_BONUS * spread`.
WORKSPACE_VALUES = 2**23
BLOCK_WORK = 2**36  # In multiply-adds. It leaves about half a second between progress reports.
MAX_REUSED_TOP_K = 1000

Probing = Annotated[Floats, "n_queries 2"]  # Each query's number of first probes, and its radius.


class Workspace(NamedTuple):
    """Scratch space for one block of queries."""

    lists: Shortlists
    direction: Vector  # The query that is being coded, at unit length.
    codes: RowCodes
    terms: RowTerms
    offsets: Floats  # What each query adds to the tile's results to bound its cosines.
    marks: Integers  # For each cell, one bit for each query that is to probe it.
    z_scores: Floats  # For each query and cell, `(mean's score - threshold) / spread`.
    group: Integers  # The queries that go through the tile together.
    group_codes: RowCodes
    group_terms: RowTerms
    bounds: Floats  # The tile's results for the group and the slots at hand.
    cells: NDArray[np.int64]  # First a heap of one query's best cells, then the marked cells.


def workspace(n_queries: int, top_k: int, n_columns: int, n_cells: int, width: int) -> Workspace:
    """`width` is the router's number of slots, or 0 for a scan of everything."""
    height, n_columns = padded(n_queries, TILE_ROWS), padded(n_columns)
    return Workspace(
        lists=empty_shortlists(n_queries, top_k),
        direction=np.empty(n_columns, np.float32),
        codes=aligned_zeros((height, n_columns), np.uint8),
        terms=np.zeros((height, 2), np.float32),
        offsets=np.empty(n_queries, np.float32),
        marks=np.zeros((n_cells, padded(n_queries, 64) // 64), np.int64),
        z_scores=np.empty((height, width), np.float32),
        group=np.empty(GROUP_SIZE, np.int64),
        group_codes=aligned_zeros((GROUP_SIZE, n_columns), np.uint8),
        group_terms=np.zeros((GROUP_SIZE, 2), np.float32),
        bounds=aligned_zeros((GROUP_SIZE, SLOTS_AT_ONCE), np.float32),
        cells=np.empty(n_cells, np.int64),
    )


class _PerThread(threading.local):
    """Allocating a workspace takes as long as a single query, so each thread keeps a few."""

    def __init__(self) -> None:
        self.workspace = lru_cache(8)(workspace)


_per_thread = _PerThread()
BlockScan = Callable[[slice, Request, Workspace], None]


def scan_everything(
    rows: Dense,
    cells: CodedCells,
    request: Request,
    threads: Threads,
    out_heaps: Heaps,
    error_scale: float = 1.0,
) -> None:
    """Exact if `error_scale` is 1. The heaps may already hold hits from other rows."""

    def run(block: slice, part: Request, scratch: Workspace) -> None:
        _scan_everything(rows, cells, error_scale, part, scratch, out_heaps[block])

    _run_in_blocks(run, cells, request, threads, 0)


def scan_nearby(
    rows: Dense,
    cells: CodedCells,
    router: Router,
    error_scale: float,
    probing: Probing,
    request: Request,
    threads: Threads,
    out_heaps: Heaps,
    out_z_scores: Floats | None = None,
) -> None:
    """Probe each query's best few cells to set its threshold, and then every cell in its radius.

    A cell is in the radius if its mean scores at most that many spreads below the threshold.
    """

    def run(block: slice, part: Request, scratch: Workspace) -> None:
        settings = router, error_scale, probing[block]
        _scan_nearby(rows, cells, *settings, part, scratch, out_heaps[block])
        if out_z_scores is not None:
            out_z_scores[block] = scratch.z_scores[: len(part.lengths), : out_z_scores.shape[1]]

    _run_in_blocks(run, cells, request, threads, len(router.spreads))


def _run_in_blocks(
    run: BlockScan, cells: CodedCells, request: Request, threads: Threads, width: int
) -> None:
    """Use as few blocks of queries as threads and memory allow, since each reads the cells."""
    n_queries, n_columns = request.queries.shape
    sizes = request.top_k, n_columns, len(cells.edges) - 1, width
    if n_queries == 1 and request.top_k <= MAX_REUSED_TOP_K:
        run(slice(1), request, _per_thread.workspace(1, *sizes))
        return

    def run_block(first: int) -> None:
        block = slice(first, min(first + size, n_queries))
        run(block, request.part(block), workspace(block.stop - first, *sizes))

    work = (4 * width or len(cells.coded.numbers)) * n_columns
    n_threads = threads.useful(n_queries * work)
    max_size = 1 + WORKSPACE_VALUES // (width + n_columns + 10 * request.top_k)
    max_size = min(max_size, max(BLOCK_WORK // work, GROUP_SIZE))
    size = math.ceil(n_queries / (n_threads * math.ceil(n_queries / max_size / n_threads)))
    threads.map(run_block, range(0, n_queries, size))


@step
def _rounding(coded: CodedRows) -> np.float32:
    """The most that float32 arithmetic can move a bound on a cosine."""
    return np.float32((4 * len(coded.centre) + 64) * 2.0**-23)


@kernel
def _code_queries(
    request: Request, coded: CodedRows, error_scale: float, scratch: Workspace
) -> None:
    for query in range(len(request.queries)):
        vector, scale = request.queries[query], fill(WIDE, 1 / request.lengths[query])
        for at in range(0, len(vector), LANES):
            store(scratch.direction, at, load_tail(vector, at) * scale)
        codes, terms = scratch.codes[query], scratch.terms[query]
        encode_row(scratch.direction, coded.centre, coded.panels, error_scale, codes, terms)
        scratch.offsets[query] = dot(scratch.direction, coded.centre) + _rounding(coded)


@step
def _mark(scratch: Workspace, cell: int, query: int) -> None:
    scratch.marks[cell, query >> 6] |= 1 << (query & 63)


@step
def _join_group(scratch: Workspace, member: int, query: int) -> None:
    scratch.group[member] = query
    source = scratch.codes[query].view(np.float32)
    target = scratch.group_codes[member].view(np.float32)
    whole = len(source) - len(source) % LANES
    for at in range(0, whole, LANES):
        store(target, at, load(source, at))
    for at in range(whole, len(source)):
        target[at] = source[at]
    scratch.group_terms[member, 0] = scratch.terms[query, 0]
    scratch.group_terms[member, 1] = scratch.terms[query, 1]


@step
def _shortlist_slots(
    rows: Dense,
    coded: CodedRows,
    slots: tuple[int, int],
    member: int,
    request: Request,
    scratch: Workspace,
    out_heaps: Heaps,
) -> None:
    """For one member of the group, shortlist the rows whose upper bounds reach its threshold."""
    query, bounds, lists = scratch.group[member], scratch.bounds[member], scratch.lists
    (first, end), offset, slack = slots, scratch.offsets[query], scratch.group_terms[member, 1]
    for at in range(first, end, LANES):
        uppers = load(bounds, at - first) + fill(bounds, offset)
        if not request.cosine:
            uppers = uppers * load(coded.lengths, at)
        passed = at_least(uppers, lists.thresholds[query])
        while passed:
            slot = at + lowest_bit(passed)
            passed &= passed - 1
            length = np.float32(1) if request.cosine else coded.lengths[slot]
            upper, number = bounds[slot - first] + offset, coded.numbers[slot]
            if upper * length < lists.thresholds[query] or number < 0:
                continue
            if is_allowed(request.filter, query, number):
                error = slack * coded.panels.units[slot] + _rounding(coded)
                lower = upper - np.float32(2) * error
                if add_candidate(lists, query, number, lower * length, upper * length):
                    rerank(lists, query, lists.numbers.shape[1] // 2, rows, request, out_heaps)


@step
def _prefetch_cell(coded: CodedRows, first: int, end: int) -> None:
    """Prefetch the start of each array and page of a cell, where the hardware would stall."""
    panels, end = coded.panels, min(end, first + SLOTS_AT_ONCE)
    for slot in range(first, end, LANES):
        prefetch(panels.starts, slot)
        prefetch(panels.units, slot)
        prefetch(panels.biases, slot)
        prefetch(coded.lengths, slot)
        prefetch(coded.numbers, slot)
    slot_bytes = panels.codes.strides[0] // PANEL_WIDTH
    for at in range(first * slot_bytes, end * slot_bytes, PREFETCH_BYTES):
        prefetch(panels.codes, at)


@kernel
def _scan_marked(
    rows: Dense, cells: CodedCells, request: Request, scratch: Workspace, out_heaps: Heaps
) -> None:
    """Probe every marked cell, and clear its marks."""
    coded, edges = cells
    codes, terms = scratch.group_codes, scratch.group_terms
    n_words, n_marked = scratch.marks.shape[1], 0
    for cell in range(len(scratch.marks)):
        scratch.cells[n_marked], marked = cell, 0
        for word in range(n_words):
            marked |= scratch.marks[cell, word]
        n_marked += marked != 0
    for position in range(n_marked):
        cell, upcoming = scratch.cells[position], scratch.cells[min(position + 1, n_marked - 1)]
        _prefetch_cell(coded, edges[upcoming], edges[upcoming + 1])
        marks, word = scratch.marks[cell], 0
        while word < n_words:
            n_members = 0
            while word < n_words and n_members < GROUP_SIZE:
                if marks[word]:
                    _join_group(scratch, n_members, 64 * word + lowest_bit(marks[word]))
                    marks[word] &= marks[word] - 1
                    n_members += 1
                else:
                    word += 1
            if not n_members:
                break
            for first in range(edges[cell], edges[cell + 1], SLOTS_AT_ONCE):
                end = min(first + SLOTS_AT_ONCE, edges[cell + 1])
                panels = slice_panels(coded.panels, first, end)
                multiply(codes, terms, n_members, panels, scratch.bounds)
                for member in range(n_members):
                    _shortlist_slots(rows, coded, (first, end), member, request, scratch, out_heaps)


@step
def _mark_first_cells(router: Router, query: int, n_first: int, scratch: Workspace) -> None:
    """Turn the tile's results into the means' scores, and mark the `n_first` best cells."""
    scores, best = scratch.z_scores[query], scratch.cells[:n_first]
    best[:] = EMPTY
    for at in range(0, len(scratch.marks), LANES):
        cosines = load(scores, at) + fill(scores, scratch.offsets[query])
        lanes = cosines * load(router.means.lengths, at)
        store(scores, at, lanes)
        priorities = lanes + fill(scores, SPREAD_BONUS) * load(router.spreads, at)
        passed = at_least(priorities, score_of(best[0]))
        while passed:
            cell = at + lowest_bit(passed)
            passed &= passed - 1
            if cell < len(scratch.marks):
                priority = scores[cell] + SPREAD_BONUS * router.spreads[cell]
                keep_if_better(best, key_of(priority, cell))
    for key in best:
        _mark(scratch, number_of(key), query)
        scores[number_of(key)] = np.nan


@step
def _mark_cells_in_radius(router: Router, query: int, radius: float, scratch: Workspace) -> None:
    """Turn the means' scores into z-scores. The first probes are done, and stay NaN."""
    z_scores, threshold = scratch.z_scores[query], scratch.lists.thresholds[query]
    for at in range(0, len(scratch.marks), LANES):
        lanes = (load(z_scores, at) - fill(z_scores, threshold)) / load(router.spreads, at)
        store(z_scores, at, lanes)
        passed = at_least(lanes, np.float32(-radius))
        while passed:
            cell = at + lowest_bit(passed)
            passed &= passed - 1
            if cell < len(scratch.marks) and not np.isnan(z_scores[cell]):
                _mark(scratch, cell, query)


@kernel
def _scan_everything(
    rows: Dense,
    cells: CodedCells,
    error_scale: float,
    request: Request,
    scratch: Workspace,
    out_heaps: Heaps,
) -> None:
    reset_shortlists(scratch.lists, request, out_heaps)
    _code_queries(request, cells.coded, error_scale, scratch)
    for cell in range(len(scratch.marks)):
        for query in range(len(out_heaps)):
            _mark(scratch, cell, query)
    _scan_marked(rows, cells, request, scratch, out_heaps)
    for query in range(len(out_heaps)):
        rerank(scratch.lists, query, 0, rows, request, out_heaps)


@kernel
def _scan_nearby(
    rows: Dense,
    cells: CodedCells,
    router: Router,
    error_scale: float,
    probing: Probing,
    request: Request,
    scratch: Workspace,
    out_heaps: Heaps,
) -> None:
    reset_shortlists(scratch.lists, request, out_heaps)
    _code_queries(request, router.means, error_scale, scratch)
    means = slice_panels(router.means.panels, 0, (len(scratch.marks) + LANES - 1) & -LANES)
    for first in range(0, len(out_heaps), GROUP_SIZE):
        n_members = min(GROUP_SIZE, len(out_heaps) - first)
        codes, terms = scratch.codes[first:], scratch.terms[first:]
        multiply(codes, terms, n_members, means, scratch.z_scores[first:])
        for query in range(first, first + n_members):
            _mark_first_cells(router, query, int(probing[query, 0]), scratch)
    _code_queries(request, cells.coded, error_scale, scratch)
    _scan_marked(rows, cells, request, scratch, out_heaps)
    for query in range(len(out_heaps)):
        _mark_cells_in_radius(router, query, probing[query, 1], scratch)
    _scan_marked(rows, cells, request, scratch, out_heaps)
    for query in range(len(out_heaps)):
        rerank(scratch.lists, query, 0, rows, request, out_heaps)
