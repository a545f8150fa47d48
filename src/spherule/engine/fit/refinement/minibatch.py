"""Mini-batch k-means (Sculley, 2010), and the step that it shares with streaming."""

import math
from typing import NamedTuple

import numpy as np

from spherule.engine.arrays import Matrix, PerCluster
from spherule.engine.fit.partition import farthest_rows
from spherule.engine.fit.refinement.attempt import Attempt, Defaults
from spherule.engine.geometry import FLOOR, Totals
from spherule.engine.matrices import replace_rows, scale_rows
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Nearest, Rows

MAX_BATCHES = 16  # In one iteration.
FORGETTING = 12  # See `decay` below. Lower powers keep rough centroids, and higher gain no more.
PATIENCE = 3  # Iterations without a gain of `tol` before the fit stops.
STARVED_AFTER = 16  # A cluster is starved if it got no row while the average one got this many.


class Absorbed(NamedTuple):
    centroids: Matrix
    support: PerCluster
    nearest: Nearest  # Of the batch, before the centroids moved.
    sizes: PerCluster


def absorb(batch: Rows, centroids: Matrix, support: PerCluster) -> Absorbed:
    """Move each centroid towards its rows in the batch.

    A centroid times its support is the sum of the rows that it has absorbed, so the learning rate
    is the batch's share of the two together.
    """
    nearest = batch.nearest(centroids)
    fresh = batch.tally(nearest.labels, centroids.shape[0])
    support = support.clip(min=1e-9 * float(batch.weights.max()))  # Keeps an idle centroid.
    tallies = fresh.tallies.copy()
    tallies[:, 1] += support
    totals = Totals(fresh.sums + scale_rows(centroids, support), tallies)
    geometry = batch.geometry
    moved, support = geometry.centroids(totals), geometry.divisors(totals)
    if (cancelled := np.flatnonzero(support <= FLOOR * totals.weights)).size:
        moved = replace_rows(moved, cancelled, centroids[cancelled])
    return Absorbed(moved, support, nearest, fresh.sizes)


def refine(rows: Rows, attempt: Attempt) -> Matrix:
    options, weight = attempt.options, float(rows.weights.sum())
    batch_size = min(options.batch_size or len(rows), len(rows))
    round_size = batch_size * min(len(rows) // batch_size, MAX_BATCHES)
    centroids = attempt.first_centroids(rows)
    support: PerCluster = np.zeros(attempt.n_clusters)
    n_seen, n_steps, n_idle, best = support.copy(), 0, 0, math.inf
    while n_idle < PATIENCE and attempt.n_passes_left:
        cost = batch_weight = 0.0
        drawn = rows.take(attempt.rng.choice(len(rows), round_size, replace=False))
        for first in range(0, round_size, batch_size):
            n_steps += 1
            # By default batch t counts t ** FORGETTING times, so the early ones soon fade.
            decay = (1 - 1 / n_steps) ** FORGETTING if options.decay is None else options.decay
            batch = drawn.take(slice(first, first + batch_size))
            centroids, support, nearest, sizes = absorb(batch, centroids, decay * support)
            cost += float((batch.weights * nearest.costs).sum())
            batch_weight += float(batch.weights.sum())
            n_seen += sizes

        cost *= weight / batch_weight
        attempt.record(cost)
        n_idle, best = (0, cost) if cost < best * (1 - attempt.tol) else (n_idle + 1, best)
        if n_seen.sum() >= STARVED_AFTER * len(n_seen):
            starved = np.flatnonzero(n_seen == 0)
            if starved.size and (farthest := farthest_rows(batch, *nearest[:2], len(starved))).size:
                starved = starved[: len(farthest)]
                centroids = replace_rows(centroids, starved, batch.take(farthest).vectors())
                support[starved] = 0
            n_seen = np.zeros_like(n_seen)
    return centroids


def defaults(_rows: Rows, options: FitOptions) -> Defaults:
    return Defaults(batch_size=max(4096, 4 * int(options.n_clusters)))
