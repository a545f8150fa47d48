"""One value for each shard of the rows, kept wherever that shard is computed on."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

Task = Callable[..., Any]
Heartbeat = Callable[[], None]


class Parts(ABC):
    """A task is called with a part, and then with that part's entry in each of `arguments`."""

    @abstractmethod
    def derive(self, task: Task, *arguments: Sequence[Any]) -> "Parts":
        """The task's results, left in place."""

    @abstractmethod
    def stream(self, task: Task, *arguments: Sequence[Any], heartbeat: Heartbeat) -> Iterator[Any]:
        """The task's results, brought here in the parts' order, a few at a time."""

    @abstractmethod
    def only(self, numbers: Sequence[int]) -> "Parts": ...

    def gather(self, task: Task, *arguments: Sequence[Any], heartbeat: Heartbeat) -> list[Any]:
        return list(self.stream(task, *arguments, heartbeat=heartbeat))

    def total(self, task: Task, *arguments: Sequence[Any], heartbeat: Heartbeat) -> Any:
        """The sum of the `Totals` that the task gives."""
        return add_up(self.stream(task, *arguments, heartbeat=heartbeat))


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

    def stream(self, task: Task, *arguments: Sequence[Any], heartbeat: Heartbeat) -> Iterator[Any]:
        for each in zip(self.makers, *arguments, strict=True):
            heartbeat()
            yield _run(task, *each)

    def only(self, numbers: Sequence[int]) -> Parts:
        return LocalParts([self.makers[number] for number in numbers], self.kept)


def same(value: Any) -> Any:
    return value


def add_up(values: Iterable[Any]) -> Any:
    return reduce(operator.add, values)


def _run(task: Task, make: Callable[[], Any], *arguments: Any) -> Any:
    return task(make(), *arguments)
