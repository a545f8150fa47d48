"""Follows a stream of rows: each batch moves the centroids, and every cluster keeps its number."""

from dataclasses import replace
from typing import Any

from spherule.engine.centroids import Centroids
from spherule.engine.inputs import counted_rows, tidy, tidy_weights
from spherule.engine.matrices import cast, of_same_kind
from spherule.engine.options import FitOptions
from spherule.engine.refinement.minibatch import absorb
from spherule.engine.threads import Threads
from spherule.errors import TooFewRowsError


def update(
    centroids: Centroids,
    matrix: Any,
    *,
    weights: Any = None,
    decay: float | None = None,
    n_threads: int | None = None,
) -> Centroids:
    """The centroids after one more batch. Earlier rows then count `decay` times as much."""
    FitOptions.of(decay=decay)
    matrix = of_same_kind(tidy(matrix), centroids.inner)
    space, inner = centroids.space.widened(matrix, centroids.inner)
    rows = space.rows(matrix, Threads(n_threads), tidy_weights(weights, matrix.shape[0]))
    support = centroids.support * (1.0 if decay is None else decay)
    try:
        rows = counted_rows(rows)[0]
    except TooFewRowsError:  # One empty batch is no reason to end a stream.
        return replace(centroids, support=support)
    moved = absorb(rows, inner, support)
    inner = cast(moved.centroids, space.geometry.dtype)
    return replace(centroids, space=space, inner=inner, support=moved.support)
