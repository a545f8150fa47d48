"""Which rows are in which cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import norm

from spherule import engine
from spherule.engine import insights
from spherule.errors import InvalidRowsError
from spherule.service.corpus.blocks import widened
from spherule.text import Vocabulary


def split(rows: Any, vocabulary: Vocabulary | None) -> tuple[Any, insights.UnknownWords | None]:
    """What centroids are fitted to and compared with, and the words of texts that this leaves out.

    The `vocabulary` is the one that made the rows, if they are the whole rows of texts.
    """
    if vocabulary is None:
        return rows, None
    terms, shares = vocabulary.split(rows)
    return terms, insights.UnknownWords(shares, vocabulary.unknown_weight)


def rank(
    centroids: engine.Centroids,
    rows: Any,
    n_nearest: int,
    vocabulary: Vocabulary | None = None,
    *,
    queries: bool = False,
) -> tuple[Any, Any]:
    """Each row's nearest clusters and its similarity to each, best first; -1 if it has none."""
    rows, unknown = split(rows, vocabulary)
    inside = within(rows, centroids.space.n_columns)
    if n_nearest == 1 and not queries:
        nearest = centroids.assign(inside)
        clusters, similarities = nearest.labels[:, None], nearest.similarities[:, None]
    else:
        clusters, similarities = centroids.rank(inside, n_nearest, queries=queries)
    if rows.shape[1] > inside.shape[1] and centroids.space.metric == "cosine":
        kept, whole = (norm(part.astype(np.float64), axis=1) for part in (inside, rows))
        shares = np.divide(kept, whole, out=kept, where=whole > 0).astype(np.float32)
        similarities = similarities * shares[:, None]
    return clusters, unknown.discount(centroids, similarities) if unknown else similarities


def place(
    centroids: engine.Centroids, rows: Any, vocabulary: Vocabulary | None = None
) -> tuple[Any, Any]:
    """Each stored row's cluster and similarity. One outside the metric's domain has no cluster."""
    try:
        clusters, similarities = rank(centroids, rows, 1, vocabulary)
        return clusters[:, 0], similarities[:, 0]
    except InvalidRowsError:
        if not (half := rows.shape[0] // 2):
            return np.full(1, -1, np.int32), np.zeros(1, centroids.space.geometry.dtype)
    halves = (place(centroids, part, vocabulary) for part in (rows[:half], rows[half:]))
    clusters, similarities = map(np.concatenate, zip(*halves, strict=True))
    return clusters, similarities


def within(rows: Any, n_columns: int) -> Any:
    """Sparse rows cut or widened to some columns."""
    return widened(rows, n_columns) if rows.shape[1] <= n_columns else rows[:, :n_columns]


@dataclass(frozen=True)
class Membership:
    """A label is a position among the centroids. A row labelled -1 is in no cluster."""

    labels: NDArray[np.int32]
    similarities: NDArray[np.float32]
    n_clusters: int

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return insights.cluster_sizes(self.labels, self.n_clusters)

    @cached_property
    def cohesions(self) -> NDArray[np.float64]:
        return insights.cohesions(self.labels, self.similarities, self.n_clusters)

    @cached_property
    def _grouped(self) -> list[NDArray[np.int64]]:
        return insights.members_of(self.labels, self.n_clusters)

    def members(self, cluster: int) -> NDArray[np.int64]:
        return self._grouped[cluster]
