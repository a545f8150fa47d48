"""What a fit leaves behind: the model's record, and its arrays."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from spherule import engine
from spherule.engine import insights
from spherule.engine.arrays import Mask, RowNumbers
from spherule.engine.rows.sharded.spool import spool
from spherule.options import ModelOptions
from spherule.service.corpus.snapshot import BATCH_ROWS, Snapshot
from spherule.service.model.clustering import Clustering
from spherule.service.records import Changes, Model, new_id
from spherule.text.topics import Topic

T = TypeVar("T")
Neighbours = tuple[list[int], list[float]]

BYTES_PER_TOPIC = 1500


def remembered(
    known: dict[int, T], positions: Sequence[int], compute: Callable[[list[int]], Iterable[T]]
) -> list[T]:
    """A value for each of some clusters. Those that are not `known` yet are computed together."""
    if missing := [at for at in positions if at not in known]:
        known.update(zip(missing, compute(missing), strict=True))
    return [known[at] for at in positions]


@dataclass(frozen=True, eq=False)
class Fitted:
    """The part of a model that never changes. Its arrays cover the corpus at the fit's revision."""

    centroids: engine.Centroids
    labels: NDArray[np.int32]
    similarities: NDArray[np.float32]
    moved: RowNumbers
    """The rows that `max_cluster_size` keeps from their nearest centroid."""
    lineage: insights.Lineage
    topics: list[Topic]
    """These may quote deleted documents, so replies take `LoadedModel.topics`."""
    silhouettes: NDArray[np.float64]
    baseline: insights.Baseline
    _nearest: dict[int, Neighbours] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, clustering: Clustering, snapshot: Snapshot, scratch: Path | None = None) -> Self:
        """A fit of the live rows, spread out so that its row numbers are the corpus's."""
        fit = clustering.fit
        labels, similarities = fit.labels, fit.similarities
        if snapshot.n_live < snapshot.n_rows:
            labels, similarities = spool(_spread(fit, snapshot.live), scratch)
        return cls(
            centroids=fit.centroids,
            labels=labels,
            similarities=similarities,
            moved=snapshot.live_at(np.flatnonzero(fit.moved)),
            lineage=clustering.lineage,
            topics=clustering.topics,
            silhouettes=clustering.silhouette.by_cluster,
            baseline=clustering.baseline,
        )

    @cached_property
    def nbytes(self) -> int:
        """With the forms of the centroids that serving makes."""
        n_centroid_bytes = sum(array.nbytes for array in self.centroids.to_arrays().values())
        n_row_bytes = self.labels.nbytes + self.similarities.nbytes
        return 2 * n_centroid_bytes + n_row_bytes + BYTES_PER_TOPIC * len(self.topics)

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return insights.cluster_sizes(self.labels, len(self.centroids))

    @cached_property
    def tree(self) -> NDArray[np.float64]:
        return insights.merge_tree(self.centroids, self.sizes)

    @cached_property
    def discs(self) -> tuple[Any, Any]:
        """Where the clusters are on the map. They stay put as documents come and go."""
        return insights.place_discs(self.centroids, self.sizes)

    def nearest(self, positions: Sequence[int]) -> list[Neighbours]:
        def compute(missing: list[int]) -> Iterable[Neighbours]:
            others, similarities = insights.nearest_clusters(self.centroids, clusters=missing)
            return zip(others.tolist(), similarities.tolist(), strict=True)

        return remembered(self._nearest, positions, compute)


def _spread(fit: engine.Fit, live: Mask) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    n_before = 0
    for is_live in np.split(live, range(BATCH_ROWS, len(live), BATCH_ROWS)):
        places = slice(n_before, n_before := n_before + int(np.count_nonzero(is_live)))
        labels = np.full(len(is_live), -1, fit.labels.dtype)
        similarities = np.zeros(len(is_live), fit.similarities.dtype)
        labels[is_live], similarities[is_live] = fit.labels[places], fit.similarities[places]
        yield labels, similarities


def new_record(
    clustering: Clustering,
    asked: ModelOptions,
    *,
    corpus: str,
    revision: int,
    features: str,
    parent: str | None = None,
) -> Model:
    fit, lineage = clustering.fit, clustering.lineage
    changes = {name: getattr(lineage, name).tolist() for name in Changes.model_fields}
    return Model(
        id=new_id("model"),
        corpus=corpus,
        revision=revision,
        parent=parent,
        changes=Changes(**changes) if parent else None,
        features=features,
        n_clusters=len(fit.centroids),
        n_clusters_scores=fit.n_clusters_scores,
        silhouette=clustering.silhouette.mean,
        mean_similarity=fit.mean_similarity,
        cost=fit.cost,
        n_iter=fit.n_iter,
        history=fit.history,
        statistics=fit.statistics,
        asked=asked,
        options=clustering.options,
        timings=clustering.timings,
        warnings=clustering.warnings,
    )
