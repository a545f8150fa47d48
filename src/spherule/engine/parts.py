"""One value for each shard of the rows, kept wherever that shard is computed on."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

Task = Callable[..., Any]


class Parts(ABC):
    """A task is called with a part, and then with that part's entry in each of `arguments`."""

    @abstractmethod
    def derive(self, task: Task, *arguments: Sequence[Any]) -> "Parts":
        """The task's results, left in place."""

    @abstractmethod
    def gather(
        self, task: Task, *arguments: Sequence[Any], heartbeat: Callable[[], None]
    ) -> list[Any]:
        """The task's results, brought here in the parts' order."""

    @abstractmethod
    def only(self, numbers: Sequence[int]) -> "Parts": ...


@dataclass(frozen=True)
class LocalParts(Parts):
    """Parts in this process. Unless `kept`, each is made anew when needed, and so one at a time."""

    makers: Sequence[Callable[[], Any]]
    kept: bool = False

    @classmethod
    def holding(cls, *values: Any) -> "LocalParts":
        return cls([partial(same, value) for value in values], kept=True)

    def derive(self, task: Task, *arguments: Sequence[Any]) -> Parts:
        makers = [partial(_run, task, *each) for each in zip(self.makers, *arguments, strict=True)]
        return self.holding(*(make() for make in makers)) if self.kept else LocalParts(makers)

    def gather(
        self, task: Task, *arguments: Sequence[Any], heartbeat: Callable[[], None]
    ) -> list[Any]:
        results = []
        for each in zip(self.makers, *arguments, strict=True):
            heartbeat()
            results.append(_run(task, *each))
        return results

    def only(self, numbers: Sequence[int]) -> Parts:
        return LocalParts([self.makers[number] for number in numbers], self.kept)


def same(value: Any) -> Any:
    return value


def _run(task: Task, make: Callable[[], Any], *arguments: Any) -> Any:
    return task(make(), *arguments)
