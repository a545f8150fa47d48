"""Notices when a fit has left a group of rows without a centroid of its own.

Quick starts see few rows, and so can miss a small group that lies far from the others. Such a group
holds much of the cost, so a sample drawn by cost shows it.
"""

import numpy as np

from spherule.engine.rows import Nearest, Rows
from spherule.engine.sampling import draw

N_CANDIDATES = 16
MOST_CLUSTERS = 1024  # With more, careful seeds take far longer than the fit.
LEAST_SAVING = 0.5  # Of an average cluster's cost.


def overlooks_a_group(rows: Rows, nearest: Nearest, n_clusters: int, seed: int) -> bool:
    """Whether some row, made one more centroid, would save much of a cluster's cost."""
    masses = rows.weights * nearest.costs.clip(min=0)
    noise = rows.geometry.resolution * float(abs(rows.bases[:1000]).max())
    if not 1 < n_clusters <= MOST_CLUSTERS or masses.sum() <= noise * rows.weights.sum():
        return False
    n_draws = min(max(256, 8 * n_clusters), 4 * len(rows))
    numbers = draw(masses, n_draws, np.random.default_rng(seed))
    sample = rows.take(numbers)
    offers = sample.costs_at(sample.take(slice(N_CANDIDATES)).vectors())
    savings = (1 - offers / nearest.costs[numbers]).clip(0, 1).sum(axis=1)
    return bool((savings.max() - 1) / n_draws > LEAST_SAVING / n_clusters)
