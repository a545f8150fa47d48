"""Rows divided into clusters: the state that every refinement works on."""

import numpy as np

from spherule.engine.geometry import FLOOR, Totals
from spherule.engine.matrices import (
    Array,
    Matrix,
    column_sums,
    replace_rows,
)
from spherule.engine.rows.interface import UNASSIGNED, Nearest, Rows, Rule

EVERY_ROW = slice(None)


class Partition:
    """Each row's label and cost, and each cluster's totals. Rows start without a cluster."""

    def __init__(self, rows: Rows, n_clusters: int) -> None:
        self.rows = rows
        self.labels = np.full((len(rows),), UNASSIGNED, dtype=np.int32)
        self.costs = np.zeros(len(rows), dtype=np.float64)
        self.totals = rows.take(slice(0)).tally(self.labels[:0], n_clusters)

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

    def reassign(self, centroids: Matrix) -> int:
        """Give every row its nearest centroid, and count the rows that moved."""
        return self.accept(self.rows.nearest(centroids, Rule(held=self.labels)))

    def accept(self, nearest: Nearest, part: slice = EVERY_ROW) -> int:
        self.costs[part] = nearest.costs
        return self._relabel(nearest.labels, part)

    def refill(self) -> int:
        """Move the worst-served rows into the empty clusters, and count them."""
        empty = np.flatnonzero(self.totals.sizes == 0)
        if not empty.size:
            return 0
        strays = worst_served(self.rows, self.labels, self.costs, len(empty))
        labels = self.labels.copy()
        labels[strays] = empty[: len(strays)].astype(np.int32)
        self.costs[strays] = 0
        return self._relabel(labels, EVERY_ROW)

    def centroids(self) -> Matrix:
        return centroids_of(self.totals, self.rows)

    def _relabel(self, labels: Array, part: slice) -> int:
        before = self.labels[part].copy()
        self.labels[part] = labels
        self.totals = self.rows.retally(self.totals, self.labels, part, before)
        return int(np.count_nonzero(labels != before))


def centroids_of(totals: Totals, rows: Rows) -> Matrix:
    """The best centroid for each cluster. Where none is better than another, any row serves."""
    centroids = rows.geometry.centroids(totals)
    undefined = (totals.sizes == 0) | (rows.geometry.divisors(totals) <= FLOOR * totals.weights)
    if not undefined.any():
        return centroids
    clusters = np.flatnonzero(undefined)
    return replace_rows(centroids, clusters, rows.take(np.zeros_like(clusters)).vectors())


def worst_served(rows: Rows, labels: Array, costs: Array, n_wanted: int) -> Array:
    """Up to `n_wanted` rows that count and are far from their centroids, the farthest first."""

    def worst_in(span: slice) -> Array:
        counts = (labels[span] != UNASSIGNED) & (rows.weights[span] > 0)
        is_far = costs[span] > rows.geometry.resolution * abs(rows.bases[span])
        return _costliest(span.start + np.flatnonzero(counts & is_far), costs, n_wanted)

    return _costliest(np.concatenate(list(map(worst_in, rows.spans))), costs, n_wanted)


def _costliest(numbers: Array, costs: Array, n_wanted: int) -> Array:
    # Copies of a row have one cost, and a second copy would be no use as a centroid.
    _, firsts = np.unique(-costs[numbers], return_index=True)
    if len(firsts) < n_wanted:
        others = np.setdiff1d(np.arange(len(numbers)), firsts, assume_unique=True)
        firsts = np.concatenate([firsts, np.random.default_rng(0).permutation(others)])
    return numbers[firsts[:n_wanted]]
