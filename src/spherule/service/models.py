"""Models in memory, each kept in step with its corpus."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from scipy.sparse.linalg import norm

from spherule.errors import InvalidDocumentError, InvalidRowsError
from spherule.formats import Documents
from spherule.service import catalog, model_files
from spherule.service.cache import Cache
from spherule.service.clustering import Membership
from spherule.service.corpora import Corpora
from spherule.service.model_files import Fitted
from spherule.service.records import Corpus, Model
from spherule.service.segments import Segment, Shape
from spherule.service.snapshot import Snapshot, widened
from spherule.service.store import EPOCH, REDIS_TIMEOUT_SECONDS, Store


@dataclass(frozen=True)
class LoadedModel:
    """A model at one revision of its corpus. A request sees one of these from start to end."""

    id: str
    fitted: Fitted
    shape: Shape
    snapshot: Snapshot
    blocks: tuple[Any, ...]
    """The corpus's rows in order, as a few matrices."""
    membership: Membership

    @property
    def nbytes(self) -> int:
        return self.fitted.nbytes + self.snapshot.nbytes + 16 * len(self.snapshot.live)

    def rows_for(self, documents: Documents) -> Any:
        """Turn new documents or queries into rows, as the fitted documents were."""
        if self.fitted.vocabulary is None:
            self.shape.joined(Shape.of(documents))
            return documents.vectors
        if documents.texts is None:
            raise InvalidDocumentError("This model was fitted on texts. Send texts, not vectors.")
        return self.fitted.vocabulary.transform(documents.texts)

    def rank(self, rows: Any, n_nearest: int, *, queries: bool = False) -> tuple[Any, Any]:
        """Each row's nearest clusters and its similarity to each, best first; -1 if it has none."""
        centroids = self.fitted.centroids
        rows, kept = _within(rows, centroids.space.n_columns)
        if n_nearest == 1 and not queries:
            nearest = centroids.assign(rows)
            clusters, similarities = nearest.labels[:, None], nearest.similarities[:, None]
        else:
            clusters, similarities = centroids.rank(rows, n_nearest, queries=queries)
        if kept is not None and centroids.space.metric == "cosine":
            similarities = similarities * kept[:, None]
        return clusters, similarities

    def following(self, snapshot: Snapshot) -> "LoadedModel":
        """Assign the documents that were added since, and drop those that were deleted."""
        blocks = list(self.blocks)
        labels, similarities = [self.membership.labels], [self.membership.similarities]
        for segment in snapshot.segments[self.snapshot.revision :]:
            if len(segment.ids):
                blocks.append(self._rows_of(segment))
                clusters, scores = self._place(blocks[-1])
                labels.append(clusters[:, 0])
                similarities.append(scores[:, 0])
        membership = Membership(
            np.where(snapshot.live, np.concatenate(labels), np.int32(-1)),
            np.concatenate(similarities),
            self.membership.n_clusters,
        )
        return replace(self, snapshot=snapshot, blocks=tuple(blocks), membership=membership)

    def _place(self, rows: Any) -> Any:
        """A corpus takes rows that a model's metric is not defined for. Those get no cluster."""
        try:
            return self.rank(rows, 1)
        except InvalidRowsError:
            if not (half := rows.shape[0] // 2):
                return np.full((1, 1), -1, np.int32), np.zeros((1, 1), np.float32)
        return map(np.vstack, zip(self._place(rows[:half]), self._place(rows[half:]), strict=True))

    def _rows_of(self, segment: Segment) -> Any:
        if self.fitted.vocabulary is None:
            return segment.vectors
        return self.fitted.vocabulary.transform(segment.table["text"].combine_chunks())


def _within(rows: Any, n_columns: int) -> tuple[Any, Any]:
    """Fit sparse rows to the centroids' columns, and give the share of each norm that is kept."""
    if rows.shape[1] <= n_columns:
        return widened(rows, n_columns), None
    inside = rows[:, :n_columns]
    kept, whole = (norm(part.astype(np.float64), axis=1) for part in (inside, rows))
    return inside, np.divide(kept, whole, out=kept, where=whole > 0).astype(np.float32)


class Models:
    def __init__(self, store: Store, corpora: Corpora) -> None:
        self._store, self._corpora = store, corpora
        self._loaded = Cache[LoadedModel](store.settings.cache_bytes)
        self._current: tuple[object, dict[str, str]] = (None, {})
        self._redis = Redis.from_url(
            store.settings.redis_address,
            retry=Retry(NoBackoff(), 1),  # It only reads, so it can replace a stale connection.
            socket_timeout=REDIS_TIMEOUT_SECONDS,
            max_connections=2**16,  # One for each request in flight.
        )

    async def get(self, name: str) -> LoadedModel:
        """A model by id or alias, with every acknowledged write in it.

        While no corpus, model or alias changes, this costs one read from Redis.
        """
        epoch = await self._redis.get(EPOCH)
        if epoch != self._current[0]:
            self._current = (epoch, {})
        model_ids = self._current[1]
        loaded = self._loaded.peek(model_ids.get(name, ""))
        if loaded is None:
            loaded = await asyncio.to_thread(self._load, name)
            model_ids[name] = loaded.id
        return loaded

    def forget(self, deleted: Iterable[Model]) -> None:
        """Unmap the files of deleted models, which take up disk for as long as they are mapped."""
        for model in deleted:
            self._loaded.drop(model.id)

    def _load(self, name: str) -> LoadedModel:
        model = catalog.find_model(self._store, name)

        def refresh(known: LoadedModel | None) -> LoadedModel:
            corpus = self._store.get(Corpus, model.corpus)
            if known and known.snapshot.revision >= corpus.revision:
                return known
            snapshot = self._corpora.snapshot(corpus)
            return (known or self._as_fitted(model, corpus, snapshot)).following(snapshot)

        return self._loaded.update(model.id, refresh)

    def _as_fitted(self, model: Model, corpus: Corpus, latest: Snapshot) -> LoadedModel:
        fitted = model_files.load(self._store, model)
        segments = latest.segments[: model.revision]
        vectors = tuple(segment.vectors for segment in segments if segment.vectors is not None)
        loaded = LoadedModel(
            id=model.id,
            fitted=fitted,
            shape=Shape(corpus.kind, corpus.n_columns),
            snapshot=Snapshot().extended(segments),
            blocks=vectors or (fitted.term_rows,),
            membership=Membership(fitted.labels, fitted.similarities, model.n_clusters),
        )
        # Small requests run on the event loop, which must not be the one to load the kernels.
        rows = fitted.vocabulary.transform(["a"]) if fitted.vocabulary else fitted.centroids.vectors
        for n_nearest in (1, 2):
            loaded.rank(rows[:1], n_nearest)
        return loaded
