"""Times a fit's stages, and reports its progress to the caller."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

REPORT_SECONDS = 0.2


class Progress(NamedTuple):
    stage: str  # checking, choosing, sampling, seeding, refining, capping or labelling
    fraction: float  # An estimate that never falls.
    iteration: int
    cost: float | None


Listener = Callable[[Progress], None]


class Monitor:
    """Only the thread that made the monitor calls the listener, which may raise to cancel."""

    def __init__(self, listener: Listener | None = None) -> None:
        self.timings: dict[str, float] = defaultdict(float)
        self._listener = listener
        self._progress = Progress("checking", 0.0, 0, None)
        self._owner = threading.get_ident()
        self._reported_at = -REPORT_SECONDS
        self._stage_began_at = time.perf_counter()
        self._failure: BaseException | None = None

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the time inside towards this stage, and not towards the enclosing stage."""
        if threading.get_ident() != self._owner:
            yield
            return
        outer = self._enter(name)
        self.heartbeat()
        try:
            yield
        finally:
            self._enter(outer)

    def advance(self, fraction: float, iteration: int, cost: float | None) -> None:
        if threading.get_ident() == self._owner:
            fraction = max(min(fraction, 1.0), self._progress.fraction)
            self._progress = Progress(self._progress.stage, fraction, iteration, cost)
        self.heartbeat()

    def heartbeat(self) -> None:
        if self._failure:  # Stops the starts that run on other threads too.
            raise self._failure
        due = time.monotonic() - self._reported_at >= REPORT_SECONDS
        if self._listener and due and threading.get_ident() == self._owner:
            self._reported_at = time.monotonic()
            try:
                self._listener(self._progress)
            except BaseException as failure:
                self._failure = failure
                raise

    def _enter(self, stage: str) -> str:
        """Switch to a stage, and return the one that ended."""
        ended, now = self._progress.stage, time.perf_counter()
        self.timings[ended] += now - self._stage_began_at
        self._progress, self._stage_began_at = self._progress._replace(stage=stage), now
        return ended
