"""Measures how far a search must reach for each recall and `top_k`.

A true hit is found exactly when its cell's promise is within reach. So one search of the first
cells, beside the true hits, gives the recall at every reach.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.search.cells import Cells
from spherule.engine.search.ranks import hits_of, vacant_ranks
from spherule.engine.search.request import Exclude, Request, request_for
from spherule.engine.search.scan import Router
from spherule.engine.simd.threads import Threads

DEPTHS = (1, 3, 10, 30, 100)  # Values of top_k.
RECALLS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995)
N_HELD_OUT, N_STRANGERS = 1500, 400
ENOUGH_SAMPLES, MOST_SAMPLES = 200, 2000
STANDARD_ERRORS = 2.0  # A recall is met by this margin.
MOST_DENIED = 2000  # Rows. Only a cell of copies holds many more.
MOST_FIRST_CELLS = 32
HASTY_DEVIATIONS = 2.5  # Of the codes' rounding noise, where the proven bound takes sqrt(2 * dim).


class Trial(NamedTuple):
    """Queries of one kind."""

    queries: NDArray[Any]
    exclude: Exclude | None = None
    margin: float = STANDARD_ERRORS


class Tuning(NamedTuple):
    """How to search by one score. Its tables are DEPTHS x RECALLS."""

    router: Router
    caution: float  # The share of the proven bound on rounding that a search allows for.
    n_first: int  # Cells that set the bar for a shallow query.
    reaches: NDArray[np.float64]  # Infinite where only an exact search is known to do.
    recalls: NDArray[np.float64]  # As measured on the first kind of query,
    scanned: NDArray[np.float64]  # and the share of the rows that it scanned.

    def reach(self, recall: float, shallowest: float, deepest: float) -> tuple[float, float]:
        """A reach that serves every depth in this range, and about the share that it scans."""
        if (level := bisect.bisect_left(RECALLS, recall)) == len(RECALLS):
            return math.inf, 1.0
        first = bisect.bisect_right(DEPTHS, shallowest) - 1
        last = min(bisect.bisect_left(DEPTHS, deepest), len(DEPTHS) - 1)
        share = self.scanned.item(last, level) * math.sqrt(deepest / DEPTHS[last])
        return max(self.reaches[first : last + 1, level].tolist()), min(share, 1.0)


def first_cells(n_first: int, depth: float, n_rows: int, n_cells: int) -> int:
    """How many cells set the bar for a query that wants hits down to this place among all rows."""
    return min(round(n_first * (1 + depth * n_cells / n_rows)), n_cells)


def trials_for(
    rows: NDArray[Any],
    labels: NDArray[np.int64],
    held_out: NDArray[np.int64],
    samples: Any,
    rng: np.random.Generator,
) -> list[Trial]:
    """The kinds of query that must all get their recall, the most typical first.

    Real queries often differ from the rows, as users' vectors do from items'. Without enough
    samples of them, others stand in: blends of rows, differences between rows, random directions,
    and rows that are denied their own cell, like a question on a subject that the rows lack.
    """
    trials = [Trial(rows[held_out], held_out[:, None])]
    if samples is not None:
        trials.insert(0, Trial(samples[rng.permutation(len(samples))[:MOST_SAMPLES]]))
    if samples is None or len(samples) < ENOUGH_SAMPLES:
        some = rows[rng.choice(held_out, (6, N_STRANGERS))].astype(np.float64)
        strangers = some[:4].mean(axis=0), some[4] - some[5], rng.standard_normal(some[0].shape)
        trials += [Trial(kind[kind.any(axis=1)]) for kind in strangers if kind.any()]
        orphans = held_out[: 2 * N_STRANGERS]
        order = labels.argsort(kind="stable")
        members = np.split(order, np.cumsum(np.bincount(labels)))
        # These are harder than any real queries that were measured, so they need no margin.
        trials.append(Trial(rows[orphans], [members[c][:MOST_DENIED] for c in labels[orphans]], 0))
    return trials


@dataclass(frozen=True)
class Calibration:
    """The measurements for one score."""

    rows: NDArray[Any]
    cells: Cells
    labels: NDArray[np.int64]
    router: Router
    cosine: bool
    threads: Threads

    def tune(self, trials: list[Trial]) -> Tuning:
        requests = [self._request(trial) for trial in trials]
        caution = self._least_caution(requests[0])
        truths = [self.labels[self._best(request, 2 * caution)] for request in requests]

        def tables(top_k: int, n_first: int, recalls: Sequence[float]) -> NDArray[np.float64]:
            """The reach, the measured recall and the share scanned, for each of `recalls`."""
            distances = [self._distances(request, top_k, n_first, caution) for request in requests]
            needs = [
                np.take_along_axis(cell_distances, true_cells[:, :top_k], axis=1)
                for cell_distances, true_cells in zip(distances, truths, strict=True)
            ]
            margins = (trial.margin for trial in trials)
            reaches = np.max(list(map(_least_reaches, needs, margins, repeat(recalls))), axis=0)
            shares, some = np.bincount(self.labels) / len(self.rows), distances[0][:300]
            return np.transpose([
                (reach, np.mean(needs[0] <= reach), np.mean(some <= reach, axis=0) @ shares)
                for reach in reaches
            ])  # fmt: skip

        # More first cells set a truer bar, which spares other cells. Stop when that no longer pays.
        n_first, least = 1, math.inf
        while n_first < MOST_FIRST_CELLS:
            if not (scanned := tables(10, 2 * n_first, [0.95])[2, 0]) < 0.95 * least:
                break
            n_first, least = 2 * n_first, scanned
        by_depth = np.stack([tables(top_k, n_first, RECALLS) for top_k in DEPTHS], axis=1)
        return Tuning(self.router, caution, n_first, *by_depth.copy())

    def _request(self, trial: Trial) -> Request:
        """Scaled so that no score overflows, which changes no ranking."""
        request = request_for(
            self.rows, trial.queries, DEPTHS[-1], self.cosine, None, trial.exclude
        )
        directions = request.queries / request.lengths[:, None]
        return request._replace(queries=directions, lengths=np.ones(len(directions)))

    def _best(self, request: Request, caution: float) -> NDArray[np.int64]:
        ranks = vacant_ranks(len(request.lengths), request.top_k)
        self.cells.scan_everything(self.rows, request, self.threads, ranks, min(caution, 1.0))
        return hits_of(ranks)[1]

    def _least_caution(self, request: Request) -> float:
        """Rounding errors add up like a random walk, unless the rows have a pattern. So check."""
        some = request.part(slice(0, min(len(request.lengths), 100)))
        truth, caution = self._best(some, 1.0), HASTY_DEVIATIONS / math.sqrt(2 * self.rows.shape[1])
        while caution < 1:
            if (self._best(some, caution)[:, :, None] == truth[:, None]).any(
                axis=1
            ).mean() >= 0.998:
                return caution
            caution *= 2
        return 1.0

    def _distances(
        self, request: Request, top_k: int, n_first: int, caution: float
    ) -> NDArray[np.float32]:
        """For each query and cell, the least reach that probes it."""
        n_queries, n_cells = len(request.lengths), len(self.cells.edges) - 1
        effort = first_cells(n_first, top_k, len(self.rows), n_cells), -np.inf
        promise = np.empty((n_queries, n_cells), np.float32)
        self.cells.scan_nearby(
            self.rows,
            self.router,
            caution,
            np.full((n_queries, 2), effort),
            request._replace(top_k=top_k),
            self.threads,
            vacant_ranks(n_queries, top_k),
            promise,
        )
        return np.fmax(-promise, -np.inf)


def _least_reaches(
    needs: NDArray[np.float32], margin: float, recalls: Sequence[float]
) -> list[float]:
    """For each recall, the least reach that meets it, given the reach that each true hit needs."""
    n_queries, top_k = needs.shape
    ordered = np.sort(needs, axis=1).ravel()
    order = ordered.argsort(kind="stable")
    means = np.arange(1, needs.size + 1) / needs.size
    # A query's j-th hit raises the square of its number of hits by 2j - 1.
    squares = np.cumsum(2 * (order % top_k) + 1) / (top_k * needs.size)
    # The last term doubts a run of luck, whose variance is zero.
    variances = (squares - means**2).clip(min=0) + 1 / needs.size
    assured = means - margin * np.sqrt(variances / n_queries)
    assured = np.minimum.accumulate(assured[::-1])[::-1]
    return np.append(ordered[order], np.inf)[np.searchsorted(assured, recalls)].tolist()
