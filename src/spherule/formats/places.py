"""Tell users where in their input something is wrong or odd."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spherule.errors import InputError, InvalidDocumentError

N_NAMED = 10


@dataclass(frozen=True)
class Places:
    """Where the rows of one batch came from. Rows count from 0, as default ids do; lines from 1."""

    first_row: int = 0
    origin: Callable[[int], str] | None = None
    """Gives the line or the file that a row of the batch was read from."""

    @classmethod
    def on_lines(cls, first_row: int, numbers: Sequence[int] | NDArray[np.int64]) -> Self:
        lines = np.asarray(numbers)  # An upload keeps these to its end, and a list is larger.
        return cls(first_row, lambda row: f"line {lines[row]}")

    def name(self, row: int) -> str:
        return f"row {self.first_row + row}" + (f" ({self.origin(row)})" if self.origin else "")

    def refuse(
        self, row: int, fault: str, error: type[InputError] = InvalidDocumentError
    ) -> InputError:
        return error(f"The document in {self.name(row)} {fault}")


class Warnings:
    """Counts each kind of oddity in one upload, and names the first few of each."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        self._notes: list[str] = []

    def note(self, message: str) -> None:
        self._notes.append(message)

    def add(
        self, kind: str, items: Sequence[Any] | NDArray[Any], name: Callable[[Any], str]
    ) -> None:
        if len(items):
            self._counts[kind] += len(items)
            self._names[kind] += map(name, items[: N_NAMED - len(self._names[kind])])

    def messages(self) -> list[str]:
        return self._notes + [
            f"{kind} ({count}): {', '.join(self._names[kind])}{' and more' * (count > N_NAMED)}."
            for kind, count in self._counts.items()
        ]
