"""Loading and saving models and their features. This is the only module here that takes a store."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from spherule.engine.rows.sharded.spool import SPOOLED_BYTES_PER_ROW
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.reading import load_snapshot
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model.features import Features
from spherule.service.model.fitting import Clustering
from spherule.service.records import Corpus, FeatureSet, Job, Model
from spherule.service.storage import catalog, disk, feature_files, model_files
from spherule.service.storage.model_files import Fitted
from spherule.service.storage.store import Store
from spherule.text import Vocabulary


def pinned_snapshot(store: Store, job: Job) -> tuple[Corpus, Snapshot]:
    """The latest record of a job's corpus, and the snapshot at the job's revision."""
    return catalog.read_files(
        store, job.corpus, lambda corpus: (corpus, load_snapshot(store, corpus, job.revision, None))
    )


def pinned_features(
    store: Store, corpus_id: str, snapshot: Snapshot, key: str, default: FeatureSet
) -> Features:
    """The stored rows of a feature set for a snapshot that may be old, without their indexes."""

    def load(corpus: Corpus) -> Features:
        record = corpus.features.get(key, default).but(indexes={})
        features = Features.stored(store.corpus_folder(corpus.id), corpus, record, snapshot)
        if record.is_of_texts and features.lacks_rows:
            return replace(features, record=record.but(blocks=[], n_stored=0), blocks=())
        return features

    return catalog.read_files(store, corpus_id, load)


def write_vocabulary(store: Store, corpus_id: str, vocabulary: Vocabulary) -> str:
    """Returns the name of a new folder of the corpus, which the caller must put in its record."""
    write = partial(feature_files.write_vocabulary, vocabulary=vocabulary)
    return catalog.write_folder(store, corpus_id, "vocabulary", write)


def write_block(store: Store, corpus_id: str, parts: Iterable[Block], snapshot: Snapshot) -> str:
    """Like `write_vocabulary`, for the live rows of some blocks."""
    write = partial(blocks.save, blocks=parts, live=snapshot.live)
    return catalog.write_folder(store, corpus_id, "rows", write)


def write_fitted(store: Store, model: Model, clustering: Clustering, snapshot: Snapshot) -> None:
    """Publish a model's folder. The transaction that adds the model stores its centroids."""
    with disk.staging(store.data_dir) as folder:
        disk.require_room(folder, SPOOLED_BYTES_PER_ROW * snapshot.n_rows)
        model_files.write(folder, clustering.to_fitted(snapshot, folder), model.corpus)
        disk.publish(folder, store.model_folder(model.id))


def load_fitted(store: Store, model: Model) -> Fitted:
    with store.reading(model):
        packed = store.get_blob(catalog.centroids_key(model.id))
        store.get(Model, model.id)  # If it was deleted during the read, the blob is incomplete.
        return model_files.read(store.model_folder(model.id), packed)


def load_column_names(store: Store, model: Model) -> list[str] | None:
    """The terms of a model's columns, by which a refit matches them to its own."""

    def column_names(corpus: Corpus) -> list[str] | None:
        if name := corpus.features.get(model.features, FeatureSet()).vocabulary:
            return feature_files.read_vocabulary(store.corpus_folder(corpus.id) / name).stems
        return load_snapshot(store, corpus, corpus.revision, None).terms

    return catalog.read_files(store, model.corpus, column_names)
