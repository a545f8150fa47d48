"""Lloyd's iteration: each row takes its nearest centroid, then each centroid moves to its rows."""

from spherule.engine.fit.partition import Partition
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.fit.sharded_partition import ShardedPartition
from spherule.engine.matrices import Matrix
from spherule.engine.rows.interface import Rows
from spherule.engine.rows.sharded.rows import ShardedRows


def refine(rows: Rows, attempt: Attempt) -> Matrix:
    if isinstance(rows, ShardedRows):
        return iterate(ShardedPartition(rows, attempt.n_clusters), attempt)
    return iterate(Partition(rows, attempt.n_clusters), attempt)


def iterate(partition: Partition, attempt: Attempt) -> Matrix:
    """Stops as scikit-learn does: when the centroids shift by `tol` of a column's variance."""
    rows = partition.rows
    centroids = attempt.first_centroids(rows)
    least_shift = None
    while not attempt.spent:
        n_moved = partition.reassign(centroids) + partition.refill()
        previous, centroids = centroids, partition.centroids()
        attempt.record(partition.cost)
        if least_shift is None:
            least_shift = attempt.tol * partition.spread / rows.n_columns
        if not n_moved or rows.geometry.between(centroids, previous).sum() <= least_shift:
            break
    return centroids
