"""The last step of a fit: every row gets its exact label, and every cluster its totals."""

import math
from typing import NamedTuple, Self

import numpy as np

from spherule.engine.arrays import Mask, Matrix, PerCluster
from spherule.engine.centroids import Centroids
from spherule.engine.fit.partition import farthest_rows
from spherule.engine.fit.sampling import weigh_clusters
from spherule.engine.geometry import Geometry
from spherule.engine.matrices import replace_rows
from spherule.engine.merging import separations
from spherule.engine.rows.interface import Nearest, Rows
from spherule.engine.space import Space

MAX_COMPARED = 1024  # Comparing clusters needs a table of all pairs.


class Labelling(NamedTuple):
    centroids: Matrix
    nearest: Nearest
    weights: PerCluster  # Of each cluster's rows.
    costs: PerCluster  # Of each cluster's rows, each times its weight.

    @classmethod
    def of(cls, rows: Rows, centroids: Matrix, nearest: Nearest) -> Self:
        n_clusters, (labels, row_costs, _) = centroids.shape[0], nearest
        tables = (
            weigh_clusters(n_clusters, labels[span], rows.weights[span], row_costs[span])
            for span in rows.spans
        )
        weights, costs = sum(tables, np.zeros((2, 1)))
        return cls(centroids, nearest, weights, costs)

    @property
    def cost(self) -> float:
        return max(float(self.costs.sum()), 0.0)

    def as_centroids(self, space: Space) -> Centroids:
        geometry = space.geometry
        support = (self.weights - self.costs).clip(min=0) if geometry.unit_rows else self.weights
        return Centroids(space, self.centroids.astype(geometry.dtype, copy=False), support)


def label_rows(rows: Rows, centroids: Matrix) -> Labelling:
    """Label the rows, replacing or dropping centroids that have no weighted rows of their own."""
    previous_cost = math.inf
    while True:
        labelling = Labelling.of(rows, centroids, rows.nearest(centroids))
        is_spare = (labelling.weights == 0) | _repeated(labelling, rows.geometry)
        if not (spare := np.flatnonzero(is_spare)).size:
            return labelling
        farthest = farthest_rows(rows, *labelling.nearest[:2], len(spare))
        if farthest.size and labelling.cost < previous_cost:
            replacements = rows.take(farthest).vectors()
            centroids = replace_rows(centroids, spare[: len(farthest)], replacements)
        else:
            centroids = centroids[np.flatnonzero(~is_spare)]
        previous_cost = labelling.cost


def _repeated(labelling: Labelling, geometry: Geometry) -> Mask:
    """Which centroids differ from an earlier one only by rounding, as multiples of a row can."""
    centroids, _, weights, costs = labelling
    repeated = np.zeros(len(weights), bool)
    tight = np.flatnonzero(costs < geometry.resolution * weights)
    if geometry.small_angles and 1 < len(tight) <= MAX_COMPARED:
        equal = separations(centroids[tight], geometry) <= geometry.resolution
        repeated[tight] = np.triu(equal, 1).any(axis=0)
    return repeated
