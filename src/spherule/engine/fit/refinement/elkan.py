"""Lloyd's iteration, skipping the products that the triangle inequality settles (Elkan, 2003).

Each row keeps an upper bound on the distance to its centroid, and a lower bound for each group of
the others (Ding and others, 2015). On the sphere the distance is the angle, which gives the cosine
inequalities of Schubert, Lang and Feher (2021).
"""

import math

import numpy as np

from spherule.engine.arrays import Matrix, PerRow
from spherule.engine.fit.partition import LabelledPartition
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.fit.refinement.lloyd import iterate
from spherule.engine.rows.interface import MemoryRows, Nearest, Rule

GROUP_SIZE = 128  # With fewer centroids, reading a row again costs more than its products.
BOUNDS_BYTES = 2**28


def refine(rows: MemoryRows, attempt: Attempt) -> Matrix:
    partition = BoundedPartition(rows, attempt.n_clusters)
    centroids = iterate(partition, attempt)
    n_possible = len(attempt.history) * len(rows) * attempt.n_clusters
    attempt.statistics["skipped_products"] = max(1 - partition.n_products / n_possible, 0.0)
    return centroids


class BoundedPartition(LabelledPartition):
    """Invariant: after `reassign`, the labels are the same as without the bounds."""

    def __init__(self, rows: MemoryRows, n_clusters: int) -> None:
        super().__init__(rows, n_clusters)
        n_groups = min(math.ceil(n_clusters / GROUP_SIZE), max(BOUNDS_BYTES // (8 * len(rows)), 1))
        self.group_size = math.ceil(n_clusters / n_groups)
        firsts = range(0, n_clusters, self.group_size)
        self.groups = [slice(first, first + self.group_size) for first in firsts]
        self.upper = self.costs + math.inf
        self.lower = np.stack([self.costs] * len(self.groups))
        self.assigned_to: Matrix | None = None
        self.n_products = 0

    def reassign(self, centroids: Matrix) -> int:
        self._loosen(centroids)
        unsettled = np.flatnonzero(np.min(self.lower, axis=0) <= self.upper)
        rows, upper = self.rows.take(unsettled), self.upper[unsettled]
        own_group = self.labels[unsettled] // self.group_size

        labels, costs = self.labels[unsettled], np.full_like(upper, math.inf)
        runners_up = np.zeros_like(upper)
        for number, group in enumerate(self.groups):
            lower = self.lower[number]
            candidates = np.flatnonzero((lower[unsettled] <= upper) | (own_group == number))
            members = centroids[group]
            found = rows.take(candidates).nearest(members, Rule(runners_up=True))
            self.n_products += len(candidates) * members.shape[0]
            lower[unsettled[candidates]] = self._distance(found.costs, rows.bases[candidates], -1)
            nearer = found.costs < costs[candidates]
            labels[candidates[nearer]] = found.labels[nearer] + group.start
            costs[candidates[nearer]] = found.costs[nearer]
            runners_up[candidates[nearer]] = found.runners_up[nearer]

        self.upper[unsettled] = self._distance(costs, rows.bases, +1)
        nearest_group = labels // self.group_size
        self.lower[nearest_group, unsettled] = self._distance(runners_up, rows.bases, -1)
        every_label = self.labels.copy()
        every_label[unsettled] = labels
        return self.accept(Nearest(every_label, self.costs))

    def refill(self) -> int:
        if (self.totals.sizes > 0).all():
            return 0
        assert self.assigned_to is not None
        super().reassign(self.assigned_to)  # Refilling needs the costs that the bounds skipped.
        self.upper[:], self.lower[:] = math.inf, 0
        return super().refill()

    def _loosen(self, centroids: Matrix) -> None:
        if self.assigned_to is not None:
            geometry = self.rows.geometry
            drifts = geometry.drifts(self.assigned_to, centroids)
            self.upper += drifts[self.labels]
            for number, group in enumerate(self.groups):
                self.lower[number] -= drifts[group].max()
        self.assigned_to = centroids

    def _distance(self, costs: PerRow, bases: PerRow, side: int) -> PerRow:
        """The distance for a cost, moved up (+1) or down (-1) by its largest rounding error."""
        geometry = self.rows.geometry
        assert geometry.distance
        noise = geometry.resolution * max(self.rows.n_columns / 16, 1) * abs(bases)
        return geometry.distance(costs + side * noise)
