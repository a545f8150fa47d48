"""Rows divided into clusters: the state that every refinement works on."""

from abc import ABC, abstractmethod

import numpy as np

from spherule.engine.arrays import Labels, Matrix, PerRow, RowNumbers
from spherule.engine.geometry import FLOOR, Totals
from spherule.engine.matrices import column_sums, replace_rows
from spherule.engine.rows.interface import UNASSIGNED, MemoryRows, Nearest, Rows, Rule
from spherule.engine.rows.sharded.rows import ShardedRows

EVERY_ROW = slice(None)


class Partition(ABC):
    rows: Rows
    totals: Totals

    @abstractmethod
    def reassign(self, centroids: Matrix) -> int:
        """Give every row its nearest centroid. Returns 0 only if nothing changed."""

    @abstractmethod
    def refill(self) -> int:
        """Move the rows farthest from their centroids into the empty clusters, and count them."""

    @property
    def n_clusters(self) -> int:
        return len(self.totals.tallies)

    @property
    def cost(self) -> float:
        return max(float(self.rows.geometry.costs(self.totals).sum()), 0.0)

    @property
    def spread(self) -> float:
        """The mean cost that the rows would have in a single cluster."""
        whole = Totals(column_sums(self.totals.sums), column_sums(self.totals.tallies))
        return float(self.rows.geometry.costs(whole)[0] / whole.weights[0])

    def centroids(self) -> Matrix:
        return centroids_of(self.totals, self.rows)


class LabelledPartition(Partition):
    """Keeps each row's label and cost beside the totals. Rows start without a cluster."""

    rows: MemoryRows

    def __init__(self, rows: MemoryRows, n_clusters: int) -> None:
        self.rows = rows
        self.labels = np.full(len(rows), UNASSIGNED, np.int32)
        self.costs = np.zeros(len(rows))
        self.totals = rows.take(slice(0)).tally(self.labels[:0], n_clusters)

    def reassign(self, centroids: Matrix) -> int:
        return self.accept(self.rows.nearest(centroids, Rule(current=self.labels)))

    def accept(self, nearest: Nearest, part: slice = EVERY_ROW) -> int:
        self.costs[part] = nearest.costs
        return self._relabel(nearest.labels, part)

    def refill(self) -> int:
        empty = np.flatnonzero(self.totals.sizes == 0)
        if not empty.size:
            return 0
        farthest = farthest_rows(self.rows, self.labels, self.costs, len(empty))
        labels = self.labels.copy()
        labels[farthest] = empty[: len(farthest)].astype(np.int32)
        self.costs[farthest] = 0
        return self._relabel(labels, EVERY_ROW)

    def _relabel(self, labels: Labels, part: slice) -> int:
        before = self.labels[part].copy()
        self.labels[part] = labels
        self.totals = self.rows.retally(self.totals, self.labels, part, before)
        return int(np.count_nonzero(labels != before))


class ShardedPartition(Partition):
    """Keeps only the totals, so that no label has to leave its shard."""

    rows: ShardedRows
    assigned_to: Matrix  # The centroids of the latest `reassign`.

    def __init__(self, rows: ShardedRows, n_clusters: int) -> None:
        self.rows, self.totals = rows, rows.blank.tally(np.zeros(0, np.int32), n_clusters)

    def reassign(self, centroids: Matrix) -> int:
        before, self.totals = self.totals, self.rows.tally_nearest(centroids)
        self.assigned_to = centroids
        return int((self.totals.sums != before.sums).sum())

    def refill(self) -> int:
        empty = np.flatnonzero(self.totals.sizes == 0).astype(np.int32)
        if not empty.size:
            return 0
        labels, costs, _ = self.rows.nearest(self.assigned_to)
        farthest = farthest_rows(self.rows, labels, costs, len(empty))
        moving = self.rows.take(farthest)
        joined = moving.tally(empty[: len(farthest)], self.n_clusters)
        self.totals += joined - moving.tally(labels[farthest], self.n_clusters)
        return len(farthest)


def centroids_of(totals: Totals, rows: Rows) -> Matrix:
    """The best centroid for each cluster. Row 0 stands in where a cluster's sum is zero."""
    centroids = rows.geometry.centroids(totals)
    undefined = (totals.sizes == 0) | (rows.geometry.divisors(totals) <= FLOOR * totals.weights)
    if not undefined.any():
        return centroids
    clusters = np.flatnonzero(undefined)
    return replace_rows(centroids, clusters, rows.take(np.zeros_like(clusters)).vectors())


def farthest_rows(rows: Rows, labels: Labels, costs: PerRow, n_wanted: int) -> RowNumbers:
    """Up to `n_wanted` weighted rows that are off their centroids, the farthest first."""

    def farthest_in(span: slice) -> RowNumbers:
        counts = (labels[span] != UNASSIGNED) & (rows.weights[span] > 0)
        is_far = costs[span] > rows.geometry.resolution * abs(rows.bases[span])
        return _costliest(span.start + np.flatnonzero(counts & is_far), costs, n_wanted)

    return _costliest(np.concatenate(list(map(farthest_in, rows.spans))), costs, n_wanted)


def _costliest(numbers: RowNumbers, costs: PerRow, n_wanted: int) -> RowNumbers:
    # Copies of a row have equal costs, and a second copy would be no use as a centroid.
    _, firsts = np.unique(-costs[numbers], return_index=True)
    if len(firsts) < n_wanted:
        others = np.setdiff1d(np.arange(len(numbers)), firsts, assume_unique=True)
        firsts = np.concatenate([firsts, np.random.default_rng(0).permutation(others)])
    return numbers[firsts[:n_wanted]]
