"""Chooses the number of clusters for `n_clusters="auto"`.

A quick fit of a sample into too many clusters, merged down by Ward's rule, gives the cost at every
smaller number. If the best number is near the fit's own, a fit with four times as many follows.
"""

import math

import numpy as np

from spherule.engine.arrays import Floats, Integers, Matrix
from spherule.engine.fit.auto.resolve import refine_sample, resolve
from spherule.engine.fit.refinement import REFINEMENTS
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.geometry import Totals
from spherule.engine.matrices import row_products, scale_rows
from spherule.engine.merging import merge_all
from spherule.engine.monitor import Monitor
from spherule.engine.options import FitOptions, Metric
from spherule.engine.rows.interface import Rows

TRIAL_SIZES = (16, 64, 256, 1024)
TRUSTED_SHARE = 0.75  # Above this share of its clusters, a trial fit may have missed a group.
# Sparse rows start from a random partition, which misses separate groups more often.
TRUSTED_SHARE_AT_GAP = {"dense": TRUSTED_SHARE, "sparse": 0.25}
MIN_SAMPLE, SAMPLE_PER_CLUSTER = 8000, 32
# The score is explained / unexplained ** 3 / k ** 0.7, after Calinski and Harabasz (1974), whose
# own powers choose 2 on most text. These come from a sweep over the corpora in bench/insights.py.
UNEXPLAINED_POWER, SIZE_POWER = 3, 0.7
# The rows fall into separate groups where one merge costs this many times the merge before. On the
# same corpora, whose topics shade into each other, no merge does.
CLEAR_GAP = 3
USUAL_FILL = 0.8  # Of `max_cluster_size`. With no room to spare, the last rows land anywhere.

Choice = tuple[int, dict[int, float]]  # The number, and the score of each one compared (best: 1).


def choose_n_clusters(rows: Rows, options: FitOptions, monitor: Monitor) -> Choice:
    """The number given, or else the best, raised to what `max_cluster_size` needs."""
    if options.n_clusters != "auto":
        return options.n_clusters, {}
    scores: dict[int, float] = {}
    if rule := rows.geometry.default_n_clusters:
        n_clusters = rule(len(rows))
    else:
        with monitor.stage("choosing"):
            n_clusters, scores = _search(rows, options, monitor)
    n_needed = math.ceil(len(rows) / (USUAL_FILL * (options.max_cluster_size or math.inf)))
    return max(n_clusters, min(n_needed, len(rows))), scores


def _search(rows: Rows, options: FitOptions, monitor: Monitor) -> Choice:
    """The number at the clearest gap. Without a gap, the best-scoring number up to sqrt(rows)."""
    rng = np.random.default_rng(options.random_state)
    largest = min(math.ceil(len(rows) / 2), options.coreset_size or len(rows))
    plain_limit = max(round(math.sqrt(len(rows))), 2)
    for n_trial in TRIAL_SIZES:
        n_sampled = min(max(MIN_SAMPLE, SAMPLE_PER_CLUSTER * n_trial), len(rows))
        sample = rows.take(np.sort(rng.choice(len(rows), n_sampled, replace=False)))
        costs = _costs_by_count(sample, min(n_trial, n_sampled), options, rng, monitor)
        counts = np.arange(2, min(len(costs) - 2, largest) + 1)
        if not counts.size:
            return 1, {1: 1.0}
        scores, gaps = _scores(costs, counts, n_sampled)
        if separate := (gaps >= CLEAR_GAP).any():
            scores = gaps
        else:
            counts, scores = counts[counts <= plain_limit], scores[counts <= plain_limit]
        best = int(counts[scores.argmax()])
        if separate:
            settled = best <= n_trial * TRUSTED_SHARE_AT_GAP[sample.kind]
        else:  # At the square root the score is still rising, so a gap may lie further up.
            settled = best <= n_trial * TRUSTED_SHARE and (
                best < counts[-1] or n_trial >= TRIAL_SIZES[-2]
            )
        if settled or n_trial * TRUSTED_SHARE >= largest:
            break
    return best, dict(zip(counts.tolist(), (scores / scores.max()).tolist(), strict=True))


def rough_centroids(
    rows: Rows, n_clusters: int, metric: Metric, rng: np.random.Generator, monitor: Monitor
) -> Matrix:
    """One start of the default algorithm, stopped early."""
    quick = FitOptions(n_clusters=n_clusters, metric=metric, n_init=1, tol=0.01)
    options = resolve(quick, rows, has_start=False)
    attempt = Attempt(options, n_clusters, rng, monitor, refine_sample, span=(0.0, 0.0))
    return REFINEMENTS[options.algorithm].refine(rows, attempt)


def _costs_by_count(
    rows: Rows, n_clusters: int, options: FitOptions, rng: np.random.Generator, monitor: Monitor
) -> Floats:
    """Entry k is the cost of k clusters around their means. The last entry is an extrapolation."""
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


def _scores(costs: Floats, counts: Integers, n_rows: int) -> tuple[Floats, Floats]:
    """For each count: its score, and how much more the next merge costs than the last one did."""
    shares = costs / costs[1]
    chance = (counts - 1) * shares[-1] / n_rows
    explained = (1 - shares[counts] - chance).clip(min=1e-12)
    scores = explained / shares[counts] ** UNEXPLAINED_POWER / counts**SIZE_POWER
    prices = shares[:-1] - shares[1:]
    # Nothing is known of merges below the finest clusters, unless those clusters have no cost left.
    known = (counts < len(costs) - 2) | (shares[-1] < 1e-4)
    return scores, known * prices[counts - 1] / prices[counts]
