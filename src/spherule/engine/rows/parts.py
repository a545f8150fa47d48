"""One value for each shard of the rows, kept in the process that computes on that shard."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias, TypeVar

from spherule.engine.geometry import Totals
from spherule.engine.simd.threads import Heartbeat

T = TypeVar("T")
Task: TypeAlias = Callable[..., T]


class Parts(ABC):
    """Runs tasks on the parts. Part i gets the call `task(part, *(a[i] for a in arguments))`."""

    @abstractmethod
    def derive(self, task: Task[object], *arguments: Sequence[object]) -> "Parts":
        """The task's results as new parts, which stay where they were computed."""

    @abstractmethod
    def stream(
        self, task: Task[T], *arguments: Sequence[object], heartbeat: Heartbeat
    ) -> Iterator[T]:
        """The task's results, brought here in the parts' order, a few at a time."""

    @abstractmethod
    def only(self, numbers: Sequence[int]) -> "Parts": ...

    def gather(self, task: Task[T], *arguments: Sequence[object], heartbeat: Heartbeat) -> list[T]:
        return list(self.stream(task, *arguments, heartbeat=heartbeat))

    def total(
        self, task: Task[Totals], *arguments: Sequence[object], heartbeat: Heartbeat
    ) -> Totals:
        """The sum of the `Totals` that the task gives."""
        return add_up(self.stream(task, *arguments, heartbeat=heartbeat))


@dataclass(frozen=True)
class LocalParts(Parts):
    """Parts in this process. Unless `kept`, each is remade for each task and then dropped."""

    makers: Sequence[Callable[[], object]]
    kept: bool = False

    @classmethod
    def holding(cls, *values: object) -> "LocalParts":
        return cls([partial(identity, value) for value in values], kept=True)

    def derive(self, task: Task[object], *arguments: Sequence[object]) -> Parts:
        makers = [partial(_run, task, *each) for each in zip(self.makers, *arguments, strict=True)]
        return self.holding(*(make() for make in makers)) if self.kept else LocalParts(makers)

    def stream(
        self, task: Task[T], *arguments: Sequence[object], heartbeat: Heartbeat
    ) -> Iterator[T]:
        for each in zip(self.makers, *arguments, strict=True):
            heartbeat()
            yield _run(task, *each)

    def only(self, numbers: Sequence[int]) -> Parts:
        return LocalParts([self.makers[number] for number in numbers], self.kept)


def identity(value: T) -> T:
    return value


def add_up(values: Iterable[T]) -> T:
    return reduce(operator.add, values)


def _run(task: Task[T], make: Callable[[], object], *arguments: object) -> T:
    return task(make(), *arguments)
