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
from pathlib import Path
from typing import Any

from redis import ConnectionError as RedisConnectionError
from redis import RedisError
from redis import TimeoutError as RedisTimeoutError
from rq import Queue
from rq.serializers import JSONSerializer

from spherule.errors import QueueFullError, SpheruleError, WorkerLostError
from spherule.service.records import Corpus, Failure, Job, Progress, new_id, now
from spherule.service.storage.store import InDoubtError, Reader, Store, Transaction

UNFINISHED = "spherule:unfinished"
FINISHED = "spherule:finished"
RUNNER = "spherule.service.jobs.runner.run_job"
MAX_ATTEMPTS = 3
REPORT_SECONDS = 0.25  # Each report is a synced write.
MAX_REPORTED_COSTS = 200


class SupersededError(Exception):
    """This attempt no longer owns its job, which was canceled or given to another."""


def open_queue(store: Store) -> Queue:
    return Queue("spherule", connection=store.redis, serializer=JSONSerializer)


def require_room(store: Store) -> None:
    limit = store.settings.max_queued_jobs
    if store.redis.scard(UNFINISHED) >= limit and (
        sum(job.kind != "upkeep" for job in queued(store)) >= limit
    ):
        raise QueueFullError(
            f"As many jobs are waiting as max_queued_jobs allows, which is {limit:,}. Send "
            "this one again when some have run, or cancel some."
        )


def submit(store: Store, transaction: Transaction, corpus: Corpus, **details: Any) -> Job:
    """Queue a job on the corpus as it stands."""
    job = Job(id=new_id("job"), corpus=corpus.id, revision=corpus.revision, **details)
    return _enqueue(store, transaction, job)


def cancel(store: Store, job_id: str) -> Job:
    def change(transaction: Transaction) -> Job:
        job = transaction.get(Job, job_id)
        return job if job.has_ended else end(transaction, job, status="canceled")

    return store.transact(change)


def unfinished(reader: Reader, corpus_id: str = "") -> list[Job]:
    """All, or one corpus's. A transaction starts over if one comes or ends, but not on progress."""
    found = reader.glance(Job, reader.members(UNFINISHED), mentioning=corpus_id)
    return [job for job in found if corpus_id in ("", job.corpus) and not job.has_ended]


def queued(reader: Reader) -> list[Job]:
    return [job for job in unfinished(reader) if job.status == "queued"]


def end(transaction: Transaction, job: Job, **outcome: Any) -> Job:
    transaction.writes.srem(UNFINISHED, job.id)
    transaction.writes.zadd(FINISHED, {job.id: time.time()})
    return transaction.put(job.but(finished_at=now(), **outcome))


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

    A job is briefly neither queued nor leased while a worker takes it, so it must be seen so twice.
    """
    found = unfinished(store)
    waiting = set(open_queue(store).job_ids) if found else set()
    strays = set()
    for job in found:
        if job.token not in waiting and not store.redis.exists(_lease(job.token)):
            strays.add(job.token)
            if job.token in suspects:
                Attempt(store, job.id, job.token).release()
    return strays


def _lease(token: str) -> str:
    return f"spherule:lease:{token}"


def _enqueue(store: Store, transaction: Transaction, job: Job, *, at_front: bool = False) -> Job:
    token = secrets.token_hex(12)
    open_queue(store).enqueue_call(
        RUNNER,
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
        self._own(self.store.get(Job, self.job_id))
        self.store.redis.set(_lease(self.token), 1, ex=self.store.settings.lease_seconds)

    def report(
        self, stage: str, fraction: float, iteration: int = 0, cost: float | None = None
    ) -> None:
        if time.monotonic() < self._report_due:
            return
        if cost is not None and [cost] != self._costs[-1:]:
            is_full = len(self._costs) >= MAX_REPORTED_COSTS
            self._costs = [*self._costs[:: 2 if is_full else 1], cost]
        progress = Progress(
            stage=stage, fraction=fraction, iteration=iteration, cost=cost, history=self._costs
        )
        with suppress(RedisError):  # Hours of work should not be lost to a restart of Redis.
            self.step(lambda transaction, job: transaction.put(job.but(progress=progress)))
        self._report_due = time.monotonic() + REPORT_SECONDS

    def listener(self, progress: tuple[str, float, int, float | None]) -> None:
        self.report(*progress)

    def fail(self, error: SpheruleError) -> None:
        self.step(
            lambda transaction, job: end(transaction, job, status="failed", error=Failure.of(error))
        )

    def release(self, *, counts: bool = True) -> None:
        """Give the job back, unless it has ended. An attempt that `counts` uses up one try."""

        def change(transaction: Transaction, job: Job) -> Job:
            if not counts:
                job = job.but(n_attempts=job.n_attempts - 1)
            if job.n_attempts < MAX_ATTEMPTS:
                return _enqueue(self.store, transaction, job, at_front=True)
            error = WorkerLostError(
                f"The process that ran this job died {MAX_ATTEMPTS} times. The usual cause is "
                "too little memory: give the worker more, or lower n_clusters."
            )
            return end(transaction, job, status="failed", error=Failure.of(error))

        with suppress(SupersededError):
            self.step(change)

    def commit(self, change: Callable[[Transaction, Job], Job], *published: Path) -> Job:
        """The step that names finished work. It waits for Redis, rather than lose that work."""
        while True:
            with self.store.withdrawing(*published):
                try:
                    return self.step(change)
                except InDoubtError:
                    published = ()  # If it did commit, the next try finds the job ended.
                except (RedisConnectionError, RedisTimeoutError):
                    pass
            time.sleep(REPORT_SECONDS)

    def step(self, change: Callable[[Transaction, Job], Job]) -> Job:
        return self.store.transact(
            lambda transaction: change(transaction, self._own(transaction.get(Job, self.job_id)))
        )

    def _own(self, job: Job) -> Job:
        if job.token != self.token or job.has_ended:
            raise SupersededError
        return job
