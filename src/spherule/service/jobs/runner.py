"""What a worker runs: one function for each kind of job, and its chores between jobs."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from spherule import text
from spherule.engine import search
from spherule.engine.fit import driver
from spherule.engine.simd.threads import available_threads
from spherule.errors import InternalError, OutOfMemoryError, SpheruleError, UnavailableError
from spherule.service.jobs import duplicates, fit, purge, upkeep
from spherule.service.logs import log
from spherule.service.records import Job
from spherule.service.settings import Settings
from spherule.service.storage import catalog, jobs
from spherule.service.storage.connection import RedisAwayError, RedisRefusedError
from spherule.service.storage.store import Store
from spherule.text.topics import describe_topics


class Kind(NamedTuple):
    run: Callable[[jobs.Attempt, Job], None]
    """Does the work, and ends the job in the transaction that shows its result."""
    is_exclusive: bool = False
    """Whether no other job may run on the same corpus meanwhile."""


KINDS = {
    "fit": Kind(fit.fit),
    "update": Kind(fit.update),
    "duplicates": Kind(duplicates.compare),
    "upkeep": Kind(upkeep.run),
    "purge": Kind(purge.run, is_exclusive=True),
}


def prepare_to_fork() -> None:
    """Load what every job needs once, without starting a thread pool: none survives a fork."""
    driver.warm_up()
    search.warm_up()
    available_threads()
    texts = ["red apples", "green apples", "red wine"]
    vocabulary, rows = text.Vocabulary.fit(texts)
    describe_topics(rows, np.zeros(3, np.int32), 1, vocabulary, texts)


def do_chores(store: Store) -> None:
    upkeep.schedule(store)
    jobs.expire(store)


def run_job(job_id: str, token: str) -> None:
    """Run one attempt at a job. The worker calls this in a child process."""
    attempt = jobs.Attempt(Store(Settings()), job_id, token)
    with suppress(jobs.SupersededError):
        try:
            job = attempt.store.get(Job, job_id)
            kind = KINDS[job.kind]
            with catalog.locked_for_job(attempt.store, job.corpus, exclusive=kind.is_exclusive):
                # Read the job again: a purge that held the lock has moved it to a later revision.
                kind.run(attempt, attempt.store.get(Job, job_id))
        except RedisRefusedError as error:  # If Redis refuses this too, the job is tried again.
            attempt.fail(UnavailableError(f"Redis refused to store the result: {error.__cause__}"))
        except (jobs.SupersededError, RedisAwayError):
            raise  # Without Redis, the job is tried again once its lease has run out.
        except SpheruleError as error:
            attempt.fail(error)
        except MemoryError:
            attempt.fail(OutOfMemoryError("The job ran out of memory. Lower n_clusters."))
        except Exception:
            log.exception("%s failed", job_id)
            attempt.fail(InternalError("The job failed. The worker's log has the cause."))
