"""Maps a function over blocks of rows on a pool of threads. Kernels release the GIL."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import LibController, ThreadpoolController

from spherule.engine.simd.jit import step
from spherule.engine.simd.lanes import fetch_add
from spherule.errors import InvalidOptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work is counted in multiply-adds of the dense tile, of which about 150 take a nanosecond.
LEAST_WORK = 2**24  # Less work than this is not worth waking a thread for.
MOST_WORK = 2**33  # A longer block would delay progress reports and cancellation.
MAX_CHUNK_ITEMS = 2**21  # Bounds the arrays that are made for one chunk of items.
BLOCKS_PER_THREAD = 4

Heartbeat = Callable[[], None]  # Long work calls this often, and it may raise to cancel.
Queue = NDArray[np.int64]  # Two counters: the next unclaimed item, and the number of items.


@cache
def available_threads() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count  # Slow to import, and a single query never needs it.

    return int(cpu_count())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="spherule")


class _BlasLimit:
    """BLAS's thread count belongs to the process, so calls that overlap share one limit on it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: set[object] = set()
        self._counts: list[tuple[LibController, int]] = []

    @contextmanager
    def apply(self) -> Iterator[None]:
        """Keep BLAS on one thread. The last call to leave puts the counts back."""
        libraries, holder = ThreadpoolController().select(user_api="blas").lib_controllers, object()
        try:
            with self._lock:
                self._holders.add(holder)
                for library in libraries:
                    if (count := library.num_threads or 1) > 1:
                        self._counts.append((library, count))
                        library.set_num_threads(1)
            yield
        finally:
            with self._lock:
                self._holders.discard(holder)
                if not self._holders:
                    self._restore()

    def after_fork(self) -> None:
        """The threads that held the limit, or its lock, do not exist in the child."""
        self._lock, self._holders = threading.Lock(), set()
        self._restore()

    def _restore(self) -> None:
        while self._counts:
            library, count = self._counts.pop()
            if library.num_threads == 1:  # Otherwise the program has set its own count meanwhile.
                library.set_num_threads(count)


_blas_limit = _BlasLimit()
one_blas_thread = _blas_limit.apply

os.register_at_fork(after_in_child=_pool.cache_clear)
os.register_at_fork(after_in_child=_blas_limit.after_fork)


@dataclass(frozen=True)
class Threads:
    """Up to `limit` threads, including the caller's, which calls `heartbeat` between blocks."""

    limit: int | None = None
    heartbeat: Heartbeat = lambda: None

    def __post_init__(self) -> None:
        if self.limit is not None and not (hasattr(self.limit, "__index__") and self.limit >= 1):
            raise InvalidOptionError(f"n_threads={self.limit!r} is not valid. Give 1 or more.")

    @property
    def count(self) -> int:
        return self.limit or available_threads()

    def useful(self, work: float) -> int:
        """How many threads this much work keeps busy."""
        return 1 if work < 2 * LEAST_WORK else min(self.count, int(work / LEAST_WORK))

    def blocks(self, n_items: int, work_per_item: float) -> list[slice]:
        """Cut `n_items` into blocks, for work whose result does not depend on the cuts."""
        work = n_items * work_per_item
        n_threads = self.useful(work)
        n_blocks = max(n_threads * BLOCKS_PER_THREAD if n_threads > 1 else 1, work / MOST_WORK)
        size = math.ceil(n_items / n_blocks) or 1
        return [slice(at, min(at + size, n_items)) for at in range(0, n_items or 1, size)]

    def share(
        self,
        prepare: Callable[[slice], Callable[[Queue], None]],
        n_items: int,
        work_per_item: float,
    ) -> None:
        """Let the threads claim independent items from a shared queue, without returning to Python.

        The items go in long chunks. For each chunk, `prepare` returns the function that all threads
        run. That function calls `claim`, which counts from the chunk's start, until none are left.
        """
        n_threads = self.useful(n_items * work_per_item)
        chunk_size = math.ceil(min(n_threads * MOST_WORK / work_per_item, MAX_CHUNK_ITEMS))
        for first in range(0, n_items, chunk_size):
            chunk = slice(first, min(first + chunk_size, n_items))
            queue = np.array([0, chunk.stop - first])
            self.map(prepare(chunk), [queue] * n_threads)

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item, in the items' order."""
        if len(items) == 1:
            self.heartbeat()
            return [function(items[0])]
        pending = iter(range(len(items)))
        results: dict[int, Result] = {}

        def work(between: Heartbeat) -> None:
            try:
                for number in pending:
                    results[number] = function(items[number])
                    between()
            finally:
                for _ in pending:  # After a failure, leave the other threads nothing to start.
                    pass

        n_helpers = min(self.count, len(items)) - 1
        helpers = [_pool().submit(work, lambda: None) for _ in range(n_helpers)]
        try:
            work(self.heartbeat)
            while helpers and wait(helpers, timeout=0.25).not_done:
                self.heartbeat()
        except BaseException:
            wait(helpers)
            raise
        for helper in helpers:
            helper.result()
        return [results[number] for number in range(len(items))]


@step
def claim(queue: Queue, amount: int) -> tuple[int, int]:
    """The start and end of this thread's next `amount` items. They are equal if none are left."""
    first = min(fetch_add(queue, amount), queue[1])
    return first, min(first + amount, queue[1])
