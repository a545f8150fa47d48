"""A small weighted sample whose cost follows that of all rows, wherever the centroids are.

Rows are drawn by sensitivity, their largest possible share of a cost, as bounded from a rough
solution (Bachem, Lucic and Krause, "Practical Coreset Constructions for Machine Learning", 2017).
"""

import math

import numpy as np

from spherule.engine.matrices import beside, to_host
from spherule.engine.options import FitOptions
from spherule.engine.rows import Rows
from spherule.engine.seeding import draw, seed_by_chains

DEFAULT_EPSILON = 0.1


def coreset_size(options: FitOptions, n_clusters: int) -> int:
    """The size at which costs stay within `epsilon` in our tests. The proven size is far larger."""
    epsilon = options.epsilon or DEFAULT_EPSILON
    return options.coreset_size or math.ceil(4 * n_clusters * math.log(2 + n_clusters) / epsilon**2)


def draw_coreset(rows: Rows, n_clusters: int, size: int, rng: np.random.Generator) -> Rows:
    """At most `size` of the rows, weighted so that any cost of theirs is an unbiased estimate."""
    if size >= len(rows):
        return rows
    scouts = rows.take(np.sort(rng.choice(len(rows), size, replace=False)))
    seeds = scouts.take(seed_by_chains(scouts, n_clusters, FitOptions(), rng)).vectors()
    nearest = rows.nearest(seeds)
    labels, weights = to_host(nearest.labels), to_host(rows.weights)
    costs = to_host(nearest.costs).clip(min=0)

    cluster_weights = np.bincount(labels, weights, n_clusters).clip(min=1e-300)
    cluster_costs = np.bincount(labels, weights * costs, n_clusters)
    cost = cluster_costs.sum() or 1.0
    shared = (cluster_costs / cost + 1 / n_clusters) / cluster_weights
    chances = weights * (costs / cost + shared[labels])

    numbers, n_draws = np.unique(draw(chances, size, rng), return_counts=True)
    if len(numbers) < n_clusters:  # A few rows hold nearly all the weight.
        return rows
    scaled = weights[numbers] * n_draws / (size * chances[numbers] / chances.sum())
    return rows.take(numbers).weighted(beside(scaled, rows.weights))
