"""What every reader is given, and what it gives back."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from spherule.errors import LimitExceededError
from spherule.formats.columns import Roles, assemble
from spherule.formats.documents import Column, Documents, Fields, Vectors
from spherule.formats.places import Places, Warnings
from spherule.formats.roles import check_all_found, find_roles

BATCH_BYTES = 1 << 23
BATCH_ROWS = 1 << 16
HEAD_BYTES = 1 << 12
MAX_RECORD_BYTES = 1 << 26

Batch = tuple[Documents, Places]


@dataclass
class Source:
    """One unpacked file, and what has been learnt about it so far."""

    path: Path
    fields: Fields
    scratch: Path
    """A folder that lasts until the reading ends."""
    max_unpacked_bytes: int
    terms: list[str] | None = None
    """The vocabulary that came with a matrix of counts."""
    warnings: Warnings = field(default_factory=Warnings)
    n_rows: int = 0
    """How many rows came before the batch that is being read."""
    _roles: Roles | None = None
    _seen: dict[str, None] = field(default_factory=dict)

    def from_columns(self, columns: Mapping[str, Column], places: Places) -> Batch:
        """The first batch settles which column is which."""
        self._roles = find_roles(columns, self.fields, self._roles)
        self._seen |= dict.fromkeys(columns)
        n_rows = len(next(iter(columns.values())))
        needed = [*self._roles.texts, *filter(None, [self._roles.vector])]
        complete = {**dict.fromkeys(needed, [None] * n_rows), **columns}
        roles = self._roles
        if self.fields.keeps_columns:
            kept = {roles.id, *roles.texts, roles.weight, *(roles.metadata or columns)}
            kept -= {roles.vector, *roles.spread_vector}
            roles = replace(roles, metadata=[name for name in columns if name in kept])
        return assemble(complete, roles, places), places

    def from_vectors(self, vectors: Vectors) -> Batch:
        ids = pa.nulls(vectors.shape[0], pa.string())
        return Documents(ids, vectors=vectors, terms=self.terms), Places(self.n_rows)

    def finish(self) -> None:
        if self._seen:
            check_all_found(list(self._seen), self.fields)

    def check_unpacked(self, n_bytes: int) -> None:
        if n_bytes > self.max_unpacked_bytes:
            raise LimitExceededError(
                f"The file unpacks to more than {self.max_unpacked_bytes:,} bytes, the limit for "
                "its size. Send it unpacked, or in parts."
            )

    def head(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(HEAD_BYTES)

    def raw_lines(self) -> Iterator[list[bytes]]:
        """Give the lines, with their endings, a batch at a time."""
        with self.path.open("rb") as file:
            while chunk := file.read(BATCH_BYTES):
                lines = (chunk + rest_of_line(file)).splitlines(keepends=True)
                for start in range(0, len(lines), BATCH_ROWS):
                    yield lines[start : start + BATCH_ROWS]

    def line_batches(self) -> Iterator[tuple[list[bytes], list[int]]]:
        """Give the lines that are not blank, stripped, and their numbers."""
        n_lines = 0
        for lines in self.raw_lines():
            numbers = range(n_lines + 1, n_lines + len(lines) + 1)
            n_lines += len(lines)
            stripped = zip(numbers, map(bytes.strip, lines), strict=True)
            filled = {number: line for number, line in stripped if line}
            blank = [number for number in numbers if number not in filled]
            self.warnings.add("Blank lines skipped", blank, "line {}".format)
            if filled:
                yield list(filled.values()), list(filled)

    def on_lines(self, numbers: list[int]) -> Places:
        return Places(self.n_rows, lambda row: f"line {numbers[row]}")


def rest_of_line(file: io.BufferedReader) -> bytes:
    rest = file.readline(MAX_RECORD_BYTES)
    if len(rest) == MAX_RECORD_BYTES:
        raise LimitExceededError(f"A line is longer than the limit of {MAX_RECORD_BYTES:,} bytes.")
    return rest
