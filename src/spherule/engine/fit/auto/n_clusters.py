"""Chooses the number of clusters for `n_clusters="auto"`.

A quick fit of a sample into too many clusters, merged down by Ward's rule, gives the cost at every
smaller number. While the best of those lies near the top, a fit with four times as many follows.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.fit.auto.plan import resolve
from spherule.engine.fit.refinement import REFINERS
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.geometry import Totals
from spherule.engine.matrices import Matrix, row_products, scale_rows
from spherule.engine.merging import merge_all
from spherule.engine.monitor import Monitor
from spherule.engine.options import FitOptions, Metric
from spherule.engine.rows.interface import Rows

RUNGS = (16, 64, 256, 1024)
TRUSTED_SHARE = 0.75  # Nearer a rung's top than this, its fit may have missed a group.
TRUSTED_SPARSE_SHARE = 0.25  # A start from a random partition misses separate groups more often.
LEAST_SAMPLE, SAMPLE_PER_CLUSTER = 8000, 32
# The score is explained / unexplained ** 3 / k ** 0.7, after Calinski and Harabasz (1974), whose
# own powers choose 2 on most text. These come from a sweep over the corpora in bench/insights.py.
UNEXPLAINED_POWER, SIZE_POWER = 3, 0.7
# The rows fall into separate groups where one merge costs this many times the merge before. On the
# same corpora, whose topics shade into each other, no merge does.
CLEAR_GAP = 3
USUAL_FILL = 0.8  # With no room to spare, the last rows would land in any cluster at all.


class Choice(NamedTuple):
    n_clusters: int
    scores: dict[int, float]  # For each number that was weighed. The best one scores 1.


def choose_n_clusters(rows: Rows, options: FitOptions, monitor: Monitor) -> Choice:
    """The number given, or else the best, raised to what `max_cluster_size` needs."""
    if options.n_clusters != "auto":
        return Choice(options.n_clusters, {})
    if options.metric == "inner_product":  # Its clusters serve search, whose two steps this evens.
        choice = Choice(round(math.sqrt(len(rows))), {})
    else:
        with monitor.stage("choosing"):
            choice = _climb(rows, options, monitor)
    least = math.ceil(len(rows) / (USUAL_FILL * (options.max_cluster_size or math.inf)))
    return choice._replace(n_clusters=max(choice.n_clusters, min(least, len(rows))))


def _climb(rows: Rows, options: FitOptions, monitor: Monitor) -> Choice:
    """The number at the clearest gap, or without one the best for its cost up to sqrt(rows)."""
    rng = np.random.default_rng(options.random_state)
    most = min(math.ceil(len(rows) / 2), options.coreset_size or len(rows))
    most_without_gap = max(round(math.sqrt(len(rows))), 2)
    for rung in RUNGS:
        n_sampled = min(max(LEAST_SAMPLE, SAMPLE_PER_CLUSTER * rung), len(rows))
        sample = rows.take(np.sort(rng.choice(len(rows), n_sampled, replace=False)))
        costs = _costs_by_count(sample, min(rung, n_sampled), options, rng, monitor)
        counts = np.arange(2, min(len(costs) - 2, most) + 1)
        if not counts.size:
            return Choice(1, {1: 1.0})
        scores, gaps = _scores(costs, counts, n_sampled)
        if separate := (gaps >= CLEAR_GAP).any():
            scores = gaps
        else:
            counts, scores = counts[counts <= most_without_gap], scores[counts <= most_without_gap]
        best = int(counts[scores.argmax()])
        if separate:
            settled = best <= rung * (TRUSTED_SPARSE_SHARE if rows.is_sparse else TRUSTED_SHARE)
        else:  # At the square root the score is still rising, so a gap may lie further up.
            settled = best <= rung * TRUSTED_SHARE and (best < counts[-1] or rung >= RUNGS[-2])
        if settled or rung * TRUSTED_SHARE >= most:
            break
    return Choice(best, dict(zip(counts.tolist(), (scores / scores.max()).tolist(), strict=True)))


def rough_centroids(
    rows: Rows, n_clusters: int, metric: Metric, rng: np.random.Generator, monitor: Monitor
) -> Matrix:
    """One start of the default algorithm, stopped early."""
    quick = FitOptions(n_clusters=n_clusters, metric=metric, n_init=1, tol=0.01)
    plan = resolve(quick, rows, has_start=False)
    return REFINERS[plan.algorithm](rows, Attempt(plan, n_clusters, rng, monitor, span=(0.0, 0.0)))


def _costs_by_count(
    rows: Rows, n_clusters: int, options: FitOptions, rng: np.random.Generator, monitor: Monitor
) -> NDArray[np.float64]:
    """Entry k is the cost of k clusters around their means. The last is one past the finest."""
    centroids = rough_centroids(rows, n_clusters, options.metric, rng, monitor)
    geometry = rows.geometry
    totals = rows.tally(rows.nearest(centroids).labels, centroids.shape[0])
    filled = np.flatnonzero(totals.sizes)
    totals = Totals(totals.sums[filled], totals.tallies[filled])
    means = scale_rows(totals.sums, 1 / totals.weights)
    if geometry.unit_rows:
        within = (totals.weights - row_products(means, totals.sums)).sum() / 2
    else:
        within = geometry.costs(totals).sum()
    rounding = geometry.resolution * abs(totals.bases).sum() or 1.0
    if geometry.small_angles:  # A merge has only the noise of the rows that it joins.
        rounding /= 2 * len(filled)
    prices = merge_all(means, totals.weights, geometry).prices
    costs = max(within, 0) + np.cumsum([0, *prices[prices > rounding]])
    # Splitting a cluster without structure still explains about one row's share of the cost.
    step = max(within / len(rows), rounding) + prices[prices <= rounding].sum()
    return np.concatenate([[np.inf], costs[::-1] + step, costs[:1]])


def _scores(
    costs: NDArray[np.float64], counts: NDArray[Any], n_rows: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """For each count: its score, and how much more the next merge costs than the last one did."""
    shares = costs / costs[1]
    chance = (counts - 1) * shares[-1] / n_rows
    explained = (1 - shares[counts] - chance).clip(min=1e-12)
    scores = explained / shares[counts] ** UNEXPLAINED_POWER / counts**SIZE_POWER
    prices = shares[:-1] - shares[1:]
    # Nothing is known of merges below the finest clusters, unless those have no cost left.
    known = (counts < len(costs) - 2) | (shares[-1] < 1e-4)
    return scores, known * prices[counts - 1] / prices[counts]
