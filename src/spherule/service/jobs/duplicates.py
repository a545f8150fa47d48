"""The `duplicates` job, which a request queues when its model has no recent enough result."""

from functools import partial

from spherule.engine.insights import Duplicates, Pairs
from spherule.errors import LimitExceededError
from spherule.service.model import comparisons
from spherule.service.model.stored import pinned_snapshot
from spherule.service.records import Comparison, Corpus, Job, Model, StoredComparison, new_id
from spherule.service.serving.loaded_model import LoadedModel
from spherule.service.storage import jobs, model_files
from spherule.service.storage.store import Store, Transaction

MAX_KEPT_COMPARISONS = 8
MAX_ORPHANS = 4096  # A request regroups up to this many rows itself, and queues a job for more.


def result_or_job(
    store: Store, model: LoadedModel, asked: Comparison, revision: int | None
) -> Duplicates | Pairs | Job:
    """The stored result if it covers every document or is as recent as `revision`, else a job."""
    snapshot, found = model.snapshot, None
    for stored in model.record.comparisons:
        is_accepted = revision is not None and stored.revision >= revision
        if stored.asked != asked or not (is_accepted or stored.n_rows >= snapshot.n_rows):
            continue
        if not stored.refusal:
            folder = store.model_folder(model.id) / stored.name
            found = model_files.read_comparison(folder, snapshot.n_rows, pairs=asked.pairs)
        elif is_accepted or stored.n_live == snapshot.n_live:
            raise LimitExceededError(stored.refusal)
    if found is not None:
        orphans = comparisons.find_orphans(snapshot, found)
        if revision is not None or len(orphans) <= MAX_ORPHANS:
            return comparisons.without_deleted(snapshot, asked, found, orphans)
    return _queue(store, model.record, asked)


def _queue(store: Store, model: Model, asked: Comparison) -> Job:
    """Queue the comparison, unless an unfinished job is already making it."""

    def change(transaction: Transaction) -> Job:
        transaction.get(Model, model.id)
        for job in jobs.unfinished(transaction, model.corpus):
            if (job.parent, job.comparison) == (model.id, asked):
                return job
        jobs.require_room(store)
        corpus = transaction.get(Corpus, model.corpus)
        job = Job.on(corpus, kind="duplicates", parent=model.id, comparison=asked)
        return jobs.enqueue(transaction, job)

    return store.transact(change)


def compare(attempt: jobs.Attempt, job: Job) -> None:
    assert job.parent
    assert job.comparison
    store, model = attempt.store, attempt.store.get(Model, job.parent)
    _, snapshot = pinned_snapshot(store, job)
    stored = StoredComparison(
        asked=job.comparison,
        revision=job.revision,
        n_rows=snapshot.n_rows,
        n_live=snapshot.n_live,
        name=new_id("duplicates"),
    )
    folder, end = store.model_folder(model.id), jobs.succeed
    try:
        heartbeat = partial(attempt.report, "comparing", 0)
        found = comparisons.compare(snapshot, job.comparison, heartbeat=heartbeat)
    except LimitExceededError as error:  # Store the refusal, or each request would queue a job.
        stored = stored.but(refusal=str(error))
        end = partial(jobs.fail, error=error)
    else:
        model_files.write_comparison(store.data_dir, folder / stored.name, found)

    def commit(transaction: Transaction, job: Job) -> Job:
        latest = transaction.get(Model, model.id)
        others = [one for one in latest.comparisons if one.asked != stored.asked]
        kept = [*others, stored][-MAX_KEPT_COMPARISONS:]
        for old in latest.comparisons:
            if old not in kept:
                transaction.discard(folder / old.name)
        transaction.put(latest.but(comparisons=kept))
        return end(transaction, job)

    attempt.commit(commit, folder / stored.name)
