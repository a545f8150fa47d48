"""Follows a stream of rows: each batch moves the centroids, and every cluster keeps its number."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from spherule.engine.arrays import Matrix
from spherule.engine.centroids import Centroids
from spherule.engine.fit.partition import farthest_rows
from spherule.engine.fit.refinement.minibatch import absorb
from spherule.engine.matrices import stack
from spherule.engine.options import FitOptions
from spherule.engine.rows.inputs import check_weights, counted_rows
from spherule.engine.rows.interface import Rows
from spherule.engine.rows.sharded.shards import RowsLike, check_rows_like
from spherule.engine.simd.threads import Threads
from spherule.errors import TooFewRowsError


def update(
    centroids: Centroids,
    matrix: RowsLike,
    *,
    weights: ArrayLike | None = None,
    decay: float | None = None,
    n_clusters: int = 0,
    n_threads: int | None = None,
) -> Centroids:
    """The centroids after one more batch. Earlier rows then count `decay` times as much.

    While there are fewer than `n_clusters`, the rows farthest from their centroids start new ones.
    """
    FitOptions.of(decay=decay)
    matrix = check_rows_like(matrix, centroids.inner, threads := Threads(n_threads))
    space, inner = centroids.space.widened(matrix, centroids.inner, threads)
    rows = space.rows(matrix, threads, check_weights(weights, matrix.shape[0]))
    support = centroids.support * (1.0 if decay is None else decay)
    try:
        rows = counted_rows(rows)[0]
    except TooFewRowsError:  # One empty batch is no reason to end a stream.
        return replace(centroids, support=support)
    if (n_missing := n_clusters - len(centroids)) > 0:
        newcomers = _distinct_farthest(rows, inner, n_missing)
        inner, support = stack([inner, newcomers]), np.pad(support, (0, newcomers.shape[0]))
    moved = absorb(rows, inner, support)
    inner = moved.centroids.astype(space.geometry.dtype, copy=False)
    return replace(centroids, space=space, inner=inner, support=moved.support)


def _distinct_farthest(rows: Rows, centroids: Matrix, n_wanted: int) -> Matrix:
    labels, costs, _ = rows.nearest(centroids)
    farthest = rows.take(farthest_rows(rows, labels, costs, n_wanted))
    vectors = farthest.vectors()
    return vectors[np.unique(farthest.nearest(vectors).labels)] if len(farthest) else vectors
