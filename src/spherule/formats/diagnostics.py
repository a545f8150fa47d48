"""Tell users where in their input something is wrong or odd."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from spherule.errors import InputError, InvalidDocumentError

N_NAMED = 10

T = TypeVar("T")


@dataclass(frozen=True)
class Locator:
    """Names a batch's rows in messages. Rows count from 0, as default ids do, and lines from 1."""

    first_row: int = 0
    lines: NDArray[np.int64] | None = None
    """Each row's line in the file. An array, since an upload keeps all of these until it ends."""

    def name(self, row: int | np.integer) -> str:
        line = "" if self.lines is None else f" (line {self.lines[row]})"
        return f"row {self.first_row + row}{line}"

    def error(
        self, row: int, fault: str, kind: type[InputError] = InvalidDocumentError
    ) -> InputError:
        return kind(f"The document in {self.name(row)} {fault}")


class Warnings:
    """Counts each kind of oddity in one upload, and names the first few of each."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        self.notes: list[str] = []  # Whole messages, which come before the counts.

    def add(self, kind: str, items: Collection[T], name: Callable[[T], str]) -> None:
        if len(items):
            self._counts[kind] += len(items)
            self._names[kind] += map(name, islice(items, N_NAMED - len(self._names[kind])))

    def add_lines(self, kind: str, *line_numbers: int) -> None:
        self.add(kind, line_numbers, "line {}".format)

    def messages(self) -> list[str]:
        return self.notes + [
            f"{kind} ({count}): {', '.join(self._names[kind])}{' and more' * (count > N_NAMED)}."
            for kind, count in self._counts.items()
        ]
