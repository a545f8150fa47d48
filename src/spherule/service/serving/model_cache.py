"""The models that an API process holds in memory, each kept in step with its corpus."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from spherule.errors import SpheruleError
from spherule.service.corpus import blocks
from spherule.service.corpus.cache import Cache
from spherule.service.corpus.reading import SnapshotCache
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model.encoders import encoder_of
from spherule.service.model.features import Features, needs_index
from spherule.service.model.stored import load_features, load_fitted
from spherule.service.records import Corpus, Model
from spherule.service.serving import search
from spherule.service.serving.loaded_model import LoadedModel
from spherule.service.storage import catalog
from spherule.service.storage.connection import Epoch, EpochReader, RedisFailureError
from spherule.service.storage.store import Reader, Store, Transaction

MAX_UNREAD_WRITES = 4  # Writers stop preparing a model that nobody has read for this many writes.


def describe(reader: Reader, model: Model) -> dict[str, Any]:
    """A model's record, with the state of the search index that it shares."""
    corpus = reader.find(Corpus, model.corpus)
    features = corpus.features.get(model.features) if corpus else None
    is_ready = corpus and features and not needs_index(features, corpus.n_rows)
    index = {"index": "ready" if is_ready else "building", "curve": features and features.curve}
    return model.public() | index


def rename_cluster(store: Store, loaded: LoadedModel, cluster: int, label: str | None) -> None:
    loaded.position_of(cluster)  # Refuses an unknown cluster.

    def change(transaction: Transaction) -> None:
        model = transaction.get(Model, loaded.id)
        names = {one: name for one, name in (model.names | {cluster: label}).items() if name}
        transaction.put(model.but(names=names))

    store.transact(change)


class Models:
    def __init__(self, store: Store, snapshots: SnapshotCache) -> None:
        self._store, self._snapshots = store, snapshots
        self._loaded = Cache[LoadedModel](store.settings.cache_bytes)
        self._prepared: dict[str, LoadedModel] = {}  # Ahead by writes that may not commit.
        self._epochs = EpochReader(store.settings.redis_address)
        self._model_ids: dict[str, str] = {}  # By id or alias, as of `_epoch`.
        self._epoch: Epoch = None
        self._caught_up_to: Epoch = None

    async def get(self, name: str) -> LoadedModel:
        """A model by id or alias, with every acknowledged write in it.

        While no corpus, model or alias changes, this costs at most one read from Redis.
        """
        if (epoch := await self._epochs.read()) != self._epoch:
            self._epoch, self._model_ids = epoch, {}
        model_ids = self._model_ids  # If the epoch changes during a load, the result is forgotten.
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
        """Bring every loaded model up to date, which unmaps the files that have been deleted."""
        if (epoch := self._store.epoch()) == self._caught_up_to:
            return
        for model in self._loaded.values():
            try:
                self._load(model.id)
            except RedisFailureError:
                raise
            except (SpheruleError, OSError):  # The next request for the model reports the error.
                self.forget([model.record])
        self._snapshots.forget_deleted()
        self._caught_up_to = epoch

    def prepare(self, after: Snapshot) -> None:
        """Assign a write's documents before it commits, so that no later reader has to wait."""
        loaded, advanced = self._loaded.values(), dict[str, Features]()
        for evicted in self._prepared.copy().keys() - {model.id for model in loaded}:
            self._prepared.pop(evicted, None)
        for model in loaded:
            is_in_use = len(after.names) - len(model.snapshot.names) <= MAX_UNREAD_WRITES
            prepared, key = self._prepared.get(model.id), model.record.features
            start = prepared if prepared and prepared.snapshot.leads_to(after.names) else model
            if is_in_use and start.snapshot.leads_to(after.names):
                advanced[key] = advanced.get(key) or start.features.advanced_to(after)
                self._prepared[model.id] = start.advanced_to(advanced[key])

    def _load(self, name: str) -> LoadedModel:
        model = catalog.find_model(self._store, name)
        return self._loaded.update(
            model.id,
            lambda known: catalog.read_files(
                self._store, model.corpus, lambda corpus: self._refresh(model, corpus, known)
            ),
        )

    def _refresh(self, model: Model, corpus: Corpus, known: LoadedModel | None) -> LoadedModel:
        # Read it again under the cache's lock, or a slow caller could undo a cluster's renaming.
        model = self._store.find(Model, model.id) or model
        names = [segment.name for segment in corpus.segments]
        prepared = self._prepared.get(model.id)
        if prepared and prepared.snapshot.leads_to(names):
            known = self._prepared.pop(model.id, prepared)
        if model.features not in corpus.features:
            self._store.get(Model, model.id)  # Reports that the model has just been deleted.
        features = self._features(corpus, model.features, known)
        if known and known.record.n_purges == model.n_purges:
            if known.record != model:
                known = replace(known, record=model)
            return known if known.features is features else known.advanced_to(features)
        fitted = load_fitted(self._store, model)
        loaded = LoadedModel.of(model, fitted, features)
        # Load the kernels in this thread, because quick requests run on the event loop.
        for n_nearest in (1, 2):
            loaded.rank(fitted.centroids.vectors[:1].astype(np.float32), n_nearest)
        return loaded

    def _features(self, corpus: Corpus, key: str, known: LoadedModel | None) -> Features:
        """A feature set at the latest revision, built on the newest copy that any model holds."""
        record, names = corpus.features[key], [segment.name for segment in corpus.segments]
        sharing = [
            model.features
            for model in filter(None, (known, *self._loaded.values()))
            if (model.record.corpus, model.record.features) == (corpus.id, key)
        ]
        current = [one for one in sharing if one.record == record and one.snapshot.leads_to(names)]
        if nearest := max(current, key=lambda one: len(one.snapshot.names), default=None):
            is_latest = nearest.snapshot.names == names
            return nearest if is_latest else nearest.advanced_to(self._snapshots.snapshot(corpus))
        snapshot, earlier = self._snapshots.snapshot(corpus), known.features if known else None
        features = load_features(self._store, corpus, record, snapshot, earlier).completed(earlier)
        features = replace(features, blocks=blocks.extended((), features.blocks))
        if record.encoder:
            encoder_of(record)
        search.warm_up(features)
        return features
