"""Loading and saving models and their features. This is the only module here that takes a store."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from spherule.engine.arrays import Matrix
from spherule.engine.rows.sharded.spool import SPOOLED_BYTES_PER_ROW
from spherule.engine.search import Index
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.reading import load_snapshot
from spherule.service.corpus.segments import Shape
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import sizing
from spherule.service.model.features import Features, OnProgress
from spherule.service.model.fitting import Clustering
from spherule.service.records import Corpus, FeatureSet, Job, Model
from spherule.service.storage import catalog, disk, model_files
from spherule.service.storage.model_files import Fitted
from spherule.service.storage.store import Store
from spherule.text import Vocabulary


def pinned_snapshot(store: Store, job: Job) -> tuple[Corpus, Snapshot]:
    """The latest record of a job's corpus, and the snapshot at the job's revision."""
    return catalog.read_files(
        store, job.corpus, lambda corpus: (corpus, load_snapshot(store, corpus, job.revision, None))
    )


def load_features(
    store: Store, corpus: Corpus, record: FeatureSet, snapshot: Snapshot, known: Features | None
) -> Features:
    """Open a feature set's rows and indexes, reusing what `known` has already opened."""
    folder, earlier = store.corpus_folder(corpus.id), known.record if known else FeatureSet()
    vocabulary = known.vocabulary if known and earlier.vocabulary == record.vocabulary else None
    if record.vocabulary and not vocabulary:
        vocabulary = model_files.read_vocabulary(folder / record.vocabulary)
    if record.is_of_texts:
        stored = {name: Block.load(folder / name) for name in record.blocks}
    else:
        stored = {one.name: one.vectors for one in snapshot.segments if one.vectors is not None}
    parts = []
    for name, block in stored.items():
        block = replace(block, name=name)  # A fresh segment's block has its staging folder's name.
        if name not in record.indexes:
            parts.append(block)
        elif known and earlier.indexes.get(name) == record.indexes[name]:
            parts += [old for old in known.blocks if old.name == name] or [block]
        else:
            parts += load_index(folder / record.indexes[name], block)
    shape = Shape(corpus.kind, corpus.n_columns)
    return Features(record, shape, vocabulary, snapshot, tuple(filter(len, parts)))


def pinned_features(
    store: Store, corpus_id: str, snapshot: Snapshot, key: str, default: FeatureSet
) -> Features:
    """The stored rows of a feature set for a snapshot that may be old, without their indexes."""

    def load(corpus: Corpus) -> Features:
        record = corpus.features.get(key, default).but(indexes={})
        features = load_features(store, corpus, record, snapshot, None)
        if record.is_of_texts and features.lacks_rows:
            return replace(features, record=record.but(blocks=[], n_stored=0), blocks=())
        return features

    return catalog.read_files(store, corpus_id, load)


def write_vocabulary(store: Store, corpus_id: str, vocabulary: Vocabulary) -> str:
    """Returns the name of a new folder of the corpus, which the caller must put in its record."""
    write = partial(model_files.write_vocabulary, vocabulary=vocabulary)
    return catalog.write_folder(store, corpus_id, "vocabulary", write)


def write_block(store: Store, corpus_id: str, parts: Iterable[Block], snapshot: Snapshot) -> str:
    """Write the live rows of some blocks as one, and return its folder's name."""
    write = partial(blocks.save, blocks=parts, live=snapshot.live)
    return catalog.write_folder(store, corpus_id, "rows", write)


def write_index(
    store: Store, corpus_id: str, block: Block, queries: Matrix | None, on_progress: OnProgress
) -> str:
    """Index a block, calibrated on any sample `queries`. A large one is cut into equal parts."""
    parts = list(block.cut(sizing.n_index_parts(store.settings, block)))

    def build(number: int) -> Index:
        index = Index.build(
            parts[number].rows,
            sample_queries=queries,
            on_progress=lambda progress: on_progress((number + progress.fraction) / len(parts)),
        )
        blocks.require_unchanged([block])
        return index

    write = partial(model_files.write_index, n_parts=len(parts), build=build)
    return catalog.write_folder(store, corpus_id, "index", write)


def load_index(folder: Path, block: Block) -> Iterator[Block]:
    """The block's parts, each with its index."""
    paths = model_files.index_parts(folder)
    for path, part in zip(paths, block.cut(len(paths)), strict=True):
        yield replace(part, index=Index.load(path, rows=part.rows))


def write_fitted(store: Store, model: Model, clustering: Clustering) -> None:
    """Publish a model's folder. The transaction that adds the model stores its centroids."""
    with disk.staging(store.data_dir) as folder:
        disk.require_room(folder, SPOOLED_BYTES_PER_ROW * clustering.snapshot.n_rows)
        model_files.write(folder, clustering.to_fitted(folder), model.corpus)
        disk.publish(folder, store.model_folder(model.id))


def load_fitted(store: Store, model: Model) -> Fitted:
    with store.reading(Model, model.id):
        packed = store.get_blob(catalog.centroids_key(model.id))
        store.get(Model, model.id)  # If it was deleted during the read, the blob is incomplete.
        return model_files.read(store.model_folder(model.id), packed)


def load_column_names(store: Store, model: Model) -> list[str] | None:
    """The terms of a model's columns, by which a refit matches them to its own."""

    def column_names(corpus: Corpus) -> list[str] | None:
        if name := corpus.features.get(model.features, FeatureSet()).vocabulary:
            return model_files.read_vocabulary(store.corpus_folder(corpus.id) / name).stems
        return load_snapshot(store, corpus, corpus.revision, None).terms

    return catalog.read_files(store, model.corpus, column_names)
