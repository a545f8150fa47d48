"""A model in memory, with its corpus. Within it a cluster is a position, and outside it an id."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from spherule.engine import insights
from spherule.engine.arrays import RowNumbers
from spherule.errors import NotFoundError
from spherule.service.corpus import blocks, terms
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import membership
from spherule.service.model.features import Features
from spherule.service.model.fitted import Fitted, remembered
from spherule.service.model.membership import Membership
from spherule.service.model.witnesses import LiveTopics
from spherule.service.records import Model
from spherule.text.topics import Topic


@dataclass(frozen=True)
class StoredRows:
    """Stands for the matrix of a corpus, where only some of its live rows will be read."""

    features: Features
    shape: tuple[int, int]

    def __getitem__(self, numbers: RowNumbers) -> Any:
        order = np.argsort(numbers)
        rows = blocks.take(self.features.blocks, numbers[order])
        rows, _ = membership.split(rows[np.argsort(order)], self.features.vocabulary)
        return membership.within(rows, self.shape[1])


@dataclass(frozen=True, eq=False)
class LoadedModel:
    """A model at one revision of its corpus. A request sees one of these from start to end."""

    record: Model
    fitted: Fitted
    features: Features
    membership: Membership
    live_topics: LiveTopics
    _exemplars: dict[int, RowNumbers] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, record: Model, fitted: Fitted, features: Features) -> Self:
        as_fitted = Membership(fitted.labels, fitted.similarities, record.n_clusters)
        topics = LiveTopics.of(fitted.topics, record.options.language)
        return cls(record, fitted, features, as_fitted, topics).following(features)

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def snapshot(self) -> Snapshot:
        return self.features.snapshot

    @property
    def nbytes(self) -> int:
        return self.fitted.nbytes + self.features.nbytes + 16 * self.snapshot.n_rows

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
        """Blank where no live document uses one. After a deletion, that takes reading them all."""
        vocabulary, snapshot = self.features.vocabulary, self.snapshot
        if snapshot.n_live == snapshot.n_rows:
            return vocabulary.terms if vocabulary else snapshot.terms
        if vocabulary:
            return vocabulary.limited_to(terms.spellings_in_use(snapshot)).terms
        return terms.names_in_use(snapshot)

    @cached_property
    def cluster_labels(self) -> list[str]:
        return [
            self.record.names.get(cluster) or topic.label or f"cluster {cluster}"
            for cluster, topic in zip(self.cluster_ids, self.topics, strict=True)
        ]

    @cached_property
    def given_labels(self) -> list[str]:
        """Only those that users gave. One that a fit made can quote a document whole."""
        return [self.record.names.get(id_) or f"cluster {id_}" for id_ in self.cluster_ids]

    @cached_property
    def outlier_bar(self) -> float:
        return self.fitted.baseline.threshold(self.record.options.outlier_rate)

    def position_of(self, cluster: int) -> int:
        if cluster not in self.cluster_ids:
            raise NotFoundError(f"{self.id} has no cluster {cluster}. See its /clusters.")
        return self.cluster_ids.index(cluster)

    def as_neighbours(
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
        return remembered(
            self._exemplars,
            positions,
            lambda missing: insights.exemplars(
                centroids, self.rows, members.labels, members.similarities, clusters=missing
            ),
        )

    def rank(self, rows: Any, n_nearest: int, *, queries: bool = False) -> tuple[Any, Any]:
        centroids, vocabulary = self.fitted.centroids, self.features.vocabulary
        return membership.rank(centroids, rows, n_nearest, vocabulary, queries=queries)

    def following(self, features: Features) -> Self:
        """Assign the documents that were added since, and drop the deleted with their words."""
        known, snapshot = self.membership, features.snapshot
        n_later = snapshot.n_rows - len(known.labels)
        labels = np.where(snapshot.live, np.pad(known.labels, (0, n_later)), np.int32(-1))
        similarities = np.pad(known.similarities, (0, n_later))
        for block in blocks.pieces(features.blocks, snapshot.live_from(len(known.labels))):
            placed = membership.place(self.fitted.centroids, block.rows, features.vocabulary)
            labels[block.numbers], similarities[block.numbers] = placed
        members = Membership(labels, similarities, known.n_clusters)
        topics = self.live_topics.following(snapshot, members)
        return replace(self, features=features, membership=members, live_topics=topics)
