"""The job behind `purge`: nothing stored may still tell of a document that is no longer there.

It works from the documents that remain, never from those that went, so it can start over after a
crash at any point. No other job runs on its corpus meanwhile.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from spherule import text
from spherule.errors import NotFoundError
from spherule.service import clustering, disk, jobs, leftovers, model_files, sizing, upkeep
from spherule.service.compaction import Purge
from spherule.service.corpora import load_snapshot, writing
from spherule.service.features import Features
from spherule.service.fitting import write_vocabulary
from spherule.service.loaded import LoadedModel
from spherule.service.records import Corpus, FeatureSet, Job, Model, Progress
from spherule.service.snapshot import Snapshot
from spherule.service.store import Store, Transaction
from spherule.text.words import count_words


def purge(attempt: jobs.Attempt, job: Job) -> None:
    store = attempt.store
    job = attempt.step(_move_jobs_to_latest)
    before = store.get(Corpus, job.corpus)
    snapshot = load_snapshot(store, before, job.revision, None)
    after = upkeep.tended(
        attempt, before, snapshot, job.revision, purge=Purge(_terms_in_use(snapshot))
    )
    snapshot = load_snapshot(store, after, job.revision, snapshot)
    after = after.but(features=_with_words_in_use(attempt, after, snapshot))
    for model in store.every(Model):
        if model.corpus == job.corpus and model.features in after.features:
            attempt.report("terms", 1)
            _describe_again(store, after, snapshot, model)

    def commit(transaction: Transaction, job: Job) -> Job:
        models = [model for model in transaction.every(Model) if model.corpus == job.corpus]
        changed = upkeep.put_tended(store, transaction, before, after)
        transaction.put(changed.but(warnings=[]))
        for model in models:
            warnings = list(map(clustering.without_ids, model.warnings))
            transaction.put(model.but(warnings=warnings, n_purges=model.n_purges + 1))
        return job

    with writing(store, before):
        attempt.step(commit)
        leftovers.discard_unnamed(store, job.corpus)
    store.sweep(wait=True)
    leftovers.require_swept(store, job.corpus)
    leftovers.forget_replies(store, job.corpus)
    leftovers.rewrite_redis_files(store.redis)
    done = Progress(stage="done", fraction=1)
    attempt.step(partial(jobs.end, status="succeeded", progress=done))


def _move_jobs_to_latest(transaction: Transaction, job: Job) -> Job:
    """A job that waits must not pin a revision that had the documents."""
    revision = transaction.get(Corpus, job.corpus).revision
    waiting_ids = [waiting.id for waiting in jobs.unfinished(transaction, job.corpus)]
    for waiting in transaction.glance(Job, waiting_ids, watched=True):
        transaction.put(waiting.but(revision=revision))
    return job.but(revision=revision)


def _terms_in_use(snapshot: Snapshot) -> list[str] | None:
    """A bag of words's names for its columns, blank where no document uses one."""
    if not snapshot.terms:
        return None
    used: set[int] = set()
    for block in (part for whole in snapshot.vectors for part in whole.in_parts()):
        is_live = np.repeat(snapshot.live[block.numbers], np.diff(block.rows.indptr))
        used.update(np.unique(block.rows.indices[is_live]).tolist())
    return [term if column in used else "" for column, term in enumerate(snapshot.terms)]


def _with_words_in_use(
    attempt: jobs.Attempt, corpus: Corpus, snapshot: Snapshot
) -> dict[str, FeatureSet]:
    store, features = attempt.store, dict(corpus.features)
    names = {key: record.vocabulary for key, record in features.items() if record.vocabulary}
    spellings: dict[str, None] = {}
    for texts in snapshot.live_texts() if names else ():
        attempt.report("features", 1)
        spellings |= dict.fromkeys(count_words(texts)[1])
    for key, name in names.items():
        stored = Path(store.corpus_folder(corpus.id), name, "vocabulary").read_bytes()
        kept = text.Vocabulary.from_bytes(stored).limited_to(list(spellings))
        features[key] = features[key].but(vocabulary=write_vocabulary(store, corpus.id, kept))
    return features


def _describe_again(store: Store, corpus: Corpus, snapshot: Snapshot, model: Model) -> None:
    """Give each cluster the terms, phrases and label of the documents that are in it now."""
    record = corpus.features[model.features].but(indexes={})
    features = Features.stored(store.corpus_folder(corpus.id), corpus, record, snapshot).completed()
    with suppress(NotFoundError), store.reading(model):  # It may be deleted meanwhile.
        labels = LoadedModel.of(model, model_files.load(store, model), features).membership.labels
        vectors = snapshot.vectors if snapshot.terms else []
        seen = snapshot.live_at(snapshot.sample(vectors, sizing.budget(store.settings)))
        topics = clustering.topics_of(
            snapshot.documents_at(seen, vectors if len(seen) else []),
            labels[seen],
            model.n_clusters,
            model.options.language,
        )
        folder = store.model_folder(model.id)
        with disk.staging(store.data_dir) as staged:
            content = disk.read_manifest(folder) | {"topics": [topic._asdict() for topic in topics]}
            disk.write_manifest(staged, **content)
            disk.sync(staged / "manifest.json")
            disk.publish_tree(staged, folder)
