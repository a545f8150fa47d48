"""Measures the probe radius that a search needs for each recall and `top_k`.

A true hit is found exactly when its cell lies within the radius (see `scan.scan_nearby`). So the
true hits and one search of the first probes give the recall at every radius.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from spherule.engine.arrays import Dense, Floats, Integers, RowNumbers
from spherule.engine.neighbours.cells import members_of
from spherule.engine.search.cells import CodedCells, Router
from spherule.engine.search.request import Exclude, Request, request_for
from spherule.engine.search.scan import scan_everything, scan_nearby
from spherule.engine.search.top_k import empty_heaps, hits_of
from spherule.engine.simd.threads import Threads

DEPTHS = (1, 3, 10, 30, 100)  # Values of top_k.
RECALLS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.925, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995)
N_SYNTHETIC = 400
ENOUGH_SAMPLES, MAX_SAMPLES = 200, 2000
STANDARD_ERRORS = 2.0  # The measured recall must exceed the stated one by this margin.
MAX_EXCLUDED = 2000  # Rows of a query's own cell. Only a cell of duplicates holds many more.
MAX_FIRST_PROBES = 32
NOISE_DEVIATIONS = 2.5  # Of the codes' rounding noise. The proven bound is sqrt(2 * n_columns).


class QuerySet(NamedTuple):
    """Queries of one kind."""

    queries: Dense
    exclude: Exclude | None = None
    margin: float = STANDARD_ERRORS


class Tuning(NamedTuple):
    """The calibrated settings for one score. Its tables are DEPTHS x RECALLS."""

    router: Router
    error_scale: float  # The share of the proven bound on rounding that a search allows for.
    n_first: int  # How many first probes a query with a small `top_k` makes.
    radii: Floats  # Infinite where only an exact search is known to meet the recall.
    recalls: Floats  # As measured on the first query set.
    scanned: Floats  # The share of the rows that the first query set scanned.

    def radius(self, recall: float, shallowest: float, deepest: float) -> tuple[float, float]:
        """A radius that serves every depth in the range, and about the share of rows it scans."""
        if (level := bisect.bisect_left(RECALLS, recall)) == len(RECALLS):
            return math.inf, 1.0
        first = bisect.bisect_right(DEPTHS, shallowest) - 1
        last = min(bisect.bisect_left(DEPTHS, deepest), len(DEPTHS) - 1)
        share = self.scanned.item(last, level) * math.sqrt(deepest / DEPTHS[last])
        return max(self.radii[first : last + 1, level].tolist()), min(share, 1.0)


def first_probes(n_first: int, depth: float, n_rows: int, n_cells: int) -> int:
    """The number of first probes for a query whose last hit ranks `depth`-th among all rows."""
    return min(round(n_first * (1 + depth * n_cells / n_rows)), n_cells)


def query_sets_for(
    rows: Dense, labels: Integers, held_out: RowNumbers, samples: Dense | None, rng: Generator
) -> list[QuerySet]:
    """The kinds of query that must all get their recall, the most typical first.

    Real queries often differ from the rows, as users' vectors do from items'. Without enough
    samples, synthetic queries stand in: blends of rows, differences of rows, random directions,
    and rows whose own cell is excluded, like a question on a subject that the rows lack.
    """
    sets = [QuerySet(rows[held_out], held_out[:, None])]
    if samples is not None:
        sets.insert(0, QuerySet(samples[rng.permutation(len(samples))[:MAX_SAMPLES]]))
    if samples is None or len(samples) < ENOUGH_SAMPLES:
        drawn = rows[rng.choice(held_out, (6, N_SYNTHETIC))].astype(np.float64)
        synthetic = drawn[:4].mean(axis=0), drawn[4] - drawn[5], rng.standard_normal(drawn[0].shape)
        sets += [QuerySet(kind[kind.any(axis=1)]) for kind in synthetic if kind.any()]
        numbers, members = held_out[: 2 * N_SYNTHETIC], members_of(labels)
        own_cells = [members[cell][:MAX_EXCLUDED] for cell in labels[numbers]]
        # These are harder than any real queries that were measured, so they need no margin.
        sets.append(QuerySet(rows[numbers], own_cells, margin=0))
    return sets


@dataclass(frozen=True)
class Calibration:
    """Measures the `Tuning` of one score."""

    rows: Dense
    cells: CodedCells
    labels: Integers
    router: Router
    cosine: bool
    threads: Threads

    def tune(self, query_sets: list[QuerySet]) -> Tuning:
        requests = [self._request(query_set) for query_set in query_sets]
        error_scale = self._min_error_scale(requests[0])
        truths = [self.labels[self._scan_all(request, 2 * error_scale)] for request in requests]

        def tables(top_k: int, n_first: int, recalls: Sequence[float]) -> Floats:
            """The radius, the measured recall and the share scanned, for each of `recalls`."""
            distances = [self._distances(each, top_k, n_first, error_scale) for each in requests]
            needed = [
                np.take_along_axis(cell_distances, true_cells[:, :top_k], axis=1)
                for cell_distances, true_cells in zip(distances, truths, strict=True)
            ]
            margins = (query_set.margin for query_set in query_sets)
            radii = np.max(list(map(_min_radii, needed, margins, repeat(recalls))), axis=0)
            shares, sample = np.bincount(self.labels) / len(self.rows), distances[0][:300]
            measured = [np.mean(needed[0] <= radius) for radius in radii]
            scanned = [np.mean(sample <= radius, axis=0) @ shares for radius in radii]
            return np.array([radii, measured, scanned])

        # More first probes raise the threshold, which saves later ones. Double them while it pays.
        n_first, least_scanned = 1, math.inf
        while n_first < MAX_FIRST_PROBES:
            if not (scanned := tables(10, 2 * n_first, [0.95])[2, 0]) < 0.95 * least_scanned:
                break
            n_first, least_scanned = 2 * n_first, scanned
        by_depth = np.stack([tables(top_k, n_first, RECALLS) for top_k in DEPTHS], axis=1)
        return Tuning(self.router, error_scale, n_first, *by_depth.copy())

    def _request(self, query_set: QuerySet) -> Request:
        """The queries go to unit length, so that no score overflows. No ranking changes."""
        queries, exclude, _ = query_set
        request = request_for(self.rows, queries, DEPTHS[-1], self.cosine, None, exclude)
        directions = request.queries / request.lengths[:, None]
        return request._replace(queries=directions, lengths=np.ones(len(directions)))

    def _scan_all(self, request: Request, error_scale: float) -> Integers:
        heaps = empty_heaps(len(request.lengths), request.top_k)
        scan_everything(self.rows, self.cells, request, self.threads, heaps, min(error_scale, 1.0))
        return hits_of(heaps)[1]

    def _min_error_scale(self, request: Request) -> float:
        """Rounding errors add up like a random walk, unless the rows have a pattern. So check."""
        sample = request.part(slice(0, min(len(request.lengths), 100)))
        truth = self._scan_all(sample, 1.0)
        error_scale = NOISE_DEVIATIONS / math.sqrt(2 * self.rows.shape[1])
        while error_scale < 1:
            found = self._scan_all(sample, error_scale)
            if (found[:, :, None] == truth[:, None]).any(axis=1).mean() >= 0.998:
                return error_scale
            error_scale *= 2
        return 1.0

    def _distances(self, request: Request, top_k: int, n_first: int, error_scale: float) -> Floats:
        """For each query and cell, the smallest radius at which the query probes the cell."""
        n_queries, n_cells = len(request.lengths), len(self.cells.edges) - 1
        n_first = first_probes(n_first, top_k, len(self.rows), n_cells)
        probing = np.full((n_queries, 2), (n_first, -np.inf))
        request, heaps = request._replace(top_k=top_k), empty_heaps(n_queries, top_k)
        z_scores = np.empty((n_queries, n_cells), np.float32)
        settings = self.router, error_scale, probing
        scan_nearby(self.rows, self.cells, *settings, request, self.threads, heaps, z_scores)
        return np.fmax(-z_scores, -np.inf)


def _min_radii(needed: Floats, margin: float, recalls: Sequence[float]) -> list[float]:
    """The smallest radius that meets each recall, given the radius that each true hit needs."""
    n_queries, top_k = needed.shape
    ordered = np.sort(needed, axis=1).ravel()
    order = ordered.argsort(kind="stable")
    means = np.arange(1, needed.size + 1) / needed.size
    # A query's j-th hit raises the square of its number of hits by 2j - 1.
    squares = np.cumsum(2 * (order % top_k) + 1) / (top_k * needed.size)
    # The last term keeps a margin when every query happens to do equally well.
    variances = (squares - means**2).clip(min=0) + 1 / needed.size
    lower_bounds = means - margin * np.sqrt(variances / n_queries)
    lower_bounds = np.minimum.accumulate(lower_bounds[::-1])[::-1]
    return np.append(ordered[order], np.inf)[np.searchsorted(lower_bounds, recalls)].tolist()
