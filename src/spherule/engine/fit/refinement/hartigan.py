"""Hartigan's method: move one row at a time, wherever that lowers the cost most."""

import numpy as np

from spherule.engine.fit.partition import centroids_of
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.matrices import Array, Matrix
from spherule.engine.merging import cut_tree, merge_by
from spherule.engine.rows.interface import Rows
from spherule.engine.rows.sparse.moves import Mover

ROUGH_PASSES = 3
MOST_MERGED = 1024  # Merging keeps a table of all pairs.


def refine(rows: Rows, attempt: Attempt) -> Matrix:
    """Stops when a pass gains less than `tol` of the total cosine, or at small angles the cost."""
    if attempt.start is None and attempt.options.init == "partition":
        with attempt.monitor.stage("seeding"):
            labels = _merged_partition(rows, attempt)
    else:
        labels = rows.nearest(attempt.first_centroids(rows)).labels
    mover = Mover(rows, labels, attempt.n_clusters, attempt.tol)
    cost, weight = mover.cost, rows.weights.sum()
    while not attempt.spent:
        n_moved = mover.sweep()
        gain, cost = cost - mover.cost, mover.cost
        attempt.record(cost)
        scale = min(abs(weight - cost), cost if rows.geometry.small_angles else np.inf)
        if not n_moved or gain < attempt.tol * scale:
            break
    return centroids_of(rows.tally(mover.labels, attempt.n_clusters), rows)


def _merged_partition(rows: Rows, attempt: Attempt) -> Array:
    """Deal the rows into too many clusters, let those take shape, and merge them by Ward's rule.

    With just enough clusters, two subjects often fall into one while another takes two. On tf-idf
    rows, one start of this kind ends lower than the best of six plain ones.
    """
    n_clusters = attempt.n_clusters
    cheap = rows.n_values * n_clusters <= 2**24
    n_dealt = min(3 * n_clusters if cheap else n_clusters * 3 // 2, len(rows) // 2, MOST_MERGED)
    if n_clusters == 1 or n_dealt <= n_clusters:
        return attempt.deal(rows, n_clusters)
    mover = Mover(rows, attempt.deal(rows, n_dealt), n_dealt, attempt.tol)
    for _ in range(ROUGH_PASSES):
        mover.sweep()
    products = mover.products()
    lengths = np.sqrt(products.diagonal().clip(min=1e-30))
    separations = 1 - (products + products.T) / (2 * np.outer(lengths, lengths))
    groups = cut_tree(merge_by(separations.clip(min=0), lengths).tree(), n_clusters)
    return groups.astype(np.int32)[mover.labels]
