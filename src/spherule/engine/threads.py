"""Maps a function over blocks of rows on a pool of threads. Kernels release the GIL."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from spherule.errors import InvalidOptionError

Item, Result = TypeVar("Item"), TypeVar("Result")

# Block sizes in multiply-adds. A smaller block does not repay waking a thread, and a larger one
# would hold up progress reports and cancellation.
LEAST_WORK, MOST_WORK = 2**23, 2**30
BLOCKS_PER_THREAD = 8


@cache
def available_threads() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    from joblib import cpu_count  # Slow to import, and a single query never needs it.

    return int(cpu_count())


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max_workers=1024, thread_name_prefix="spherule")


os.register_at_fork(after_in_child=_pool.cache_clear)


@dataclass(frozen=True)
class Threads:
    """Up to `limit` threads, the caller's among them. It calls `heartbeat` between its blocks."""

    limit: int | None = None
    heartbeat: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        if self.limit is not None and not (hasattr(self.limit, "__index__") and self.limit >= 1):
            raise InvalidOptionError(f"n_threads={self.limit!r} is not valid. Give 1 or more.")

    @property
    def count(self) -> int:
        return self.limit or available_threads()

    def blocks(self, n_items: int, work_per_item: float, multiple: int = 1) -> list[slice]:
        """Cut `n_items` into blocks, for work whose result does not depend on where the cuts are."""
        work = n_items * work_per_item
        if work < 2 * LEAST_WORK:
            return [slice(0, n_items)]
        per_block = min(max(work / (self.count * BLOCKS_PER_THREAD), LEAST_WORK), MOST_WORK)
        size = multiple * (int(per_block / work_per_item / multiple) + 1)
        return [slice(start, min(start + size, n_items)) for start in range(0, n_items, size)]

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`function` of each item, in the items' order."""
        pending = iter(range(len(items)))
        results: dict[int, Result] = {}

        def work(between: Callable[[], None]) -> None:
            try:
                for number in pending:
                    results[number] = function(items[number])
                    between()
            finally:
                for _ in pending:  # After a failure, leave the other threads nothing to start.
                    pass

        n_helpers = min(self.count, len(items)) - 1 if len(items) > 1 else 0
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
