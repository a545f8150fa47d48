"""The index of dense rows: how it is built, and how it chooses a scan for each request."""

from typing import NamedTuple, Self

import numpy as np

from spherule.engine.arrays import Dense, PerRow
from spherule.engine.monitor import Monitor
from spherule.engine.neighbours.cells import label_rows
from spherule.engine.options import Metric
from spherule.engine.search.calibration import Calibration, Tuning, first_probes, query_sets_for
from spherule.engine.search.cells import CodedCells, Router, router_for
from spherule.engine.search.request import Request
from spherule.engine.search.scan import scan_everything, scan_nearby
from spherule.engine.search.top_k import Heaps, score_all
from spherule.engine.simd.codes import MAX_COLUMNS
from spherule.engine.simd.threads import Threads

N_HELD_OUT = 1500  # Rows that serve as queries in the calibration.
MAX_FLAT_ROWS = 10_000  # Up to here, an exact scan of all codes is nearly as fast as probing.
FLOAT_COST = 3  # Reading a row's floats takes about this many times as long as its codes.
# Coding the rows for the tile pays off with enough queries, and enough rows for bounds to rule out.
MANY_QUERIES, ROWS_PER_HIT = 16, 20
MAX_CODED_VALUES = 2**26  # Bounds the memory that the codes take at once.
FLOAT_WORK = 16  # The cost of a float64 multiply-add, in multiply-adds of the tile.


class DenseIndex(NamedTuple):
    cells: CodedCells | None = None  # None if the rows are too wide to code, or not worth coding.
    inner_product: Tuning | None = None
    cosine: Tuning | None = None

    @classmethod
    def calibrated(
        cls,
        rows: Dense,
        lengths: PerRow,
        samples: Dense | None,
        rng: np.random.Generator,
        threads: Threads,
        monitor: Monitor,
    ) -> Self:
        """An index that probes cells, tuned on rows that the cells were not fitted to."""
        nonzero = np.flatnonzero(lengths)
        held_out = rng.choice(nonzero, min(N_HELD_OUT, len(nonzero) // 4), replace=False)
        # Inner products rank rows of nearly equal length much as cosines do.
        equally_long = bool(lengths.max() <= 1.01 * lengths[nonzero].min())
        with monitor.stage("grouping"):
            eligible = np.setdiff1d(nonzero, held_out, assume_unique=True)
            metric: Metric = "cosine" if equally_long else "inner_product"
            labels = label_rows(rows, eligible, metric, rng, threads)
            monitor.advance(0.6, 0, None)
            cells = CodedCells.of(rows, labels, threads)
        with monitor.stage("calibrating"):
            queries = query_sets_for(rows, labels, held_out, samples, rng)
            tunings: list[Tuning] = []
            for cosine in (False, True):
                monitor.advance(0.85 if cosine else 0.7, 0, None)
                router = router_for(rows, labels, lengths, cosine, threads)
                if cosine and equally_long:
                    tunings.append(tunings[0]._replace(router=router))
                else:
                    calibration = Calibration(rows, cells, labels, router, cosine, threads)
                    tunings.append(calibration.tune(queries))
        return cls(cells, *tunings)

    def for_this_processor(self) -> Self:
        """Adapt an index that was saved on a processor with another instruction set."""

        def adapted(tuning: Tuning) -> Tuning:
            means, spreads = tuning.router
            return tuning._replace(router=Router(means.for_this_processor(), spreads))

        cells = self.cells and self.cells._replace(coded=self.cells.coded.for_this_processor())
        return type(self)(cells, *(tuning and adapted(tuning) for tuning in self[1:]))

    def search(
        self, rows: Dense, request: Request, recall: float, threads: Threads, out_heaps: Heaps
    ) -> None:
        tuning, n_rows = self.cosine if request.cosine else self.inner_product, len(rows)
        # The last hit that passes the mask ranks about this far down among all rows.
        depth = request.top_k * n_rows / request.n_matches
        radius, share = tuning.radius(recall, request.top_k, depth) if tuning else (np.inf, 1.0)
        if not self.cells or FLOAT_COST * request.n_matches < share * n_rows:
            _scan_rows(rows, request, threads, out_heaps)
        elif not tuning or share == 1:
            scan_everything(rows, self.cells, request, threads, out_heaps)
        else:
            n_cells = len(self.cells.edges) - 1
            probing = np.empty((len(out_heaps), 2))
            probing[:, 0] = first_probes(tuning.n_first, depth, n_rows, n_cells)
            probing[:, 1] = radius
            if len(request.filter.edges):  # At worst, the excluded rows are a query's best.
                for query, n_excluded in enumerate(np.diff(request.filter.edges).tolist()):
                    deepest = depth + n_excluded
                    probing[query, 0] = first_probes(tuning.n_first, deepest, n_rows, n_cells)
                    probing[query, 1] = tuning.radius(recall, request.top_k, deepest)[0]
            settings = tuning.router, tuning.error_scale, probing
            scan_nearby(rows, self.cells, *settings, request, threads, out_heaps)


def _scan_rows(rows: Dense, request: Request, threads: Threads, out_heaps: Heaps) -> None:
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
