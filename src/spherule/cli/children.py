"""Child processes that are restarted when they die, and that never outlive the supervisor."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial

from spherule.service.logs import log
from spherule.service.processes import end_with_parent

SETTLING_SECONDS = 60
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 4.0


@dataclass
class Child:
    name: str
    command: Sequence[str]
    environment: dict[str, str]
    descriptors: Sequence[int]
    restart_arguments: Sequence[str] = ()
    must_start: bool = True
    """Whether an error soon after the first start means a wrong set-up, and so no restart."""
    process: subprocess.Popen[bytes] = field(init=False)
    _n_starts: int = 0
    _started: float = 0.0
    _pause: float = 0.0
    _restart_at: float | None = None

    def start(self) -> None:
        # In a group of its own a child misses Ctrl-C, which lets us stop Redis last. It stays in
        # our session, because Linux weighs a job's niceness only within one.
        self.process = subprocess.Popen(
            [*self.command, *(self.restart_arguments if self._n_starts else ())],
            env=self.environment,
            pass_fds=self.descriptors,
            stdin=subprocess.DEVNULL,
            process_group=0,
            preexec_fn=partial(end_with_parent, os.getpid()),
        )
        self._n_starts += 1
        self._started, self._restart_at = time.monotonic(), None

    def keep_running(self) -> bool:
        """Restart the child if it has ended. Returns False if its very first start failed."""
        status, now = self.process.poll(), time.monotonic()
        if status is not None and self._restart_at is None:
            self._kill_group()
            failed_early = status > 0 and now - self._started < SETTLING_SECONDS
            if failed_early and self._n_starts == 1 and self.must_start:
                return False
            longer = min(max(2 * self._pause, FIRST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            self._pause = longer if failed_early else 0
            self._restart_at = now + self._pause
            log.warning("%s ended with status %d, and is started again.", self.name, status)
        if self._restart_at is not None and now >= self._restart_at:
            self.start()
        return True

    def finish(self, deadline: float) -> None:
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(max(deadline - time.monotonic(), 0))
            self._kill_group()
            self.process.wait()

    def _kill_group(self) -> None:
        """Kill the child's children too, such as the one that rewrites Redis's append-only file."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)


@contextmanager
def running(children: Sequence[Child], grace_seconds: float) -> Iterator[None]:
    started = []
    try:
        for child in children:
            child.start()
            started.append(child)
        yield
    finally:
        for child in started:
            child.process.terminate()
        deadline = time.monotonic() + grace_seconds
        for child in started:
            child.finish(deadline)
