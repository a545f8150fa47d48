"""A tree over the clusters, and its cut into fewer groups."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spherule.engine.centroids import Centroids
from spherule.engine.merging import merge_all
from spherule.errors import InvalidOptionError, LimitExceededError

MAX_CLUSTERS = 4096  # A table of every two then takes 128 MB.


def require_few_clusters(n_clusters: int, purpose: str) -> None:
    if n_clusters > MAX_CLUSTERS:
        raise LimitExceededError(
            f"A {purpose} compares every two clusters, so it takes up to {MAX_CLUSTERS:,}, but the "
            f"model has {n_clusters:,}. Fit one with fewer clusters."
        )


def merge_tree(centroids: Centroids, sizes: NDArray[Any]) -> NDArray[np.float64]:
    """Ward's tree as a SciPy linkage matrix, with each centroid weighing as its cluster's size.

    Row i makes node `n_clusters + i`: its two children, the cost that it adds, and its clusters.
    """
    require_few_clusters(len(centroids), "hierarchy")
    merges = merge_all(centroids.inner, sizes, centroids.space.geometry)
    nodes, counts = list(range(len(centroids))), [1] * len(centroids)
    tree = np.empty((len(centroids) - 1, 4))
    for number, (kept, gone, price) in enumerate(zip(*merges, strict=True)):
        counts[kept] += counts[gone]
        tree[number] = *sorted((nodes[kept], nodes[gone])), price, counts[kept]
        nodes[kept] = len(centroids) + number
    return tree


def cut_tree(tree: NDArray[np.float64], n_groups: int) -> NDArray[np.int64]:
    """Each cluster's group, numbered in order of first appearance."""
    n_clusters = len(tree) + 1
    if not 1 <= n_groups <= n_clusters:
        raise InvalidOptionError(
            f"{n_clusters} clusters cannot be cut into {n_groups} groups. Give 1 to {n_clusters}."
        )
    roots = np.arange(2 * n_clusters - 1)
    for number in reversed(range(n_clusters - n_groups)):
        roots[tree[number, :2].astype(np.int64)] = roots[n_clusters + number]
    _, firsts, groups = np.unique(roots[:n_clusters], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[groups]
