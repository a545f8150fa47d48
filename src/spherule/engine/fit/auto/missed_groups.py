"""Notices when a fit has left a group of rows without a centroid of its own.

Quick starts see few rows, and so can miss a small group that lies far from the others. Such a group
holds much of the cost, so a sample drawn by cost shows it.
"""

import numpy as np

from spherule.engine.arrays import PerRow
from spherule.engine.fit.labelling import Labelling
from spherule.engine.fit.sampling import draw_from_spans
from spherule.engine.rows.interface import UNASSIGNED, Rows

N_CANDIDATES = 16
MAX_CLUSTERS = 1024  # With more, greedy seeding takes far longer than the fit.
MIN_SAVING = 0.5  # Of an average cluster's cost.


def overlooks_a_group(rows: Rows, labelling: Labelling, seed: int) -> bool:
    """Whether an extra centroid at one of the rows would save much of a cluster's cost."""
    (labels, costs, _), n_clusters = labelling.nearest, len(labelling.weights)
    noise = rows.geometry.resolution * float(abs(rows.bases[:1000]).max())
    if not 1 < n_clusters <= MAX_CLUSTERS or labelling.cost <= noise * labelling.weights.sum():
        return False

    def masses(span: slice) -> PerRow:
        return rows.weights[span] * costs[span].clip(min=0) * (labels[span] != UNASSIGNED)

    n_draws, rng = min(max(256, 8 * n_clusters), 4 * len(rows)), np.random.default_rng(seed)
    numbers = draw_from_spans(rows.spans, masses, n_draws, rng)
    sample = rows.take(numbers)
    candidate_costs = sample.costs_at(sample.take(slice(N_CANDIDATES)).vectors())
    savings = (1 - candidate_costs / costs[numbers]).clip(0, 1).sum(axis=1)
    return bool((savings.max() - 1) / n_draws > MIN_SAVING / n_clusters)
