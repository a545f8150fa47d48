"""The last step of a fit: every row gets its exact label, and every cluster its totals."""

import math
from typing import NamedTuple, Self

import numpy as np

from spherule.engine.fit.partition import worst_served
from spherule.engine.fit.sampling import weigh_clusters
from spherule.engine.geometry import Geometry
from spherule.engine.matrices import Array, Matrix, replace_rows
from spherule.engine.merging import separations
from spherule.engine.rows.interface import Nearest, Rows

MOST_COMPARED = 1024  # Clusters, in a table of all pairs.


class Labelling(NamedTuple):
    centroids: Matrix
    nearest: Nearest
    weights: Array  # Of each cluster's rows.
    costs: Array  # Of each cluster's rows, each times its weight.

    @classmethod
    def of(cls, rows: Rows, centroids: Matrix, nearest: Nearest) -> Self:
        per_row = nearest.labels, rows.weights, nearest.costs
        tables = (
            weigh_clusters(centroids.shape[0], *(array[span] for array in per_row))
            for span in rows.spans
        )
        weights, costs = sum(tables, np.zeros((2, 1)))
        return cls(centroids, nearest, weights, costs)

    @property
    def cost(self) -> float:
        return max(float(self.costs.sum()), 0.0)


def settle(rows: Rows, centroids: Matrix) -> Labelling:
    """Label the rows, replacing or dropping centroids that have no weighted rows of their own."""
    previous_cost = math.inf
    while True:
        labelling = Labelling.of(rows, centroids, rows.nearest(centroids))
        is_spare = (labelling.weights == 0) | _repeated(labelling, rows.geometry)
        if not (spare := np.flatnonzero(is_spare)).size:
            return labelling
        strays = worst_served(rows, *labelling.nearest[:2], len(spare))
        if strays.size and labelling.cost < previous_cost:
            centroids = replace_rows(centroids, spare[: len(strays)], rows.take(strays).vectors())
        else:
            centroids = centroids[np.flatnonzero(~is_spare)]
        previous_cost = labelling.cost


def _repeated(labelling: Labelling, geometry: Geometry) -> Array:
    """The clusters that only rounding tells from an earlier one, as it may multiples of a row."""
    centroids, _, weights, costs = labelling
    repeated = np.zeros(len(weights), bool)
    tight = np.flatnonzero(costs < geometry.resolution * weights)
    if geometry.small_angles and 1 < len(tight) <= MOST_COMPARED:
        equal = separations(centroids[tight], geometry) <= geometry.resolution
        repeated[tight] = np.triu(equal, 1).any(axis=0)
    return repeated
