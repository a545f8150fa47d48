"""The jobs that make a model, from reading the corpus to the transaction that shows the model."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from spherule import engine
from spherule.errors import TooFewRowsError
from spherule.options import ModelOptions
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.reading import load_snapshot
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import encoders, fitters, membership, model_files, sharding, sizing
from spherule.service.model.clustering import Clustering, cluster_documents
from spherule.service.model.features import Features
from spherule.service.model.fitted import new_record
from spherule.service.model.fitters import Ancestor, Fitter
from spherule.service.records import Corpus, FeatureSet, Job, Model, Progress
from spherule.service.storage import catalog, disk, jobs
from spherule.service.storage.store import Store, Transaction
from spherule.text import Vocabulary
from spherule.text.vocabulary import FORMAT_VERSION as VOCABULARY_VERSION


def fit(attempt: jobs.Attempt, job: Job) -> None:
    store, options = attempt.store, job.options or ModelOptions.of()
    corpus, snapshot = pinned(store, job)
    engine.check_fit(snapshot.n_live, 1, options.for_engine())  # It may have shrunk meanwhile.
    key, record, vectors, timings = "vectors", FeatureSet(), snapshot.vectors, {}
    if options.features == "embedding":
        started, empty = time.perf_counter(), encoders.new_embeddings(store.settings.encoder)
        if job.parent:
            parent = store.get(Model, job.parent)
            encoders.require_same_space(parent, store.get(Corpus, parent.corpus), empty)
        key = encoders.key_in(corpus, empty)
        vectors = _embed(attempt, job, key, empty, snapshot)
        timings["embedding"] = time.perf_counter() - started
    fitter: Fitter = fitters.afresh
    if job.parent:
        fitter = partial(fitters.from_ancestor, _ancestor(store, store.get(Model, job.parent)))
    sharded = sizing.is_sharded(store.settings, corpus, options)
    clustering = _cluster(attempt, job, snapshot, vectors, options, fitter, sharded=sharded)
    if vocabulary := clustering.vocabulary:
        # Fits of the same texts in the same language and format make the same rows.
        key = f"tfidf{VOCABULARY_VERSION}-{job.revision}-{options.language}"
        batches = snapshot.live_batches(snapshot.texts_per_batch)
        made = (Block(rows, clustering.rows[places]) for rows, places in batches)
        record = FeatureSet(
            vocabulary=write_vocabulary(store, corpus.id, vocabulary),
            blocks=[write_block(store, corpus.id, made, snapshot)],
            n_stored=snapshot.n_rows,
        )
    clustering = replace(clustering, timings=timings | clustering.timings)
    _commit(attempt, job, snapshot, clustering, key, record)


def update(attempt: jobs.Attempt, job: Job) -> None:
    store = attempt.store
    parent = store.get(Model, job.parent or "")
    fitted, options = model_files.load(store, parent), job.options or parent.options
    corpus, snapshot = pinned(store, job)
    features = pinned_features(attempt, job, parent.features, snapshot)
    vectors, vocabulary = features.blocks, features.vocabulary
    if not len(added := snapshot.live_from(job.first_row)):
        raise TooFewRowsError("The documents of this update were erased before it ran.")
    batch = snapshot.documents_at(added, vectors)
    batch = replace(batch, vectors=membership.split(batch.vectors, vocabulary)[0])
    fitter = partial(fitters.by_update, Ancestor(fitted.centroids, fitted.lineage), batch)
    sharded = sizing.is_large(store.settings, corpus, options)
    try:
        clustering = _cluster(
            attempt, job, snapshot, vectors, options, fitter, vocabulary, sharded=sharded
        )
    except TooFewRowsError:
        raise TooFewRowsError(
            "No document of this update has a known term or a direction, so none moves a centroid. "
            "They are in the corpus, and a refit takes them in."
        ) from None
    _commit(attempt, job, snapshot, clustering, parent.features, FeatureSet())


def _cluster(
    attempt: jobs.Attempt,
    job: Job,
    snapshot: Snapshot,
    vectors: Sequence[Block],
    options: ModelOptions,
    fitter: Fitter,
    vocabulary: Vocabulary | None = None,
    *,
    sharded: bool,
) -> Clustering:
    """The `vocabulary` is the one that made the vectors, if any did."""
    if sharded:
        return sharding.cluster_corpus(attempt, job, snapshot, vectors, options, fitter, vocabulary)
    documents = snapshot.live_documents(vectors)
    return cluster_documents(documents, options, attempt.listener, fitter, vocabulary=vocabulary)


def write_vocabulary(store: Store, corpus_id: str, vocabulary: Vocabulary) -> str:
    def write(folder: Path) -> None:
        (folder / "vocabulary").write_bytes(vocabulary.to_bytes())
        disk.write_manifest(folder)

    return catalog.write_folder(store, corpus_id, "vocabulary", write)


def write_block(store: Store, corpus_id: str, parts: Iterable[Block], snapshot: Snapshot) -> str:
    write = partial(blocks.save, blocks=parts, live=snapshot.live)
    return catalog.write_folder(store, corpus_id, "rows", write)


def _ancestor(store: Store, model: Model) -> Ancestor:
    fitted, folder = model_files.load(store, model), store.corpus_folder(model.corpus)

    def columns(corpus: Corpus) -> list[str] | None:
        if name := corpus.features.get(model.features, FeatureSet()).vocabulary:
            return Vocabulary.from_bytes((folder / name / "vocabulary").read_bytes()).stems
        return load_snapshot(store, corpus, corpus.revision, None).terms

    names = catalog.read_files(store, model.corpus, columns)
    return Ancestor(fitted.centroids, fitted.lineage, names)


def _as_heir(model: Model, parent: Model, job: Job) -> Model:
    """With the labels that users gave to the clusters that persist."""
    kept = set(model.changes.kept if model.changes else ())
    names = {cluster: name for cluster, name in parent.names.items() if cluster in kept}
    return model.but(names=names, asked=parent.asked if job.kind == "update" else model.asked)


def pinned(store: Store, job: Job) -> tuple[Corpus, Snapshot]:
    return catalog.read_files(
        store, job.corpus, lambda corpus: (corpus, load_snapshot(store, corpus, job.revision, None))
    )


def pinned_features(attempt: jobs.Attempt, job: Job, key: str, snapshot: Snapshot) -> Features:
    stored = _stored_features(attempt.store, job, key, FeatureSet(), snapshot)
    return stored.completed(on_progress=partial(attempt.report, "embedding"))


def _stored_features(
    store: Store, job: Job, key: str, empty: FeatureSet, snapshot: Snapshot
) -> Features:
    def load(corpus: Corpus) -> Features:
        record = corpus.features.get(key, empty).but(indexes={})
        features = Features.stored(store.corpus_folder(corpus.id), corpus, record, snapshot)
        if record.is_of_texts and features.lacks_rows:
            return replace(features, record=record.but(blocks=[], n_stored=0), blocks=())
        return features

    return catalog.read_files(store, job.corpus, load)


def _embed(
    attempt: jobs.Attempt, job: Job, key: str, empty: FeatureSet, snapshot: Snapshot
) -> list[Block]:
    """Embed the texts that no job has yet, and keep their rows whatever becomes of this fit."""
    store, folder = attempt.store, attempt.store.corpus_folder(job.corpus)
    features, written = _stored_features(store, job, key, empty, snapshot), []
    if snapshot.live[(n_stored := features.record.n_stored) :].any():
        made = features.made_from(n_stored, on_progress=partial(attempt.report, "embedding"))
        written.append(write_block(store, job.corpus, made, snapshot))
    # A rival may have stored them first, and then these files go. What is open stays readable.
    vectors = [*features.blocks, *(Block.load(folder / name) for name in written)]

    def keep(transaction: Transaction, job: Job) -> Job:
        corpus = transaction.get(Corpus, job.corpus)
        record = corpus.features.get(key, empty)
        if written and record.n_stored == n_stored:
            record = record.but(blocks=[*record.blocks, *written], n_stored=snapshot.n_rows)
        changed = corpus.but(features=corpus.features | {key: record})
        catalog.put_corpus(store, transaction, corpus, changed, written)
        return job

    attempt.commit(keep, *(folder / name for name in written))
    return vectors


def _commit(
    attempt: jobs.Attempt,
    job: Job,
    snapshot: Snapshot,
    clustering: Clustering,
    key: str,
    features: FeatureSet,
) -> None:
    """Show the model. The new `features` serve it unless the corpus has a set under `key`."""
    store, fit = attempt.store, clustering.fit
    model = new_record(
        clustering,
        job.options or clustering.options,
        corpus=job.corpus,
        revision=job.revision,
        parent=job.parent,
        features=key,
    )
    blocks.require_unchanged(snapshot.vectors)
    model_files.save(store, model, clustering, snapshot)
    centroids = model_files.pack_centroids(fit.centroids)
    done = Progress(
        stage="done", fraction=1, iteration=fit.n_iter, cost=fit.cost, history=fit.history
    )

    def commit(transaction: Transaction, job: Job) -> Job:
        # Were the parent gone, its features might have gone with it.
        parent = transaction.get(Model, job.parent) if job.parent else None
        corpus = transaction.get(Corpus, job.corpus)
        record = corpus.features.get(key, features)
        if job.sample_queries:
            record = record.but(
                sample_queries=job.sample_queries, indexes={}, n_tended=0, curve=None
            )
        changed = corpus.but(features=corpus.features | {key: record})
        catalog.put_corpus(store, transaction, corpus, changed, features.folders)
        transaction.put_blob(catalog.centroids_key(model.id), centroids)
        transaction.put(_as_heir(model, parent, job) if parent else model)
        return jobs.end(transaction, job, status="succeeded", model=model.id, progress=done)

    made = [store.corpus_folder(job.corpus) / name for name in features.folders]
    attempt.commit(commit, store.model_folder(model.id), *made)
