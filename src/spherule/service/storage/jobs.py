"""The life of a job. Our record is the truth, and RQ only carries a job to a worker.

    queued -> running -> succeeded | failed        either of the first two -> canceled
       ^---------'  when its worker is lost

Each time a job is queued it gets a new token. Only the holder of the current token can change it,
so a late attempt cannot overwrite its successor, and an attempt at a canceled job commits nothing.
"""

import secrets
import time
from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from rq import Queue, Worker
from rq.serializers import JSONSerializer

from spherule.errors import QueueFullError, SpheruleError, WorkerLostError
from spherule.service.records import Failure, Job, Progress, now
from spherule.service.storage import connection
from spherule.service.storage.store import Reader, Store, Transaction

UNFINISHED = "spherule:unfinished"
FINISHED = "spherule:finished"
# The function that a queue entry names. It is stored data, not an import path: see `QueueEntry`.
STORED_FUNCTION_NAME = "spherule.service.runner.run_job"
MAX_ATTEMPTS = 3
REPORT_SECONDS = 0.25  # Each report is a synced write.
MAX_REPORTED_COSTS = 200


class SupersededError(Exception):
    """This attempt no longer owns its job, which was canceled or given to another."""


def open_queue(store: Store) -> Queue:
    return Queue("spherule", connection=store.redis_for_rq, serializer=JSONSerializer)


def count_workers(store: Store) -> int:
    with connection.translated_errors():
        return len(Worker.all(queue=open_queue(store)))


def count_unfinished(store: Store) -> int:
    return store.redis.scard(UNFINISHED)


def require_room(store: Store) -> None:
    limit = store.settings.max_queued_jobs
    if count_unfinished(store) >= limit and (
        sum(not job.is_automatic for job in queued(store)) >= limit
    ):
        raise QueueFullError(
            f"As many jobs are waiting as max_queued_jobs allows, which is {limit:,}. Send "
            "this one again when some have run, or cancel some."
        )


def cancel(store: Store, job_id: str) -> Job:
    def change(transaction: Transaction) -> Job:
        job = transaction.get(Job, job_id)
        return job if job.has_ended else end(transaction, job, status="canceled")

    return store.transact(change)


def unfinished(reader: Reader, corpus_id: str = "") -> list[Job]:
    """The queued and running jobs, of one corpus if one is given.

    A transaction that reads them starts over when a job is added or ends, but not on progress.
    """
    found = reader.find_many(Job, reader.members(UNFINISHED), corpus_id, watch=False)
    return [job for job in found if corpus_id in ("", job.corpus) and not job.has_ended]


def queued(reader: Reader) -> list[Job]:
    return [job for job in unfinished(reader) if job.status == "queued"]


def end(transaction: Transaction, job: Job, **outcome: Any) -> Job:
    transaction.writes.srem(UNFINISHED, job.id)
    transaction.writes.zadd(FINISHED, {job.id: time.time()})
    return transaction.put(job.but(finished_at=now(), **outcome))


def succeed(transaction: Transaction, job: Job) -> Job:
    return end(transaction, job, status="succeeded", progress=Progress(stage="done", fraction=1))


def fail(transaction: Transaction, job: Job, error: SpheruleError) -> Job:
    return end(transaction, job, status="failed", error=Failure.of(error))


def expire(store: Store) -> None:
    """Forget the jobs that ended longer ago than `job_retention_seconds`."""
    cutoff = time.time() - store.settings.job_retention_seconds
    job_ids = [id_.decode() for id_ in store.redis.zrangebyscore(FINISHED, 0, cutoff, 0, 100)]

    def change(transaction: Transaction) -> None:
        for job in [transaction.find(Job, job_id) for job_id in job_ids]:
            if job:
                transaction.delete(job)
            if job and job.sample_queries and job.status != "succeeded":
                transaction.discard(store.corpus_folder(job.corpus) / job.sample_queries)
        transaction.writes.zrem(FINISHED, *job_ids)

    if job_ids:
        store.transact(change)


