"""A model in memory, with its corpus at one revision.

Arrays know a cluster by its position among the centroids. Replies know it by its id, which lasts
through refits.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from spherule.engine import insights
from spherule.engine.arrays import Floats, Matrix, PerCluster, RowNumbers
from spherule.errors import NotFoundError
from spherule.service.corpus import blocks
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import membership
from spherule.service.model.features import Features
from spherule.service.model.live_topics import LiveTopics
from spherule.service.model.membership import Membership, Ranking
from spherule.service.records import Model
from spherule.service.storage.model_files import Fitted
from spherule.text.topics import Topic

T = TypeVar("T")
Neighbours = tuple[list[int], list[float]]

BYTES_PER_TOPIC = 1500


@dataclass(frozen=True, eq=False)
class CentroidViews:
    """What depends only on the fit. It is computed on first use, and shared by all revisions."""

    fitted: Fitted
    members: Membership
    """The clusters as they were at the fit."""
    _nearest: dict[int, Neighbours] = field(default_factory=dict, init=False)

    @cached_property
    def nbytes(self) -> int:
        """Centroids count twice, for the forms of them that assignment makes."""
        fitted = self.fitted
        n_centroid_bytes = sum(array.nbytes for array in fitted.centroids.to_arrays().values())
        n_row_bytes = fitted.labels.nbytes + fitted.similarities.nbytes
        return 2 * n_centroid_bytes + n_row_bytes + BYTES_PER_TOPIC * len(fitted.topics)

    @cached_property
    def tree(self) -> Annotated[NDArray[np.float64], "n_merges 4"]:
        return insights.merge_tree(self.fitted.centroids, self.members.sizes)

    @cached_property
    def discs(self) -> tuple[Annotated[Floats, "n_clusters 2"], PerCluster]:
        """Each cluster's centre and radius on the map."""
        return insights.place_discs(self.fitted.centroids, self.members.sizes)

    def nearest(self, positions: Sequence[int]) -> list[Neighbours]:
        def compute(missing: list[int]) -> Iterable[Neighbours]:
            found, similarities = insights.nearest_clusters(self.fitted.centroids, clusters=missing)
            return zip(found.tolist(), similarities.tolist(), strict=True)

        return _cached(self._nearest, positions, compute)


@dataclass(frozen=True)
class StoredRows:
    """Stands in for the corpus's matrix in functions that read only a few of its live rows."""

    features: Features
    shape: tuple[int, int]

    def __getitem__(self, numbers: RowNumbers) -> Matrix:
        order = np.argsort(numbers)
        rows = blocks.take(self.features.blocks, numbers[order])
        rows, _ = membership.split_unknown(rows[np.argsort(order)], self.features.vocabulary)
        return membership.with_n_columns(rows, self.shape[1])


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A request uses one instance from start to end, so writes never change what it sees."""

    record: Model
    fitted: Fitted
    views: CentroidViews
    features: Features
    membership: Membership
    live_topics: LiveTopics
    _exemplars: dict[int, RowNumbers] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, record: Model, fitted: Fitted, features: Features) -> Self:
        as_fitted = Membership(fitted.labels, fitted.similarities, record.n_clusters)
        topics = LiveTopics.of(fitted.topics, record.options.language)
        views = CentroidViews(fitted, as_fitted)
        return cls(record, fitted, views, features, as_fitted, topics).advanced_to(features)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def snapshot(self) -> Snapshot:
        return self.features.snapshot

    @property
    def nbytes(self) -> int:
        return self.views.nbytes + self.features.nbytes + 16 * self.snapshot.n_rows

    @property
    def rows(self) -> StoredRows:
        shape = self.snapshot.n_rows, self.fitted.centroids.space.n_columns
        return StoredRows(self.features, shape)

    @cached_property
    def cluster_ids(self) -> list[int]:
        return self.fitted.lineage.ids.tolist()

    @property
    def topics(self) -> list[Topic]:
        return self.live_topics.topics

    @cached_property
    def column_terms(self) -> list[str] | None:
        """Each column's term, or a blank if only deleted documents use it. This reads all rows."""
        vocabulary, snapshot = self.features.vocabulary, self.snapshot
        if snapshot.n_live == snapshot.n_rows:
            return vocabulary.terms if vocabulary else snapshot.terms
        if vocabulary:
            return vocabulary.limited_to(snapshot.spellings_in_use()).terms
        return snapshot.terms_in_use()

    @cached_property
    def cluster_labels(self) -> list[str]:
        return [
            self.record.names.get(cluster) or topic.label or f"cluster {cluster}"
            for cluster, topic in zip(self.cluster_ids, self.topics, strict=True)
        ]

    @cached_property
    def user_labels(self) -> list[str]:
        """The labels that users gave, with a plain number for every other cluster."""
        return [self.record.names.get(id_) or f"cluster {id_}" for id_ in self.cluster_ids]

    @cached_property
    def outlier_threshold(self) -> float:
        return self.fitted.baseline.threshold(self.record.options.outlier_rate)

    def position_of(self, cluster: int) -> int:
        if cluster not in self.cluster_ids:
            raise NotFoundError(f"{self.id} has no cluster {cluster}. See its /clusters.")
        return self.cluster_ids.index(cluster)

    def describe_nearest(
        self, labels: Sequence[str], positions: Sequence[int], similarities: Sequence[float]
    ) -> list[dict[str, Any]]:
        ids = self.cluster_ids
        return [
            {"cluster": ids[at], "label": labels[at], "similarity": similarity}
            for at, similarity in zip(positions, similarities, strict=True)
            if at >= 0
        ]

    def exemplars(self, positions: Sequence[int]) -> list[RowNumbers]:
        centroids, members = self.fitted.centroids, self.membership
        return _cached(
            self._exemplars,
            positions,
            lambda missing: insights.exemplars(
                centroids, self.rows, members.labels, members.similarities, clusters=missing
            ),
        )

    def rank(self, rows: Matrix, n_nearest: int, *, queries: bool = False) -> Ranking:
        centroids, vocabulary = self.fitted.centroids, self.features.vocabulary
        return membership.rank(centroids, rows, n_nearest, vocabulary, queries=queries)

    def advanced_to(self, features: Features) -> Self:
        """The model at a later revision: added documents are assigned, and deleted ones dropped."""
        known, snapshot = self.membership, features.snapshot
        n_later = snapshot.n_rows - len(known.labels)
        labels = np.where(snapshot.live, np.pad(known.labels, (0, n_later)), np.int32(-1))
        similarities = np.pad(known.similarities, (0, n_later))
        for block in blocks.pieces(features.blocks, snapshot.live_from(len(known.labels))):
            assigned = membership.assign(self.fitted.centroids, block.rows, features.vocabulary)
            labels[block.numbers], similarities[block.numbers] = assigned
        members = Membership(labels, similarities, known.n_clusters)
        topics = self.live_topics.advanced_to(snapshot, members)
        return replace(self, features=features, membership=members, live_topics=topics)


def _cached(
    cache: dict[int, T], positions: Sequence[int], compute: Callable[[list[int]], Iterable[T]]
) -> list[T]:
    """A value for each of these clusters. All that the cache lacks are computed in one call."""
    if missing := [at for at in positions if at not in cache]:
        cache.update(zip(missing, compute(missing), strict=True))
    return [cache[at] for at in positions]
