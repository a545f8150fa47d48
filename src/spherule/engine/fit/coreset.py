"""Draws a small weighted sample whose cost follows that of all rows, wherever the centroids are.

Rows are drawn by sensitivity, their largest possible share of a cost, as bounded from a rough
solution (Bachem, Lucic and Krause, "Practical Coreset Constructions for Machine Learning", 2017).
"""

import math
from dataclasses import replace

import numpy as np

from spherule.engine.fit.mcmc import sample_by_chains
from spherule.engine.fit.sampling import draw_by_cost
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import MemoryRows, Rows

DEFAULT_EPSILON = 0.1


def coreset_size(options: FitOptions, n_clusters: int) -> int:
    """The size at which costs stay within `epsilon` in our tests. The proven size is far larger."""
    epsilon = options.epsilon or DEFAULT_EPSILON
    return options.coreset_size or math.ceil(4 * n_clusters * math.log(2 + n_clusters) / epsilon**2)


def draw_coreset(rows: Rows, n_clusters: int, size: int, rng: np.random.Generator) -> MemoryRows:
    """At most `size` of the rows, weighted so that their cost estimates the total without bias."""
    if size >= len(rows):
        return rows.take(slice(None))
    pilot = rows.take(np.sort(rng.choice(len(rows), size, replace=False)))
    seeds = pilot.take(sample_by_chains(pilot, n_clusters, FitOptions(), rng)).vectors()
    draws = draw_by_cost(rows, seeds, lambda cost_shares: cost_shares + 1 / n_clusters, size, rng)
    numbers, firsts, n_draws = np.unique(draws.numbers, return_index=True, return_counts=True)
    if len(numbers) < n_clusters:  # A few rows hold nearly all the weight.
        numbers = np.union1d(numbers, rng.choice(len(rows), n_clusters, replace=False))
        return rows.take(numbers)
    del pilot  # Two samples at once could exceed the memory budget.
    return replace(rows.take(numbers), weights=n_draws / (size * draws.chances[firsts]))
