"""Hartigan's method: move one row at a time, wherever that lowers the cost most."""

from spherule.engine.matrices import Matrix
from spherule.engine.partition import centroids_of
from spherule.engine.refinement.attempt import Attempt
from spherule.engine.rows import Rows
from spherule.engine.sparse.moves import Mover


def refine(rows: Rows, attempt: Attempt) -> Matrix:
    """Stops when a pass raises the total cosine by less than `tol` of itself."""
    mover = Mover(rows, attempt.first_labels(rows), attempt.n_clusters)
    cost, weight = mover.cost, rows.weights.sum()
    while not attempt.spent:
        n_moved = mover.sweep()
        gain, cost = cost - mover.cost, mover.cost
        attempt.record(cost)
        if not n_moved or gain < attempt.tol * abs(weight - cost):
            break
    return centroids_of(rows.tally(mover.labels, attempt.n_clusters), rows)
