"""A tree over the clusters."""

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Integers
from spherule.engine.centroids import Centroids
from spherule.engine.merging import merge_all
from spherule.errors import LimitExceededError

MAX_CLUSTERS = 4096  # A table of all pairs of clusters then takes 128 MB.


def require_few_clusters(n_clusters: int, purpose: str) -> None:
    if n_clusters > MAX_CLUSTERS:
        raise LimitExceededError(
            f"A {purpose} compares every two clusters, so it takes up to {MAX_CLUSTERS:,}, but the "
            f"model has {n_clusters:,}. Fit one with fewer clusters."
        )


def merge_tree(centroids: Centroids, sizes: Integers) -> NDArray[np.float64]:
    """Ward's tree as a SciPy linkage matrix, with each centroid weighted by its cluster's size."""
    require_few_clusters(len(centroids), "hierarchy")
    return merge_all(centroids.inner, sizes.astype(float), centroids.space.geometry).tree()
