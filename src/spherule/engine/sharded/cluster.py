"""Parts that lie on the workers of a Dask cluster. Dask makes again what a dead worker held."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Client, Future, wait

from spherule.engine.parts import Parts, Task, same


@dataclass(frozen=True)
class ClusterParts(Parts):
    client: Client
    futures: list[Future[Any]]

    def derive(self, task: Task, *arguments: Sequence[Any]) -> "ClusterParts":
        # A task holds the centroids. As a value of its own it goes to a worker once, not per part.
        shared = [self.client.submit(same, task, pure=False)] * len(self.futures)
        futures = self.client.map(_call, shared, self.futures, *map(list, arguments), pure=False)
        return ClusterParts(self.client, futures)

    def gather(
        self, task: Task, *arguments: Sequence[Any], heartbeat: Callable[[], None]
    ) -> list[Any]:
        futures = self.derive(task, *arguments).futures
        try:
            with self.client.as_current():
                while not _finish(futures):
                    heartbeat()
            return list(self.client.gather(futures))
        except BaseException:
            self.client.cancel(futures)
            raise

    def only(self, numbers: Sequence[int]) -> Parts:
        return ClusterParts(self.client, [self.futures[number] for number in numbers])


def _call(task: Task, *arguments: Any) -> Any:
    return task(*arguments)


def _finish(futures: list[Future[Any]]) -> bool:
    try:
        wait(futures, timeout=0.25)
    except TimeoutError:
        return False
    return True
