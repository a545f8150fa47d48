"""Parts that lie on the workers of a Dask cluster. Dask makes again what a dead worker held."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Client, Future, wait

from spherule.engine.rows.parts import Heartbeat, Parts, Task, add_up, same
from spherule.engine.rows.sharded.sums import Unrounded

FETCHED_AT_ONCE = 8


@dataclass(frozen=True)
class ClusterParts(Parts):
    client: Client
    futures: list[Future[Any]]

    def derive(self, task: Task, *arguments: Sequence[Any]) -> "ClusterParts":
        # A task holds the centroids. As a value of its own it goes to a worker once, not per part.
        shared = [self.client.submit(same, task, pure=False)] * len(self.futures)
        futures = self.client.map(_call, shared, self.futures, *map(list, arguments), pure=False)
        return ClusterParts(self.client, futures)

    def stream(self, task: Task, *arguments: Sequence[Any], heartbeat: Heartbeat) -> Iterator[Any]:
        return self._fetch(self.derive(task, *arguments).futures, heartbeat)

    def total(self, task: Task, *arguments: Sequence[Any], heartbeat: Heartbeat) -> Any:
        """Each worker adds up its own results, so traffic follows the workers, not the parts."""
        futures = self.derive(partial(_unrounded, task), *arguments).futures
        with self._canceling(futures):
            self._wait(futures, heartbeat)
        holders, by_worker = self.client.who_has(futures), defaultdict(list)
        for future in futures:
            by_worker[min(holders[future.key], default=None)].append(future)
        sums = [self.client.submit(add_up, some, pure=False) for some in by_worker.values()]
        return add_up(self._fetch(sums, heartbeat)).rounded()

    def only(self, numbers: Sequence[int]) -> Parts:
        return ClusterParts(self.client, [self.futures[number] for number in numbers])

    def _fetch(self, futures: list[Future[Any]], heartbeat: Heartbeat) -> Iterator[Any]:
        with self._canceling(futures):
            for first in range(0, len(futures), FETCHED_AT_ONCE):
                self._wait(some := futures[first : first + FETCHED_AT_ONCE], heartbeat)
                yield from self.client.gather(some)

    def _wait(self, futures: list[Future[Any]], heartbeat: Heartbeat) -> None:
        heartbeat()
        with self.client.as_current():
            while not _finish(futures):
                heartbeat()

    @contextmanager
    def _canceling(self, futures: list[Future[Any]]) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.client.cancel(futures)
            raise


def _call(task: Task, *arguments: Any) -> Any:
    return task(*arguments)


def _unrounded(task: Task, *arguments: Any) -> Unrounded:
    return Unrounded.of(task(*arguments))


def _finish(futures: list[Future[Any]]) -> bool:
    try:
        wait(futures, timeout=0.25)
    except TimeoutError:
        return False
    return True
