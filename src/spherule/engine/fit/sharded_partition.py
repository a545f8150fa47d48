"""A partition of sharded rows, of which only the totals are kept."""

import numpy as np

from spherule.engine.fit.partition import Partition, worst_served
from spherule.engine.matrices import Matrix
from spherule.engine.rows.sharded.rows import ShardedRows


class ShardedPartition(Partition):
    rows: ShardedRows

    def __init__(self, rows: ShardedRows, n_clusters: int) -> None:
        self.rows, self.measured_at = rows, None
        self.totals = rows.blank.tally(np.zeros(0, np.int32), n_clusters)

    def reassign(self, centroids: Matrix) -> int:
        """Which rows moved is not known, so this counts the sums that changed."""
        before, self.totals = self.totals, self.rows.tally_nearest(centroids)
        self.measured_at = centroids
        return int((self.totals.sums != before.sums).sum())

    def refill(self) -> int:
        empty = np.flatnonzero(self.totals.sizes == 0).astype(np.int32)
        if not empty.size:
            return 0
        labels, costs, _ = self.rows.nearest(self.measured_at)
        strays = worst_served(self.rows, labels, costs, len(empty))
        movers = self.rows.take(strays)
        joined, left = (
            movers.tally(ends, self.n_clusters) for ends in (empty[: len(strays)], labels[strays])
        )
        self.totals += joined - left
        return len(strays)
