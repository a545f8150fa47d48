"""The job that finds a model's near-duplicates, and the results that the model keeps of it."""

from functools import partial

import numpy as np

from spherule.engine.insights import Duplicates, Pairs
from spherule.errors import LimitExceededError
from spherule.service.jobs.fit import pinned
from spherule.service.records import (
    Comparison,
    Corpus,
    Failure,
    Job,
    Model,
    Progress,
    StoredComparison,
    new_id,
)
from spherule.service.serving import duplicates
from spherule.service.serving.loaded import LoadedModel
from spherule.service.storage import disk, jobs
from spherule.service.storage.store import Store, Transaction

MAX_KEPT_COMPARISONS = 8
MOST_REGROUPED = 4096  # Rows, in a request. More are work for a worker.
FILES = ("earlier.npy", "later.npy", "similarities.npy")


def found_or_queued(
    store: Store, model: LoadedModel, asked: Comparison, revision: int | None
) -> Duplicates | Pairs | Job:
    """The result, if it covers every document or is as recent as `revision`. Or else its job."""
    found = None
    for stored in model.record.comparisons:
        is_accepted = revision is not None and stored.revision >= revision
        if stored.asked == asked and (is_accepted or stored.n_rows >= model.snapshot.n_rows):
            if stored.refusal and (is_accepted or stored.n_live == model.snapshot.n_live):
                raise LimitExceededError(stored.refusal)
            found = None if stored.refusal else _read(store, model, stored)
    if found is not None:
        orphans = duplicates.orphans(model.snapshot, found)
        if revision is not None or len(orphans) <= MOST_REGROUPED:
            return duplicates.still_live(model.snapshot, asked, found, orphans)
    return _queue(store, model.record, asked)


def _read(store: Store, model: LoadedModel, stored: StoredComparison) -> Duplicates | Pairs | None:
    folder = store.model_folder(model.id) / stored.name
    try:
        disk.read_manifest(folder)
        arrays = [disk.load_array(folder / name) for name in FILES]
    except FileNotFoundError:  # A later result has just taken its place.
        return None
    is_known = arrays[1] < model.snapshot.n_rows
    return (Pairs if stored.asked.pairs else Duplicates)(*(array[is_known] for array in arrays))


def _queue(store: Store, model: Model, asked: Comparison) -> Job:
    def change(transaction: Transaction) -> Job:
        transaction.get(Model, model.id)
        for job in jobs.unfinished(transaction, model.corpus):
            if (job.parent, job.comparison) == (model.id, asked):
                return job
        jobs.require_room(store)
        corpus = transaction.get(Corpus, model.corpus)
        details = {"kind": "duplicates", "parent": model.id, "comparison": asked}
        return jobs.submit(store, transaction, corpus, **details)

    return store.transact(change)


def compare(attempt: jobs.Attempt, job: Job) -> None:
    assert job.parent
    assert job.comparison
    store, model = attempt.store, attempt.store.get(Model, job.parent)
    _, snapshot = pinned(store, job)
    stored = StoredComparison(
        asked=job.comparison,
        revision=job.revision,
        n_rows=snapshot.n_rows,
        n_live=snapshot.n_live,
        name=new_id("duplicates"),
    )
    outcome = {"status": "succeeded", "progress": Progress(stage="done", fraction=1)}
    folder = store.model_folder(model.id)
    try:
        beat = partial(attempt.report, "comparing", 0)
        found = duplicates.compare(snapshot, job.comparison, heartbeat=beat)
    except LimitExceededError as error:  # It is kept, or each request would queue the job again.
        stored = stored.but(refusal=str(error))
        outcome = {"status": "failed", "error": Failure.of(error)}
    else:
        with disk.staging(store.data_dir) as staged:
            for name, array in zip(FILES, found, strict=True):
                np.save(staged / name, np.asarray(array))
            disk.write_manifest(staged)
            disk.publish(staged, folder / stored.name)

    def commit(transaction: Transaction, job: Job) -> Job:
        latest = transaction.get(Model, model.id)
        others = [one for one in latest.comparisons if one.asked != stored.asked]
        kept = [*others, stored][-MAX_KEPT_COMPARISONS:]
        for old in latest.comparisons:
            if old not in kept:
                transaction.discard(folder / old.name)
        transaction.put(latest.but(comparisons=kept))
        return jobs.end(transaction, job, **outcome)

    attempt.commit(commit, folder / stored.name)
