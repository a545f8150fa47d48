"""The last step of a fit: every row gets its exact label, and every cluster its totals."""

import math
from typing import NamedTuple, Self

import numpy as np

from spherule.engine.matrices import Array, Matrix, replace_rows
from spherule.engine.partition import worst_served
from spherule.engine.rows import Nearest, Rows
from spherule.engine.sampling import weigh_clusters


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
    """Label the rows, replacing centroids that no row with a weight chooses, or dropping them."""
    previous_cost = math.inf
    while True:
        labelling = Labelling.of(rows, centroids, rows.nearest(centroids))
        if not (empty := np.flatnonzero(labelling.weights == 0)).size:
            return labelling
        strays = worst_served(rows, *labelling.nearest[:2], len(empty))
        if strays.size and labelling.cost < previous_cost:
            centroids = replace_rows(centroids, empty[: len(strays)], rows.take(strays).vectors())
        else:
            centroids = centroids[np.flatnonzero(labelling.weights)]
        previous_cost = labelling.cost
