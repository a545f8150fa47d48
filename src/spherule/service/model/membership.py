"""Which rows are in which cluster."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import norm

from spherule.engine import insights
from spherule.engine.arrays import Floats, Labels, Matrix, PerCluster, PerRow, RowNumbers
from spherule.engine.centroids import Centroids
from spherule.errors import InvalidRowsError
from spherule.service.corpus.blocks import widened
from spherule.text import Vocabulary

Ranking = Annotated[tuple[NDArray[np.int32], Floats], "n_rows n_nearest"]
"""Each row's nearest clusters, best first, and its similarity to each. -1 means no cluster."""


def split_unknown(
    rows: Matrix, vocabulary: Vocabulary | None
) -> tuple[Matrix, insights.UnknownWords | None]:
    """Split tf-idf rows into their terms, which centroids have, and the words that are no term.

    Rows that no vocabulary made come back unchanged.
    """
    if vocabulary is None:
        return rows, None
    terms, shares = vocabulary.split(rows)
    return terms, insights.UnknownWords(shares, vocabulary.unknown_weight)


def with_n_columns(rows: Matrix, n_columns: int) -> Matrix:
    """Cut or pad sparse rows to a number of columns."""
    return widened(rows, n_columns) if rows.shape[1] <= n_columns else rows[:, :n_columns]


def rank(
    centroids: Centroids,
    rows: Matrix,
    n_nearest: int,
    vocabulary: Vocabulary | None = None,
    *,
    queries: bool = False,
) -> Ranking:
    """Rank the clusters for each row. Words and columns that the fit never saw lower its scores."""
    rows, unknown = split_unknown(rows, vocabulary)
    known = with_n_columns(rows, centroids.space.n_columns)
    if n_nearest == 1 and not queries:
        nearest = centroids.assign(known)
        clusters, similarities = nearest.labels[:, None], nearest.similarities[:, None]
    else:
        clusters, similarities = centroids.rank(known, n_nearest, queries=queries)
    if rows.shape[1] > known.shape[1] and centroids.space.metric == "cosine":
        kept, whole = (norm(part.astype(np.float64), axis=1) for part in (known, rows))
        shares = np.divide(kept, whole, out=kept, where=whole > 0).astype(np.float32)
        similarities = similarities * shares[:, None]
    return clusters, unknown.discount(centroids, similarities) if unknown else similarities


def assign(
    centroids: Centroids, rows: Matrix, vocabulary: Vocabulary | None = None
) -> tuple[Labels, PerRow]:
    """Assign stored rows. A row outside the metric's domain is found by bisection, and gets -1."""
    try:
        clusters, similarities = rank(centroids, rows, 1, vocabulary)
        return clusters[:, 0], similarities[:, 0]
    except InvalidRowsError:
        if not (half := rows.shape[0] // 2):
            return np.full(1, -1, np.int32), np.zeros(1, centroids.space.geometry.dtype)
    halves = (assign(centroids, part, vocabulary) for part in (rows[:half], rows[half:]))
    clusters, similarities = map(np.concatenate, zip(*halves, strict=True))
    return clusters, similarities


@dataclass(frozen=True)
class Membership:
    """The cluster of every row of a corpus. Deleted and unassigned rows are labelled -1."""

    labels: Labels
    similarities: PerRow
    n_clusters: int

    @cached_property
    def sizes(self) -> Annotated[NDArray[np.int64], "n_clusters"]:
        return insights.cluster_sizes(self.labels, self.n_clusters)

    @cached_property
    def cohesions(self) -> PerCluster:
        return insights.cohesions(self.labels, self.similarities, self.n_clusters)

    @cached_property
    def members(self) -> list[RowNumbers]:
        return insights.members_of(self.labels, self.n_clusters)
