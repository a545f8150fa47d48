"""A fit job, from the request that queues it to the transaction that shows its model."""

import logging
import shutil
import time
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from redis import RedisError

from spherule import engine, text
from spherule.engine.options import FitOptions
from spherule.engine.threads import available_threads
from spherule.errors import InputError, InternalError, OutOfMemoryError, SpheruleError
from spherule.formats import Documents
from spherule.service import catalog, jobs, model_files
from spherule.service.clustering import cluster_documents
from spherule.service.corpora import Corpora, load_snapshot
from spherule.service.records import Corpus, Job, Model, Progress, new_id
from spherule.service.settings import Settings
from spherule.service.store import Store, Transaction

REPORT_SECONDS = 0.25  # Each report is a synced write.

log = logging.getLogger(__name__)


def submit_fit(store: Store, corpus_name: str, options: FitOptions) -> Job:
    corpus = catalog.find_corpus(store, corpus_name)
    # How many columns texts or sparse vectors will use is not known yet.
    n_columns = corpus.n_columns if corpus.kind == "dense" else None
    engine.check_fit(corpus.n_documents, n_columns or 1, options)
    return jobs.submit(store, corpus.id, options)


def submit_documents(
    store: Store, corpora: Corpora, documents: Documents, options: FitOptions
) -> Job:
    """Make a corpus and queue its fit. A fit that is refused leaves no corpus."""
    corpus = corpora.create([documents])
    try:
        return submit_fit(store, corpus.id, options)
    except InputError:
        corpora.delete(corpus.id)
        raise


def prepare_to_fork() -> None:
    """Load what every job needs once, without starting a thread pool: none survives a fork."""
    engine.warm_up()
    available_threads()
    vocabulary, rows = text.Vocabulary.fit(["red apples", "green apples", "red wine"])
    text.top_terms(rows, np.zeros(3, np.int32), 1, vocabulary)


def run_job(job_id: str, token: str) -> None:
    """What RQ calls, in a process of its own."""
    attempt = jobs.Attempt(Store(Settings()), job_id, token)
    with suppress(jobs.SupersededError):
        try:
            _fit(attempt)
        except (jobs.SupersededError, RedisError):
            raise  # Without Redis, the job is tried again once its lease has run out.
        except SpheruleError as error:
            attempt.fail(error)
        except MemoryError:
            attempt.fail(OutOfMemoryError("The fit ran out of memory. Lower n_clusters."))
        except Exception:
            log.exception("%s failed", job_id)
            attempt.fail(InternalError("The fit failed. The worker's log has the cause."))


def _fit(attempt: jobs.Attempt) -> None:
    store = attempt.store
    job = store.get(Job, attempt.job_id)
    snapshot = load_snapshot(store, store.get(Corpus, job.corpus), job.revision, None)
    engine.check_fit(int(snapshot.live.sum()), 1, job.options)  # It may have shrunk meanwhile.
    clustering = cluster_documents(snapshot.live_documents(), job.options, _reporter(attempt))
    fit = clustering.fit
    model = Model(
        id=new_id("model"),
        corpus=job.corpus,
        revision=job.revision,
        n_clusters=len(fit.centroids),
        mean_similarity=fit.mean_similarity,
        cost=fit.cost,
        n_iter=fit.n_iter,
        history=fit.history,
        options=fit.options,
        timings=clustering.timings,
        warnings=clustering.warnings,
    )
    model_files.save(store, model.id, clustering, snapshot.live)
    centroids = model_files.pack_centroids(fit.centroids)
    done = Progress(stage="done", fraction=1, iteration=fit.n_iter, cost=fit.cost)

    def commit(transaction: Transaction, job: Job) -> Job:
        transaction.put_blob(catalog.centroids_key(model.id), centroids)
        transaction.put(model)
        return jobs.end(transaction, job, status="succeeded", model=model.id, progress=done)

    try:
        attempt.step(commit)
    except jobs.SupersededError:
        # When only the reply to a commit is lost, its second try finds the job ended.
        if not store.find(Model, model.id):
            shutil.rmtree(store.model_folder(model.id))
        raise


def _reporter(attempt: jobs.Attempt) -> Callable[[engine.Progress], None]:
    due = 0.0

    def report(progress: engine.Progress) -> None:
        nonlocal due
        if time.monotonic() >= due:
            attempt.report(Progress.model_validate(progress, from_attributes=True))
            due = time.monotonic() + REPORT_SECONDS

    return report
