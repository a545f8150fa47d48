"""What every reader is given, and what it has learnt so far."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import pyarrow as pa

from spherule.errors import InvalidOptionError, LimitExceededError
from spherule.formats.columns import assemble
from spherule.formats.documents import Documents, Fields, Table, Vectors
from spherule.formats.metadata import conformed
from spherule.formats.places import Places, Warnings
from spherule.formats.schema import Columns, Dialect, Layout, Schema
from spherule.formats.tables import roles
from spherule.formats.tables.guesses import ID_NAMES, sample

BATCH_BYTES = 1 << 23
BATCH_ROWS = 1 << 16
HEAD_BYTES = 1 << 12
MAX_RECORD_BYTES = 1 << 26

Form = Literal["table", "documents", "request"]
"""`documents` have the API's own names. Only those of a `request` bring a weight unasked."""


@dataclass
class Source:
    """One unpacked file."""

    path: Path
    fields: Fields
    known: Schema
    """That of the corpus that the file is for."""
    scratch: Path
    """A folder that lasts until the reading ends."""
    max_unpacked_bytes: int
    terms: list[str] | None = None
    """The vocabulary that came with a matrix of counts."""
    form: Form = "table"
    dialect: Dialect = field(default_factory=Dialect)
    columns: Columns | None = None
    warnings: Warnings = field(default_factory=Warnings)
    n_rows: int = 0
    """How many rows came before the batch that is being read."""
    _seen: dict[str, None] = field(default_factory=dict)

    @property
    def role_names(self) -> list[str]:
        """Names that, in a row of a grid, show it to be the header."""
        given = [*roles.listed(self.fields.text_field, []), self.fields.id_field or ""]
        return list(filter(None, [*given, *self.known.columns.names, *ID_NAMES, "text"]))

    def give_roles(self, table: Table, places: Places) -> None:
        """The first batch settles which column is which."""
        if self.form != "table":
            has_weights = self.form == "request"
            self.columns = roles.document_roles(table, self.fields, has_weights=has_weights)
        else:
            self.columns = roles.find_roles(table, self.fields, self.known, places, self.warnings)
        self._seen = dict.fromkeys(table)

    def from_table(self, table: Table, places: Places) -> Documents:
        if self.form == "table":
            table = dict(zip(self.known.respelled(table), table.values(), strict=True))
        if self.columns is None:
            self.give_roles(table, places)
        assert self.columns
        if late := {name: column for name, column in table.items() if name not in self._seen}:
            self.columns = roles.with_late_roles(self.columns, late, self.fields)
            if self.form != "table":
                own = roles.document_roles(late, Fields(), has_weights=self.form == "request")
                self.columns = self.columns.or_else(replace(own, vector=None))
            self._seen |= dict.fromkeys(late)
        kept = self._metadata_fields()
        documents = assemble(table, self.columns, places, kept)
        if self.form != "table":
            return documents
        if documents.metadata is not None:
            metadata = conformed(documents.metadata, self.known.fields, places)
            documents = replace(documents, metadata=metadata)
        stored = {*self.columns.names, *(self._seen if kept is None else kept)}
        stored.difference_update(self.columns.vector_names)
        ids = sample(table.get(self.columns.id or "", []), 1)
        layout = Layout(
            header=tuple(name for name in self._seen if name in stored),
            metadata_fields=kept,
            has_integer_ids=any(type(id_) in (int, float) for id_ in ids),
            dialect=self.dialect,
        )
        return replace(documents, layout=layout, has_guessed_ids=not self.fields.id_field)

    def from_vectors(self, vectors: Vectors) -> Documents:
        if given := [option for option, value in vars(self.fields).items() if value]:
            raise InvalidOptionError(
                f"{given[0]} names a column, but this file is a bare matrix. Leave it out."
            )
        ids = pa.nulls(vectors.shape[0], pa.string())
        return Documents(ids, vectors=vectors, terms=self.terms, places=Places(self.n_rows))

    def finish(self) -> None:
        names = list(self._seen)
        for name in roles.listed(self.fields.metadata_fields, names) if names else ():
            roles.require(name, names, "metadata_fields")

    def _metadata_fields(self) -> tuple[str, ...] | None:
        if self.fields.metadata_fields is not None:
            return tuple(roles.listed(self.fields.metadata_fields, list(self._seen)))
        layout = self.known.layout
        return layout.metadata_fields if layout and self.form == "table" else None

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


def rest_of_line(file: io.BufferedReader) -> bytes:
    rest = file.readline(MAX_RECORD_BYTES)
    if len(rest) == MAX_RECORD_BYTES:
        raise LimitExceededError(f"A line is longer than the limit of {MAX_RECORD_BYTES:,} bytes.")
    return rest
