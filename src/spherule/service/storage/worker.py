"""An RQ worker that holds a lease on its job, and requeues the jobs whose leases have run out."""

import os
import signal
import sys
import time
from collections.abc import Callable, Set
from contextlib import suppress
from pkgutil import resolve_name
from resource import struct_rusage
from typing import TYPE_CHECKING, Any

import rq
from redis import RedisError
from redis.client import Pipeline
from rq.serializers import JSONSerializer

from spherule.errors import OutOfMemoryError
from spherule.service import logs, metrics, processes
from spherule.service.logs import log
from spherule.service.records import Job
from spherule.service.storage import jobs
from spherule.service.storage.connection import RedisAwayError, RedisFailureError
from spherule.service.storage.store import Store

if TYPE_CHECKING or sys.platform != "darwin":
    from rq import Worker
else:
    from rq import SpawnWorker as Worker  # macOS's system libraries do not survive a fork.

RUNNER = "spherule.service.jobs.runner:run_job"  # By name, since it is in a higher layer.
HEARTBEAT_SECONDS = 1
SWEEP_SECONDS = 30
SILENCE_SECONDS = 15  # A worker that is silent for longer no longer counts as alive.
KILLED = "The system killed the job for want of memory. Give the worker more, or lower n_clusters."


def work_until_stopped(store: Store, do_chores: Callable[[Store], None]) -> None:
    """Run jobs, and call `do_chores` about once a second.

    RQ's worker quits on many Redis errors. Replacing it within the process keeps kernels loaded.
    """
    while True:
        worker = LeasingWorker(
            [jobs.open_queue(store)],
            connection=store.redis_for_rq,
            job_class=QueueEntry,
            serializer=JSONSerializer,
            job_monitoring_interval=HEARTBEAT_SECONDS,
            maintenance_interval=SWEEP_SECONDS,
        )
        worker.store, worker.do_chores = store, do_chores
        with suppress(RedisError):
            worker.work()
        if worker.was_asked_to_stop:
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        time.sleep(HEARTBEAT_SECONDS)


class QueueEntry(rq.job.Job):
    """Calls the runner whatever function the entry names, so queued jobs survive an upgrade."""

    @property
    def func(self) -> Callable[[str, str], None]:
        return resolve_name(RUNNER)


class LeasingWorker(Worker):
    """Runs each job in a child process, which RQ calls its horse."""

    max_connection_wait_time = HEARTBEAT_SECONDS

    store: Store
    do_chores: Callable[[Store], None]
    attempt: jobs.Attempt | None = None
    was_asked_to_stop = False
    _was_killed = False
    _suspects: Set[str] = frozenset()
    _recovery_due = 0.0

    @property
    def dequeue_timeout(self) -> int:
        return HEARTBEAT_SECONDS

    def bootstrap(self, *_: Any, **__: Any) -> None:
        """Skip the rest of RQ's start-up, which sets up logging and starts a fork-unsafe thread."""
        self.register_birth()

    def execute_job(self, job: rq.job.Job, queue: rq.Queue) -> None:
        attempt = jobs.Attempt(self.store, *job.args)
        try:
            attempt.start()
        except jobs.SupersededError:
            job.delete()
            return
        logs.context.set({"job": attempt.job_id})
        log.info("The job has started.")
        self.attempt, self._was_killed = attempt, False
        started, n_memory_kills = time.monotonic(), processes.count_memory_kills()
        try:
            super().execute_job(job, queue)
            if self._was_killed and processes.count_memory_kills() > n_memory_kills:
                with suppress(jobs.SupersededError):  # A retry would exhaust the memory again.
                    attempt.fail(OutOfMemoryError(KILLED))
        finally:
            self._reap_horse()
            self.attempt = None
            attempt.release(counts=not self.was_asked_to_stop)
            self._record(attempt, time.monotonic() - started)
            logs.context.set(None)

    def main_work_horse(self, job: rq.job.Job, queue: rq.Queue) -> None:
        processes.end_with_parent(self.pid or os.getppid())
        processes.lower_priority()
        super().main_work_horse(job, queue)

    def handle_work_horse_killed(
        self, job: rq.job.Job, retpid: int | None, ret_val: int | None, rusage: struct_rusage | None
    ) -> None:
        self._was_killed = ret_val == signal.SIGKILL and not self.was_asked_to_stop

    def maintain_heartbeats(self, *args: Any, **kwargs: Any) -> None:
        with suppress(RedisError, RedisFailureError):  # A fit needs no Redis until it ends.
            super().maintain_heartbeats(*args, **kwargs)

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """RQ calls this at least once a second, while idle and while watching its horse."""
        if self.was_asked_to_stop:
            self._stop_horse()  # The signal may have come just before the fork.
        super().heartbeat(SILENCE_SECONDS, pipeline)
        if not self.is_horse:
            with suppress(RedisAwayError):  # RQ notices too, and waits for Redis.
                self._renew_lease_and_do_chores()

    def _renew_lease_and_do_chores(self) -> None:
        if self.attempt:
            try:
                self.attempt.renew_lease()
            except jobs.SupersededError:
                self._stop_horse()
        if time.monotonic() >= self._recovery_due:
            self._suspects = jobs.recover(self.store, self._suspects)
            self.do_chores(self.store)
            self._recovery_due = time.monotonic() + HEARTBEAT_SECONDS

    def run_maintenance_tasks(self) -> None:
        super().run_maintenance_tasks()
        with suppress(RedisAwayError):
            self.store.sweep()

    def handle_warm_shutdown_request(self) -> None:
        """A fit may run for hours, so hand it back to the queue instead of waiting for it."""
        self.was_asked_to_stop = True
        self._stop_horse()

    def _record(self, attempt: jobs.Attempt, seconds: float) -> None:
        if job := self.store.find(Job, attempt.job_id):
            error = job.error.code if job.error else None
            details = {"status": job.status, "seconds": round(seconds, 3), "error": error}
            log.info("The attempt has ended.", extra={"fields": details})
            metrics.JOB_SECONDS.observe(seconds, job.status)
            self.store.send_metrics()

    def _reap_horse(self) -> None:
        """The horse is still running if an error interrupted RQ's monitoring of it."""
        if self.horse_pid:
            self._stop_horse()
            self.wait_for_horse()

    def _stop_horse(self) -> None:
        if self.attempt and self.horse_pid:
            with suppress(ProcessLookupError):
                os.kill(self.horse_pid, signal.SIGKILL)