def recover(store: Store, suspects: Set[str]) -> set[str]:
    """Queue again each job that a lost worker had taken. Returns the `suspects` for the next call.

    A suspect is the token of a job that is neither queued nor leased. That is briefly true of any
    job that a worker is taking, so a job counts as lost only when two calls in a row suspect it.
    """
    found = unfinished(store)
    with connection.translated_errors():
        waiting = set(open_queue(store).job_ids) if found else set()
    unclaimed = set()
    for job in found:
        if job.token not in waiting and not store.redis.exists(_lease(job.token)):
            unclaimed.add(job.token)
            if job.token in suspects:
                Attempt(store, job.id, job.token).release()
    return unclaimed


def _lease(token: str) -> str:
    return f"spherule:lease:{token}"


def enqueue(transaction: Transaction, job: Job, *, at_front: bool = False) -> Job:
    token = secrets.token_hex(12)
    open_queue(transaction.store).enqueue_call(
        STORED_FUNCTION_NAME,
        args=(job.id, token),
        job_id=token,
        description=job.id,
        timeout=-1,
        result_ttl=0,
        failure_ttl=3600,
        at_front=at_front,
        pipeline=transaction.writes,
    )
    transaction.writes.sadd(UNFINISHED, job.id)
    waiting = Progress(stage="queued", fraction=0)
    return transaction.put(job.but(status="queued", progress=waiting, token=token))


class Attempt:
    """One try at a job. A step raises `SupersededError` once the job is no longer its own."""

    def __init__(self, store: Store, job_id: str, token: str) -> None:
        self.store, self.job_id, self.token = store, job_id, token
        self._costs: list[float] = []
        self._report_due = 0.0

    def start(self) -> None:
        self.renew_lease()
        self.step(
            lambda transaction, job: transaction.put(
                job.but(status="running", started_at=now(), n_attempts=job.n_attempts + 1)
            )
        )

    def renew_lease(self) -> None:
        self._owned(self.store)  # Raises if the job is no longer ours.
        self.store.redis.set(_lease(self.token), 1, ex=self.store.settings.lease_seconds)

    def report(
        self, stage: str, fraction: float, iteration: int = 0, cost: float | None = None
    ) -> None:
        """Store the progress, a few times a second at most. A canceled job stops here."""
        if time.monotonic() < self._report_due:
            return
        if cost is not None and [cost] != self._costs[-1:]:
            is_full = len(self._costs) >= MAX_REPORTED_COSTS
            self._costs = [*self._costs[:: 2 if is_full else 1], cost]
        progress = Progress(
            stage=stage, fraction=fraction, iteration=iteration, cost=cost, history=self._costs
        )
        # A restart of Redis must not cost hours of work.
        with suppress(connection.RedisFailureError):
            self.step(lambda transaction, job: transaction.put(job.but(progress=progress)))
        self._report_due = time.monotonic() + REPORT_SECONDS

    def listener(self, progress: tuple[str, float, int, float | None]) -> None:
        self.report(*progress)

    def fail(self, error: SpheruleError) -> None:
        self.step(partial(fail, error=error))

    def release(self, *, counts: bool = True) -> None:
        """Queue the job again, unless it has ended or used up the attempts that count."""

        def change(transaction: Transaction, job: Job) -> Job:
            if not counts:
                job = job.but(n_attempts=job.n_attempts - 1)
            if job.n_attempts < MAX_ATTEMPTS:
                return enqueue(transaction, job, at_front=True)
            error = WorkerLostError(
                f"The process that ran this job died {MAX_ATTEMPTS} times. The usual cause is "
                "too little memory: give the worker more, or lower n_clusters."
            )
            return fail(transaction, job, error)

        with suppress(SupersededError):
            self.step(change)

    def commit(self, change: Callable[[Transaction, Job], Job], *published: Path) -> Job:
        """The step whose records name `published` folders. It waits for a Redis that is away."""
        while True:
            with self.store.removing_on_failure(*published):
                try:
                    return self.step(change)
                except connection.InDoubtError:
                    published = ()  # If it did commit, the next try finds the job ended.
                except connection.RedisAwayError:
                    pass
            time.sleep(REPORT_SECONDS)

    def step(self, change: Callable[[Transaction, Job], Job]) -> Job:
        """Run a transaction on the job's latest record, if this attempt still owns the job."""
        return self.store.transact(
            lambda transaction: change(transaction, self._owned(transaction))
        )

    def _owned(self, reader: Reader) -> Job:
        job = reader.get(Job, self.job_id)
        if job.token != self.token or job.has_ended:
            raise SupersededError
        return job
