"""The index of dense rows: how it is built, and which way it answers a request."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.monitor import Monitor
from spherule.engine.search.calibration import (
    DEPTHS,
    N_HELD_OUT,
    RECALLS,
    Calibration,
    Tuning,
    first_cells,
    trials_for,
)
from spherule.engine.search.cells import Cells, equally_long, label_rows, router_for
from spherule.engine.search.exact import scan_rows
from spherule.engine.search.ranks import Ranks
from spherule.engine.search.request import Request
from spherule.engine.simd.codes import MAX_COLUMNS
from spherule.engine.simd.threads import Threads

SCORES = ("inner_product", "cosine")
FEW_ROWS = 10_000  # Up to here a scan of every row's codes is exact, and nearly as fast.
FLOAT_COST = 3  # Reading a row's floats takes about this many times as long as its codes.


class DenseIndex(NamedTuple):
    cells: Cells | None = None  # Rows that are too wide to code have none.
    inner_product: Tuning | None = None
    cosine: Tuning | None = None

    @classmethod
    def of(
        cls,
        rows: NDArray[Any],
        lengths: NDArray[np.float64],
        samples: NDArray[Any] | None,
        rng: np.random.Generator,
        threads: Threads,
        monitor: Monitor,
    ) -> "DenseIndex":
        if rows.shape[1] > MAX_COLUMNS or not len(rows):
            return cls()
        if np.count_nonzero(lengths) <= FEW_ROWS:
            return cls(Cells.flat(rows, np.arange(len(rows)), threads))
        return cls.calibrated(rows, lengths, samples, rng, threads, monitor)

    @classmethod
    def calibrated(
        cls,
        rows: NDArray[Any],
        lengths: NDArray[np.float64],
        samples: NDArray[Any] | None,
        rng: np.random.Generator,
        threads: Threads,
        monitor: Monitor,
    ) -> "DenseIndex":
        directed = np.flatnonzero(lengths)
        held_out = rng.choice(directed, min(N_HELD_OUT, len(directed) // 4), replace=False)
        with monitor.stage("grouping"):
            labels = label_rows(rows, lengths, held_out, rng, threads)
            monitor.advance(0.6, 0, None)
            cells = Cells.of(rows, labels, threads)
        with monitor.stage("calibrating"):
            trials = trials_for(rows, labels, held_out, samples, rng)
            tunings: list[Tuning] = []
            for cosine in (False, True):
                monitor.advance(0.85 if cosine else 0.7, 0, None)
                router = router_for(rows, labels, lengths, cosine, threads)
                tunings.append(
                    tunings[0]._replace(router=router)
                    if cosine and equally_long(lengths)
                    else Calibration(rows, cells, labels, router, cosine, threads).tune(trials)
                )
        return cls(cells, *tunings)

    def curve(self) -> list[dict[str, Any]]:
        return [
            {
                "score": score,
                "top_k": top_k,
                "asked": asked,
                "recall": round(tuning.recalls.item(row, column), 4),
                "scanned": round(tuning.scanned.item(row, column), 5),
            }
            for score in SCORES
            if (tuning := getattr(self, score))
            for row, top_k in enumerate(DEPTHS)
            for column, asked in enumerate(RECALLS)
        ]

    def search(
        self, rows: NDArray[Any], request: Request, recall: float, threads: Threads, ranks: Ranks
    ) -> None:
        tuning, n_rows = self.cosine if request.cosine else self.inner_product, len(rows)
        # Among all rows, the last hit that passes a mask lies about this far down.
        depth = request.top_k * n_rows / request.n_matches
        reach, share = tuning.reach(recall, request.top_k, depth) if tuning else (np.inf, 1.0)
        if not self.cells or FLOAT_COST * request.n_matches < share * n_rows:
            scan_rows(rows, request, threads, ranks)
        elif not tuning or share == 1:
            self.cells.scan_everything(rows, request, threads, ranks)
        else:
            n_cells = len(self.cells.edges) - 1
            efforts = np.empty((len(ranks), 2))
            efforts[:, 0], efforts[:, 1] = (
                first_cells(tuning.n_first, depth, n_rows, n_cells),
                reach,
            )
            if len(request.sieve.edges):  # At worst, the excluded rows are a query's best.
                for query, n_excluded in enumerate(np.diff(request.sieve.edges).tolist()):
                    deepest = depth + n_excluded
                    efforts[query, 0] = first_cells(tuning.n_first, deepest, n_rows, n_cells)
                    efforts[query, 1] = tuning.reach(recall, request.top_k, deepest)[0]
            router, caution = tuning.router, tuning.caution
            self.cells.scan_nearby(rows, router, caution, efforts, request, threads, ranks)
