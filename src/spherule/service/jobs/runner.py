"""What a worker runs: one function for each kind of job, and its chores between them."""

import logging
from collections.abc import Callable
from contextlib import suppress

import numpy as np
from redis import RedisError, ResponseError

from spherule import engine, text
from spherule.engine import search
from spherule.engine.simd.threads import available_threads
from spherule.errors import InternalError, OutOfMemoryError, SpheruleError, UnavailableError
from spherule.service.jobs import duplicates, fit, purge, upkeep
from spherule.service.records import Job, JobKind
from spherule.service.settings import Settings
from spherule.service.storage import catalog, jobs
from spherule.service.storage.store import Store
from spherule.text.topics import describe_topics

# Each ends its job in the transaction that shows its result.
KINDS: dict[JobKind, Callable[[jobs.Attempt, Job], None]] = {
    "fit": fit.fit,
    "update": fit.update,
    "duplicates": duplicates.compare,
    "upkeep": upkeep.tend,
    "purge": purge.purge,
}

log = logging.getLogger(__name__)


def prepare_to_fork() -> None:
    """Load what every job needs once, without starting a thread pool: none survives a fork."""
    engine.warm_up()
    search.warm_up()
    available_threads()
    texts = ["red apples", "green apples", "red wine"]
    vocabulary, rows = text.Vocabulary.fit(texts)
    describe_topics(rows, np.zeros(3, np.int32), 1, vocabulary, texts)


def do_chores(store: Store) -> None:
    upkeep.schedule(store)
    jobs.expire(store)


def run_job(job_id: str, token: str) -> None:
    """What RQ calls, in a process of its own."""
    attempt = jobs.Attempt(Store(Settings()), job_id, token)
    with suppress(jobs.SupersededError):
        try:
            job = attempt.store.get(Job, job_id)
            with catalog.working_on(attempt.store, job.corpus, alone=job.kind == "purge"):
                # A purge that it waited for has moved it to a later revision.
                KINDS[job.kind](attempt, attempt.store.get(Job, job_id))
        except ResponseError as error:  # If it refuses this too, the job is tried again.
            attempt.fail(UnavailableError(f"Redis refused to store the result: {error}"))
        except (jobs.SupersededError, RedisError):
            raise  # Without Redis, the job is tried again once its lease has run out.
        except SpheruleError as error:
            attempt.fail(error)
        except MemoryError:
            attempt.fail(OutOfMemoryError("The job ran out of memory. Lower n_clusters."))
        except Exception:
            log.exception("%s failed", job_id)
            attempt.fail(InternalError("The job failed. The worker's log has the cause."))
