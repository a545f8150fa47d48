"""The `fit` and `update` jobs, from reading the corpus to the transaction that adds the model."""

import time
from dataclasses import replace
from functools import partial

from spherule.engine.fit import checks
from spherule.errors import TooFewRowsError
from spherule.options import ModelOptions
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import centroids, encoders, membership, sizing, stored
from spherule.service.model.fitting import Clustering, fit_snapshot
from spherule.service.model.sharding import open_workspace
from spherule.service.records import Corpus, FeatureSet, Job, Model, Progress
from spherule.service.storage import catalog, jobs, model_files
from spherule.service.storage.store import Transaction
from spherule.text.vocabulary import FORMAT_VERSION as VOCABULARY_VERSION


def fit(attempt: jobs.Attempt, job: Job) -> None:
    """Fit the corpus from scratch or, if the job has a parent, from the parent's centroids."""
    store, options = attempt.store, job.options or ModelOptions.of()
    corpus, snapshot = stored.pinned_snapshot(store, job)
    checks.check_fit(snapshot.n_live, 1, options.for_engine())  # A purge may have removed rows.
    parent = store.get(Model, job.parent) if job.parent else None
    key, features, vectors, timings = "vectors", FeatureSet(), snapshot.vectors, {}
    if options.features == "embedding":
        started, empty = time.perf_counter(), encoders.new_embeddings(store.settings.encoder)
        if parent:
            encoders.require_same_space(parent, store.get(Corpus, parent.corpus), empty)
        key = encoders.key_in(corpus, empty)
        vectors = _embed(attempt, job, key, empty, snapshot)
        timings["embedding"] = time.perf_counter() - started
    fitter: centroids.Fitter = centroids.from_scratch
    if parent:
        fitted, names = stored.load_fitted(store, parent), stored.load_column_names(store, parent)
        fitter = partial(centroids.refit, fitted, names)
    sharding = None
    if sizing.is_sharded(store.settings, corpus, options):
        sharding = open_workspace(snapshot, store.corpus_folder(corpus.id), store.settings)
    clustering = fit_snapshot(snapshot, vectors, options, attempt.listener, fitter, sharding)
    if clustering.vocabulary:
        # Fits of the same texts in the same language and format make the same rows, so share a key.
        key = f"tfidf{VOCABULARY_VERSION}-{job.revision}-{options.language}"
        features = FeatureSet(
            vocabulary=stored.write_vocabulary(store, corpus.id, clustering.vocabulary),
            blocks=[stored.write_block(store, corpus.id, clustering.vectors, snapshot)],
            n_stored=snapshot.n_rows,
        )
    clustering = replace(clustering, timings=timings | clustering.timings)
    _commit(attempt, job, clustering, key, features)


def update(attempt: jobs.Attempt, job: Job) -> None:
    """Move the parent's centroids towards the documents that were added with the job."""
    store = attempt.store
    parent = store.get(Model, job.parent or "")
    fitted, options = stored.load_fitted(store, parent), job.options or parent.options
    corpus, snapshot = stored.pinned_snapshot(store, job)
    features = stored.pinned_features(store, corpus.id, snapshot, parent.features, FeatureSet())
    features = features.completed(on_progress=partial(attempt.report, "embedding"))
    if not len(added := snapshot.live_from(job.first_row)):
        raise TooFewRowsError("The documents of this update were erased before it ran.")
    batch = snapshot.documents_at(added, features.blocks)
    batch = replace(batch, vectors=membership.split_unknown(batch.vectors, features.vocabulary)[0])
    sharding = None
    if sizing.is_large(store.settings, corpus, options):
        sharding = open_workspace(snapshot, store.corpus_folder(corpus.id), store.settings)
    fitter, vocabulary = partial(centroids.update, fitted, batch), features.vocabulary
    try:
        clustering = fit_snapshot(
            snapshot, features.blocks, options, attempt.listener, fitter, sharding, vocabulary
        )
    except TooFewRowsError:
        raise TooFewRowsError(
            "No document of this update has a known term or a direction, so none moves a centroid. "
            "They are in the corpus, and a refit takes them in."
        ) from None
    _commit(attempt, job, clustering, parent.features, FeatureSet())


def _embed(
    attempt: jobs.Attempt, job: Job, key: str, empty: FeatureSet, snapshot: Snapshot
) -> list[Block]:
    """Embed the texts that have no row yet, and commit the rows even if the fit then fails."""
    store, folder = attempt.store, attempt.store.corpus_folder(job.corpus)
    features, written = stored.pinned_features(store, job.corpus, snapshot, key, empty), []
    if snapshot.live[(n_stored := features.record.n_stored) :].any():
        made = features.compute_blocks(n_stored, on_progress=partial(attempt.report, "embedding"))
        written.append(stored.write_block(store, job.corpus, made, snapshot))
    # Open the rows before the commit, which discards them if another job has stored its own first.
    vectors = [*features.blocks, *(Block.load(folder / name) for name in written)]

    def commit(transaction: Transaction, job: Job) -> Job:
        corpus = transaction.get(Corpus, job.corpus)
        record = corpus.features.get(key, empty)
        if written and record.n_stored == n_stored:
            record = record.but(blocks=[*record.blocks, *written], n_stored=snapshot.n_rows)
        changed = corpus.but(features=corpus.features | {key: record})
        catalog.put_corpus(transaction, corpus, changed, written)
        return job

    attempt.commit(commit, *(folder / name for name in written))
    return vectors


def _commit(
    attempt: jobs.Attempt, job: Job, clustering: Clustering, key: str, features: FeatureSet
) -> None:
    """Add the model and end the job. `features` is used unless the corpus has a set under `key`."""
    store, fit = attempt.store, clustering.fit
    asked = job.options or clustering.options
    model = clustering.to_record(
        asked, corpus=job.corpus, revision=job.revision, features=key, parent=job.parent
    )
    blocks.require_unchanged(clustering.snapshot.vectors)
    stored.write_fitted(store, model, clustering)
    packed = model_files.pack_centroids(fit.centroids)
    done = Progress(
        stage="done", fraction=1, iteration=fit.n_iter, cost=fit.cost, history=fit.history
    )

    def commit(transaction: Transaction, job: Job) -> Job:
        # This fails if the parent has been deleted, which may have deleted its features too.
        parent = transaction.get(Model, job.parent) if job.parent else None
        corpus = transaction.get(Corpus, job.corpus)
        record = corpus.features.get(key, features)
        if queries := job.sample_queries:  # The indexes are built again, calibrated on these.
            record = record.but(sample_queries=queries, indexes={}, n_tended=0, curve=None)
        changed = corpus.but(features=corpus.features | {key: record})
        catalog.put_corpus(transaction, corpus, changed, features.folders)
        transaction.put_blob(catalog.centroids_key(model.id), packed)
        transaction.put(_inherit(model, parent, job) if parent else model)
        return jobs.end(transaction, job, status="succeeded", model=model.id, progress=done)

    made = [store.corpus_folder(job.corpus) / name for name in features.folders]
    attempt.commit(commit, store.model_folder(model.id), *made)


def _inherit(model: Model, parent: Model, job: Job) -> Model:
    """Carry over the labels that users gave to the clusters that persist."""
    kept = set(model.changes.kept if model.changes else ())
    names = {cluster: name for cluster, name in parent.names.items() if cluster in kept}
    return model.but(names=names, asked=parent.asked if job.kind == "update" else model.asked)
