"""Lloyd's iteration: each row takes its nearest centroid, then each centroid moves to its rows."""

from spherule.engine.arrays import Matrix
from spherule.engine.fit.partition import LabelledPartition, Partition, ShardedPartition
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.rows.interface import MemoryRows
from spherule.engine.rows.sharded.rows import ShardedRows


def refine(rows: MemoryRows | ShardedRows, attempt: Attempt) -> Matrix:
    if isinstance(rows, ShardedRows):
        return iterate(ShardedPartition(rows, attempt.n_clusters), attempt)
    return iterate(LabelledPartition(rows, attempt.n_clusters), attempt)


def iterate(partition: Partition, attempt: Attempt) -> Matrix:
    """Stops as scikit-learn does: when the centroids shift by `tol` of a column's variance."""
    rows = partition.rows
    centroids = attempt.first_centroids(rows)
    min_shift = None
    while attempt.n_passes_left:
        n_moved = partition.reassign(centroids) + partition.refill()
        previous, centroids = centroids, partition.centroids()
        attempt.record(partition.cost)
        if min_shift is None:
            min_shift = attempt.tol * partition.spread / rows.n_columns
        if not n_moved or rows.geometry.between(centroids, previous).sum() <= min_shift:
            break
    return centroids
