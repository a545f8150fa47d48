"""Parts that lie on the workers of a Dask cluster. Dask recomputes what a dead worker held."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Client, Future, wait

from spherule.engine.geometry import Totals
from spherule.engine.matrices import is_sparse
from spherule.engine.rows.parts import Parts, T, Task, add_up, identity
from spherule.engine.simd.threads import Heartbeat

FETCHED_AT_ONCE = 8


@dataclass(frozen=True)
class ClusterParts(Parts):
    client: Client
    futures: list[Future[Any]]

    def derive(self, task: Task[object], *arguments: Sequence[object]) -> "ClusterParts":
        # The task holds the centroids. As a future it is sent once per worker, not once per part.
        shared = [self.client.submit(identity, task, pure=False)] * len(self.futures)
        futures = self.client.map(
            operator.call, shared, self.futures, *map(list, arguments), pure=False
        )
        return ClusterParts(self.client, futures)

    def stream(
        self, task: Task[T], *arguments: Sequence[object], heartbeat: Heartbeat
    ) -> Iterator[T]:
        return self._fetch(self.derive(task, *arguments).futures, heartbeat)

    def total(
        self, task: Task[Totals], *arguments: Sequence[object], heartbeat: Heartbeat
    ) -> Totals:
        """Each worker adds up its own results, so traffic follows the workers, not the parts."""
        futures = self.derive(partial(_compensated, task), *arguments).futures
        with self._canceling(futures):
            self._wait(futures, heartbeat)
        holders, by_worker = self.client.who_has(futures), defaultdict(list)
        for future in futures:
            by_worker[min(holders[future.key], default=None)].append(future)
        sums = [self.client.submit(add_up, group, pure=False) for group in by_worker.values()]
        return add_up(self._fetch(sums, heartbeat)).rounded()

    def only(self, numbers: Sequence[int]) -> Parts:
        return ClusterParts(self.client, [self.futures[number] for number in numbers])

    def _fetch(self, futures: list[Future[Any]], heartbeat: Heartbeat) -> Iterator[Any]:
        with self._canceling(futures):
            for first in range(0, len(futures), FETCHED_AT_ONCE):
                self._wait(group := futures[first : first + FETCHED_AT_ONCE], heartbeat)
                yield from self.client.gather(group)

    def _wait(self, futures: list[Future[Any]], heartbeat: Heartbeat) -> None:
        while True:
            heartbeat()
            with self.client.as_current(), suppress(TimeoutError):
                wait(futures, timeout=0.25)
                return

    @contextmanager
    def _canceling(self, futures: list[Future[Any]]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.client.cancel(futures)
            raise


@dataclass(frozen=True)
class CompensatedSum:
    """A sum that is the same in any order, so it does not matter which worker adds which part.

    `low` keeps what rounding takes from `high` (Knuth's two-sum). That is exact for thousands of
    terms within 12 digits of each other. Otherwise order affects only digits that `rounded` drops.
    """

    high: Totals
    low: Totals

    @classmethod
    def of(cls, totals: Totals) -> "CompensatedSum":
        if is_sparse(totals.sums):  # Sorted, SciPy adds them faster and keeps them in order.
            totals.sums.sort_indices()
        return cls(totals, totals - totals)

    def __sizeof__(self) -> int:
        return 16 * int(self.high.sums.size)  # Dask asks, to decide where to add.

    def __add__(self, other: "CompensatedSum") -> "CompensatedSum":
        high = self.high + other.high
        taken = high - self.high
        lost = (self.high - (high - taken)) + (other.high - taken)
        return CompensatedSum(high, self.low + other.low + lost)

    def rounded(self) -> Totals:
        return self.high + self.low


def _compensated(task: Task[Totals], *arguments: object) -> CompensatedSum:
    return CompensatedSum.of(task(*arguments))
