"""Hartigan's method: move one row at a time, to the cluster where that lowers the cost most."""

import numpy as np

from spherule.engine.arrays import Matrix
from spherule.engine.fit.partition import centroids_of
from spherule.engine.fit.refinement.attempt import Attempt, Defaults
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import MemoryRows, Rows
from spherule.engine.rows.sparse.moves import Mover


def refine(rows: MemoryRows, attempt: Attempt) -> Matrix:
    """Stops when a pass gains less than `tol` of the total cosine and, in float64, of the cost."""
    mover = Mover(rows, attempt.first_labels(rows), attempt.n_clusters, attempt.tol)
    cost, weight = mover.cost, rows.weights.sum()
    while attempt.n_passes_left:
        n_moved = mover.sweep()
        gain, cost = cost - mover.cost, mover.cost
        attempt.record(cost)
        scale = min(abs(weight - cost), cost if rows.geometry.small_angles else np.inf)
        if not n_moved or gain < attempt.tol * scale:
            break
    return centroids_of(rows.tally(mover.labels, attempt.n_clusters), rows)


def defaults(rows: Rows, options: FitOptions) -> Defaults:
    if rows.kind == "dense":
        return Defaults(init="greedy")
    # On text, a seed's own terms would shape its cluster for good. A partition has no such bias.
    # The start matters most where clusters are few, and a small problem can afford several.
    is_small = rows.n_values * max(int(options.n_clusters), 10) <= 5e6
    return Defaults(init="partition", n_init=4 if is_small else 1)
