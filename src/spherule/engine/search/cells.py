"""Dense rows grouped into cells and coded, and the searches that run over them."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.fit.driver import fit
from spherule.engine.options import FitOptions
from spherule.engine.search import scan
from spherule.engine.search.coded import Coded, code_rows
from spherule.engine.search.ranks import Ranks
from spherule.engine.search.request import Request
from spherule.engine.search.scan import Router, Workspace
from spherule.engine.simd.jit import frozen
from spherule.engine.simd.threads import Threads
from spherule.engine.simd.tile import PANEL_WIDTH

CELLS_BY_ROOT = 4  # Cells, over the square root of the rows.
LEAST_CELL = 64  # Rows, on average. A cell is padded to whole panels, so smaller ones waste bytes.
SAMPLE_PER_CELL = 48
FLAT_CELL = 512  # Rows that are scanned for all queries together when every row is searched.
VALUES_PER_BLOCK = 2**22
WORKSPACE_VALUES = 2**23
BLOCK_WORK = 2**36  # Multiply-adds: about half a second between two reports of progress.
MOST_REUSED_HITS = 1000


class Cells(NamedTuple):
    coded: Coded
    edges: NDArray[np.int64]  # Cell c takes the slots from edges[c] to edges[c + 1].

    @classmethod
    def of(cls, rows: NDArray[Any], labels: NDArray[np.integer], threads: Threads) -> "Cells":
        sizes = np.bincount(labels)
        edges = np.cumsum([0, *(-(-sizes // PANEL_WIDTH) * PANEL_WIDTH)])
        gaps = edges[:-1] - (np.cumsum(sizes) - sizes)
        numbers = np.full(edges[-1], -1)
        numbers[np.arange(len(labels)) + np.repeat(gaps, sizes)] = labels.argsort(kind="stable")
        return cls(code_rows(rows, numbers, threads), frozen(edges))

    @classmethod
    def flat(cls, rows: NDArray[Any], numbers: NDArray[np.int64], threads: Threads) -> "Cells":
        """Some rows as they come, for searches that scan them all."""
        edges = np.arange(0, len(numbers) + FLAT_CELL, FLAT_CELL)
        edges[-1] = -(-len(numbers) // PANEL_WIDTH) * PANEL_WIDTH
        return cls(code_rows(rows, numbers, threads), frozen(edges))

    def scan_everything(
        self, rows: Any, request: Request, threads: Threads, ranks: Ranks, caution: float = 1.0
    ) -> None:
        def run(block: Any, part: Request, work: Workspace) -> None:
            scan.scan_everything(rows, *self, caution, part, work, ranks[block])

        self._share(run, request, threads, 0)

    def scan_nearby(
        self,
        rows: Any,
        router: Router,
        caution: float,
        efforts: NDArray[np.float64],
        request: Request,
        threads: Threads,
        ranks: Ranks,
        out_promise: NDArray[np.float32] | None = None,
    ) -> None:
        def run(block: Any, part: Request, work: Workspace) -> None:
            scan.scan_nearby(rows, *self, router, caution, efforts[block], part, work, ranks[block])
            if out_promise is not None:
                out_promise[block] = work.promise[: len(part.lengths), : out_promise.shape[1]]

        self._share(run, request, threads, len(router.spreads))

    def _share(
        self,
        run: Callable[[Any, Request, Workspace], None],
        request: Request,
        threads: Threads,
        width: int,
    ) -> None:
        """Make as few blocks of queries as threads and memory allow, since each reads the cells."""
        n_queries, n_columns = request.queries.shape
        sizes = request.top_k, n_columns, len(self.edges) - 1, width
        if n_queries == 1 and request.top_k <= MOST_REUSED_HITS:
            return run(..., request, _reused.workspace(1, *sizes))

        def run_block(first: int) -> None:
            block = slice(first, min(first + size, n_queries))
            run(block, request.part(block), scan.workspace(block.stop - first, *sizes))

        work = (4 * width or len(self.coded.numbers)) * n_columns
        n_threads = threads.useful(n_queries * work)
        most = 1 + WORKSPACE_VALUES // (width + n_columns + 10 * request.top_k)
        most = min(most, max(BLOCK_WORK // work, scan.GROUP))
        size = math.ceil(n_queries / (n_threads * math.ceil(n_queries / most / n_threads)))
        threads.map(run_block, range(0, n_queries, size))
        return None


class _Reused(threading.local):
    """A single query takes about as long as allocating its workspace, so each thread keeps some."""

    def __init__(self) -> None:
        self.workspace = lru_cache(8)(scan.workspace)


_reused = _Reused()


def label_rows(
    rows: NDArray[Any],
    lengths: NDArray[np.float64],
    held_out: NDArray[np.int64],
    rng: np.random.Generator,
    threads: Threads,
) -> NDArray[np.int64]:
    """Each row's cell, by a fit to a sample that leaves `held_out` out. No cell is empty."""
    n_cells = max(min(round(CELLS_BY_ROOT * math.sqrt(len(rows))), len(rows) // LEAST_CELL), 1)
    eligible = np.setdiff1d(np.flatnonzero(lengths), held_out, assume_unique=True)
    n_sampled = min(SAMPLE_PER_CELL * n_cells, len(rows) // 2, len(eligible))
    sample = rows[np.sort(rng.choice(eligible, n_sampled, replace=False))]
    options = FitOptions(
        n_clusters=min(n_cells, n_sampled),
        metric="cosine" if equally_long(lengths) else "inner_product",
        random_state=int(rng.integers(2**32)),
    )
    centroids = fit(
        sample, options, n_threads=threads.limit, on_progress=lambda _: threads.heartbeat()
    ).centroids
    size = 1 + VALUES_PER_BLOCK // rows.shape[1]
    labels = threads.map(
        lambda first: centroids.assign(rows[first : first + size], 1).labels,
        range(0, len(rows), size),
    )
    return np.unique(np.concatenate(labels), return_inverse=True)[1]  # Zero rows make a cell.


def equally_long(lengths: NDArray[np.float64]) -> bool:
    """Whether inner products rank the rows much as cosines do."""
    return bool(lengths.max() <= 1.01 * lengths[lengths > 0].min())


def router_for(
    rows: NDArray[Any], labels: NDArray[np.int64], lengths: Any, cosine: bool, threads: Threads
) -> Router:
    sizes, factors = np.bincount(labels), np.ones(len(rows))
    if cosine:
        factors /= lengths.clip(min=np.finfo(rows.dtype).tiny)
    shares = (factors / sizes[labels]).astype(rows.dtype)
    means = sparse.csc_array((shares, labels, np.arange(len(rows) + 1))) @ rows
    squares = np.bincount(labels, (factors * lengths) ** 2) / sizes
    variances = squares - np.square(means, dtype=np.float64).sum(axis=1)
    coded = code_rows(means, np.arange(len(means)), threads)
    spreads = np.ones(len(coded.numbers), np.float32)
    spreads[: len(means)] = np.sqrt(np.maximum(variances, 1e-6 * squares)).clip(1e-37, 1e37)
    return Router(coded, frozen(spreads))
