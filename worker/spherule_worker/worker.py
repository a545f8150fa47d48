"""An RQ worker that holds a lease on its job, and picks up the jobs of workers that lost theirs."""

import os
import signal
import sys
import time
from collections.abc import Set
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rq import Queue
from rq.job import Job as Delivery

from spherule.service import jobs
from spherule.service.processes import end_with_parent
from spherule.service.store import Store

if TYPE_CHECKING or sys.platform != "darwin":
    from rq import Worker
else:
    from rq import SpawnWorker as Worker  # macOS's system libraries do not survive a fork.

HEARTBEAT_SECONDS = 1


class LeasingWorker(Worker):
    """Runs each job in a child process, which RQ calls its horse."""

    store: Store
    attempt: jobs.Attempt | None = None
    was_asked_to_stop = False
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
        )
        worker.store = store
        return worker

    @property
    def dequeue_timeout(self) -> int:
        return HEARTBEAT_SECONDS

    def execute_job(self, job: Delivery, queue: Queue) -> None:
        attempt = jobs.Attempt(self.store, *job.args)
        try:
            attempt.start()
        except jobs.SupersededError:
            job.delete()
            return
        self.attempt = attempt
        try:
            super().execute_job(job, queue)
        finally:
            self.attempt = None
            attempt.release(counts=not self.was_asked_to_stop)

    def main_work_horse(self, job: Delivery, queue: Queue) -> None:
        end_with_parent(signal.SIGKILL)
        super().main_work_horse(job, queue)

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        """RQ calls this at least once a second, while idle and while watching its horse."""
        super().heartbeat(*args, **kwargs)
        if self.is_horse:
            return
        if self.attempt:
            try:
                self.attempt.renew_lease()
            except jobs.SupersededError:
                self._stop_horse()
        if time.monotonic() >= self._recovery_due:
            self._suspects = jobs.recover(self.store, self._suspects)
            self._recovery_due = time.monotonic() + HEARTBEAT_SECONDS

    def run_maintenance_tasks(self) -> None:
        super().run_maintenance_tasks()
        self.store.sweep()

    def handle_warm_shutdown_request(self) -> None:
        """A fit may run for hours, so hand it back to the queue instead of waiting for it."""
        self.was_asked_to_stop = True
        self._stop_horse()

    def _stop_horse(self) -> None:
        if self.horse_pid:
            with suppress(ProcessLookupError):
                os.kill(self.horse_pid, signal.SIGKILL)
