"""The job behind `purge`: nothing stored may still reveal a deleted document.

It works from the documents that remain, never from the deleted ones, so it can start over after a
crash at any point. No other job runs on its corpus meanwhile.
"""

from contextlib import suppress
from functools import partial

import numpy as np

from spherule.errors import NotFoundError
from spherule.service.corpus.reading import load_snapshot
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.jobs import upkeep
from spherule.service.model import fitting
from spherule.service.model.live_topics import LiveTopics
from spherule.service.model.membership import Membership
from spherule.service.model.stored import load_fitted, write_vocabulary
from spherule.service.records import Corpus, FeatureSet, Job, Model
from spherule.service.storage import catalog, garbage, jobs, model_files, receipts
from spherule.service.storage.store import Store, Transaction


def run(attempt: jobs.Attempt, job: Job) -> None:
    store = attempt.store
    job = attempt.step(_move_jobs_to_latest)
    before = store.get(Corpus, job.corpus)
    snapshot = load_snapshot(store, before, job.revision, None)
    after = upkeep.rewrite(attempt, before, snapshot, job.revision, purge=True)
    snapshot = load_snapshot(store, after, job.revision, snapshot)
    after = after.but(features=_with_words_in_use(attempt, after, snapshot))
    for model in catalog.models_of(store, job.corpus):
        if model.features in after.features:
            attempt.report("terms", 1)
            _store_live_topics(store, snapshot, model)

    def commit(transaction: Transaction, job: Job) -> Job:
        models = catalog.models_of(transaction, job.corpus)
        changed = upkeep.put_rewritten(transaction, before, after)
        transaction.put(changed.but(warnings=[]))
        for model in models:
            warnings = list(map(fitting.without_ids, model.warnings))
            transaction.put(model.but(warnings=warnings, n_purges=model.n_purges + 1))
        return job

    with catalog.locked_for_writing(store, before.id):
        attempt.step(commit)
        garbage.discard_unnamed(store, job.corpus)
    store.sweep(wait=True)
    garbage.require_swept(store, job.corpus)
    receipts.forget_replies(store, job.corpus)
    garbage.rewrite_redis_files(store)
    attempt.step(jobs.succeed)


def _move_jobs_to_latest(transaction: Transaction, job: Job) -> Job:
    """No waiting job may pin a revision that still had the deleted documents."""
    revision = transaction.get(Corpus, job.corpus).revision
    waiting_ids = [waiting.id for waiting in jobs.unfinished(transaction, job.corpus)]
    for waiting in transaction.find_many(Job, waiting_ids):
        transaction.put(waiting.but(revision=revision))
    return job.but(revision=revision)


def _with_words_in_use(
    attempt: jobs.Attempt, corpus: Corpus, snapshot: Snapshot
) -> dict[str, FeatureSet]:
    store, features = attempt.store, dict(corpus.features)
    names = {key: record.vocabulary for key, record in features.items() if record.vocabulary}
    heartbeat = partial(attempt.report, "features", 1)
    spellings = snapshot.spellings_in_use(heartbeat) if names else []
    for key, name in names.items():
        stored = model_files.read_vocabulary(store.corpus_folder(corpus.id) / name)
        kept = stored.limited_to(spellings)
        features[key] = features[key].but(vocabulary=write_vocabulary(store, corpus.id, kept))
    return features


def _store_live_topics(store: Store, snapshot: Snapshot, model: Model) -> None:
    """Keep only the terms, phrases and labels that replies still give."""
    with suppress(NotFoundError), store.reading(Model, model.id):  # It may be deleted meanwhile.
        fitted = load_fitted(store, model)
        labels = np.where(snapshot.live[: len(fitted.labels)], fitted.labels, -1)
        members = Membership(labels, fitted.similarities, model.n_clusters)
        live = LiveTopics.of(fitted.topics, model.options.language).advanced_to(snapshot, members)
        model_files.replace_topics(store.data_dir, store.model_folder(model.id), live.topics)
