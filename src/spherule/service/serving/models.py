"""Models in memory, each kept in step with its corpus."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from spherule.errors import SpheruleError
from spherule.service.corpus import blocks
from spherule.service.corpus.cache import Cache
from spherule.service.corpus.reading import SnapshotCache
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import model_files
from spherule.service.model.encoders import encoder_of
from spherule.service.model.features import Features, needs_index
from spherule.service.records import Corpus, Model
from spherule.service.serving import neighbours
from spherule.service.serving.loaded import LoadedModel
from spherule.service.storage import catalog
from spherule.service.storage.connection import (
    REDIS_TIMEOUT_SECONDS,
    RedisFailureError,
    translated_errors,
)
from spherule.service.storage.store import (
    EPOCH,
    EPOCH_SECONDS,
    Reader,
    Store,
    Transaction,
)

MAX_UNREAD_WRITES = 4


def describe(reader: Reader, model: Model) -> dict[str, Any]:
    """A model's record, with the state of the search index that it shares."""
    corpus = reader.find(Corpus, model.corpus)
    features = corpus.features.get(model.features) if corpus else None
    is_ready = corpus and features and not needs_index(features, corpus.n_rows)
    index = {"index": "ready" if is_ready else "building", "curve": features and features.curve}
    return model.public() | index


def rename_cluster(store: Store, loaded: LoadedModel, cluster: int, label: str | None) -> None:
    loaded.position_of(cluster)

    def change(transaction: Transaction) -> None:
        model = transaction.get(Model, loaded.id)
        names = {one: name for one, name in (model.names | {cluster: label}).items() if name}
        transaction.put(model.but(names=names))

    store.transact(change)


class Models:
    def __init__(self, store: Store, snapshots: SnapshotCache) -> None:
        self._store, self._snapshots = store, snapshots
        self._loaded = Cache[LoadedModel](store.settings.cache_bytes)
        self._prepared: dict[str, LoadedModel] = {}
        self._current: tuple[object, dict[str, str]] = (None, {})
        self._trusted_until = 0.0
        self._caught_up_to: object = None
        self._redis = Redis.from_url(
            store.settings.redis_address,
            retry=Retry(NoBackoff(), 1),  # It only reads, so it can replace a stale connection.
            socket_timeout=REDIS_TIMEOUT_SECONDS,
            max_connections=2**16,  # One for each request in flight.
        )

    async def get(self, name: str) -> LoadedModel:
        """A model by id or alias, with every acknowledged write in it.

        While no corpus, model or alias changes, this costs at most one read from Redis.
        """
        if (asked_at := time.monotonic()) >= self._trusted_until:
            with translated_errors():
                epoch = await self._redis.get(EPOCH)
            if epoch != self._current[0]:
                self._current = (epoch, {})
            self._trusted_until = asked_at + EPOCH_SECONDS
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
            self._prepared.pop(model.id, None)

    def catch_up(self) -> None:
        """Bring what is loaded up to date, which unmaps the files that have been deleted."""
        if (epoch := self._store.redis.get(EPOCH)) == self._caught_up_to:
            return
        for model in self._loaded.values():
            try:
                self._load(model.id)
            except RedisFailureError:
                raise
            except (SpheruleError, OSError):  # The next request for it gets the reason.
                self.forget([model.record])
        self._snapshots.forget_deleted()
        self._caught_up_to = epoch

    def prepare(self, after: Snapshot) -> None:
        """The writer assigns its documents before they show, so that no reader waits for that."""
        loaded, followed = self._loaded.values(), dict[str, Features]()
        for evicted in self._prepared.copy().keys() - {model.id for model in loaded}:
            self._prepared.pop(evicted, None)
        for model in loaded:
            # One that nobody reads catches up when somebody does.
            is_in_use = len(after.names) - len(model.snapshot.names) <= MAX_UNREAD_WRITES
            prepared, key = self._prepared.get(model.id), model.record.features
            start = prepared if prepared and prepared.snapshot.leads_to(after.names) else model
            if is_in_use and start.snapshot.leads_to(after.names):
                followed[key] = followed.get(key) or start.features.following(after)
                self._prepared[model.id] = start.following(followed[key])

    def _load(self, name: str) -> LoadedModel:
        model = catalog.find_model(self._store, name)
        return self._loaded.update(
            model.id,
            lambda known: catalog.read_files(
                self._store, model.corpus, lambda corpus: self._refresh(model, corpus, known)
            ),
        )

    def _refresh(self, model: Model, corpus: Corpus, known: LoadedModel | None) -> LoadedModel:
        # Read again in turn, or a slow caller could put back a label that has just been changed.
        model = self._store.find(Model, model.id) or model
        names = [segment.name for segment in corpus.segments]
        prepared = self._prepared.get(model.id)
        if prepared and prepared.snapshot.leads_to(names):
            known = self._prepared.pop(model.id, prepared)
        if model.features not in corpus.features:
            self._store.get(Model, model.id)  # It has just been deleted.
        features = self._features(corpus, model.features, known)
        if known and known.record.n_purges == model.n_purges:
            if known.record != model:
                known = replace(known, record=model)
            return known if known.features is features else known.following(features)
        fitted = model_files.load(self._store, model)
        loaded = LoadedModel.of(model, fitted, features)
        # Small requests run on the event loop, which must not be the one to load the kernels.
        for n_nearest in (1, 2):
            loaded.rank(fitted.centroids.vectors[:1].astype(np.float32), n_nearest)
        return loaded

    def _features(self, corpus: Corpus, key: str, known: LoadedModel | None) -> Features:
        """A feature set as it stands, from the furthest that any model on it has come."""
        record, names = corpus.features[key], [segment.name for segment in corpus.segments]
        sharing = [
            model.features
            for model in filter(None, (known, *self._loaded.values()))
            if (model.record.corpus, model.record.features) == (corpus.id, key)
        ]
        current = [one for one in sharing if one.record == record and one.snapshot.leads_to(names)]
        if nearest := max(current, key=lambda one: len(one.snapshot.names), default=None):
            is_latest = nearest.snapshot.names == names
            return nearest if is_latest else nearest.following(self._snapshots.snapshot(corpus))
        folder, snapshot = self._store.corpus_folder(corpus.id), self._snapshots.snapshot(corpus)
        earlier = known.features if known else None
        features = Features.stored(folder, corpus, record, snapshot, earlier).completed(earlier)
        features = replace(features, blocks=blocks.extended((), features.blocks))
        if record.encoder:
            encoder_of(record)
        neighbours.warm_up(features)
        return features
