"""An RQ worker that holds a lease on its job, and picks up the jobs of workers that lost theirs."""

import os
import signal
import sys
import time
from collections.abc import Set
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from redis import RedisError
from rq import Queue
from rq.job import Job as Delivery

from spherule.errors import OutOfMemoryError
from spherule.service import logs, metrics
from spherule.service.admin import processes
from spherule.service.jobs import runner
from spherule.service.logs import log
from spherule.service.records import Job
from spherule.service.storage import jobs
from spherule.service.storage.store import Store

if TYPE_CHECKING or sys.platform != "darwin":
    from rq import Worker
else:
    from rq import SpawnWorker as Worker  # macOS's system libraries do not survive a fork.

HEARTBEAT_SECONDS = 1
SWEEP_SECONDS = 30
SILENCE_SECONDS = 15  # After which a worker no longer counts as alive.


def work_until_stopped(store: Store) -> None:
    """RQ gives up at many an error of Redis's. Its successor here has the kernels loaded."""
    while True:
        worker = LeasingWorker.on(store)
        with suppress(RedisError):
            worker.work()
        if worker.was_asked_to_stop:
            return
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        time.sleep(HEARTBEAT_SECONDS)


class LeasingWorker(Worker):
    """Runs each job in a child process, which RQ calls its horse."""

    max_connection_wait_time = HEARTBEAT_SECONDS

    store: Store
    attempt: jobs.Attempt | None = None
    was_asked_to_stop = False
    _was_killed = False
    _suspects: Set[str] = frozenset()
    _recovery_due = 0.0

    @classmethod
    def on(cls, store: Store) -> "LeasingWorker":
        queue = jobs.open_queue(store)
        worker = cls(
            [queue],
            connection=store.redis,
            serializer=queue.serializer,
            job_monitoring_interval=HEARTBEAT_SECONDS,
            maintenance_interval=SWEEP_SECONDS,
        )
        worker.store = store
        return worker

    @property
    def dequeue_timeout(self) -> int:
        return HEARTBEAT_SECONDS

    def bootstrap(self, *_: Any, **__: Any) -> None:
        """RQ's own also sets up logging, and starts a thread, which has no place before a fork."""
        self.register_birth()

    def execute_job(self, job: Delivery, queue: Queue) -> None:
        attempt = jobs.Attempt(self.store, *job.args)
        try:
            attempt.start()
        except jobs.SupersededError:
            job.delete()
            return
        logs.serving.set({"job": attempt.job_id})
        log.info("The job has started.")
        self.attempt, self._was_killed = attempt, False
        started, n_memory_kills = time.monotonic(), processes.count_memory_kills()
        try:
            super().execute_job(job, queue)
            if self._was_killed and processes.count_memory_kills() > n_memory_kills:
                _fail_for_memory(attempt)
        finally:
            self.attempt = None
            self._reap_horse()
            attempt.release(counts=not self.was_asked_to_stop)
            self._record(attempt, time.monotonic() - started)
            logs.serving.set(None)

    def main_work_horse(self, job: Delivery, queue: Queue) -> None:
        processes.end_with_parent(self.pid or os.getppid())
        processes.give_way()
        super().main_work_horse(job, queue)

    def handle_work_horse_killed(
        self, job: Delivery, retpid: Any, ret_val: Any, rusage: Any
    ) -> None:
        self._was_killed = ret_val == signal.SIGKILL and not self.was_asked_to_stop

    def maintain_heartbeats(self, *args: Any, **kwargs: Any) -> None:
        with suppress(RedisError):  # A fit needs no Redis until it ends.
            super().maintain_heartbeats(*args, **kwargs)

    def heartbeat(self, timeout: int | None = None, pipeline: Any = None) -> None:
        """RQ calls this at least once a second, while idle and while watching its horse."""
        if self.was_asked_to_stop:
            self._stop_horse()  # The signal may have come just before the fork.
        super().heartbeat(SILENCE_SECONDS, pipeline)
        if self.is_horse:
            return
        if self.attempt:
            try:
                self.attempt.renew_lease()
            except jobs.SupersededError:
                self._stop_horse()
        if time.monotonic() >= self._recovery_due:
            self._suspects = jobs.recover(self.store, self._suspects)
            runner.do_chores(self.store)
            self._recovery_due = time.monotonic() + HEARTBEAT_SECONDS

    def run_maintenance_tasks(self) -> None:
        super().run_maintenance_tasks()
        self.store.sweep()

    def handle_warm_shutdown_request(self) -> None:
        """A fit may run for hours, so hand it back to the queue instead of waiting for it."""
        self.was_asked_to_stop = True
        self._stop_horse()

    def _record(self, attempt: jobs.Attempt, seconds: float) -> None:
        if job := self.store.find(Job, attempt.job_id):
            told = {"seconds": round(seconds, 3), "error": job.error and job.error.code}
            log.info("The attempt has ended.", extra=logs.fields(status=job.status, **told))
            metrics.JOB_SECONDS.observe(seconds, job.status)
            metrics.send(self.store.redis)

    def _reap_horse(self) -> None:
        """It is still there if an error cut RQ's watch short."""
        if self.horse_pid:
            self._stop_horse()
            self.wait_for_horse()
            self._horse_pid = 0

    def _stop_horse(self) -> None:
        if self.horse_pid:
            with suppress(ProcessLookupError):
                os.kill(self.horse_pid, signal.SIGKILL)


def _fail_for_memory(attempt: jobs.Attempt) -> None:
    """Another try would only squeeze everything else on the machine again."""
    with suppress(jobs.SupersededError):
        attempt.fail(
            OutOfMemoryError(
                "The system killed the job for want of memory. Give the worker more, or lower "
                "n_clusters."
            )
        )
