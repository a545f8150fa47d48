"""A segment is a folder that holds one write to a corpus, or several writes merged.

It adds rows, gives rows new entries, and retires the rows of deleted or replaced documents. An
entry is a document's text, weight and metadata. A row's latest entry is the one that counts.
"""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from spherule.engine.arrays import RowNumbers
from spherule.errors import InputError, InvalidDocumentError
from spherule.formats import Documents, Kind, Schema, times
from spherule.formats.diagnostics import Locator
from spherule.service.corpus.blocks import Block
from spherule.service.limits import require_few_fields, require_storable
from spherule.service.settings import Settings
from spherule.service.storage import disk, tables
from spherule.service.storage.origins import Origin

METADATA = "metadata."  # The prefix keeps a user's field from clashing with a column of ours.
CONTENT = ("text", "text_lengths", "weight", "is_numbered")
"""An entry's columns besides metadata. A document `is_numbered` if it came without an id."""
NO_DOCUMENTS = pa.table(dict.fromkeys(CONTENT, pa.nulls(0)))
NO_IDS = pa.array([], pa.large_string())


@dataclass(frozen=True)
class Shape:
    """What all the documents of a corpus have in common."""

    kind: Kind
    n_columns: int | None

    @classmethod
    def of(cls, documents: Documents) -> "Shape":
        vectors = documents.vectors
        return cls(documents.kind, None if vectors is None else vectors.shape[1])

    def joined(self, other: "Shape", row: int = 0) -> "Shape":
        """The shape that fits both. Only sparse vectors may differ, by adding columns."""
        if self.kind == other.kind == "sparse":
            return Shape("sparse", max(self.n_columns or 0, other.n_columns or 0))
        if other != self:
            raise InvalidDocumentError(
                f"Row {row} is {other}, but each document of the corpus is {self}. Send the same."
            )
        return self

    def __str__(self) -> str:
        dense = f"a vector of {self.n_columns} numbers"
        return {"text": "a text alone", "dense": dense, "sparse": "a sparse vector"}[self.kind]


@dataclass(frozen=True)
class Segment:
    """Row numbers span the corpus, so a segment may describe or retire an earlier one's rows."""

    name: str
    ids: pa.ChunkedArray
    """The ids of the rows that it adds."""
    table: pa.Table
    """An entry for each row in `described`."""
    described: RowNumbers
    retired: RowNumbers
    vectors: Block | None
    terms: list[str] | None
    """For a bag of words, the term that each column counts."""
    _instants: dict[tuple[str, times.DateOrder], times.Instants] = field(
        default_factory=dict, init=False
    )

    @classmethod
    def load(cls, folder: Path) -> "Segment":
        manifest = disk.read_manifest(folder)
        return cls(
            name=folder.name,
            ids=tables.read(folder / "ids.arrows")["id"],
            table=tables.read(folder / "documents.arrows"),
            described=disk.load_array(folder / "described.npy"),
            retired=disk.load_array(folder / "retired.npy"),
            vectors=None if manifest["n_columns"] is None else Block.load(folder),
            terms=manifest["terms"],
        )

    def instants(self, name: str, order: times.DateOrder) -> times.Instants:
        """A field's time in each entry. The times are parsed once, when a filter first asks."""
        if (name, order) not in self._instants:
            absent = pa.chunked_array([pa.nulls(len(self.table))])
            texts = fields_of(self.table).get(name, absent)
            self._instants[name, order] = times.instants(texts, order)
        return self._instants[name, order]


@dataclass
class Provenance:
    """Where in their input the documents of one write came from, and under which columns."""

    schema: Schema = field(default_factory=Schema)
    has_guessed_ids: bool = False
    _locators: list[Locator] = field(default_factory=list)

    def add(self, batch: Documents, first_row: int) -> None:
        self.schema = self.schema.with_input(batch.columns, batch.layout)
        self.has_guessed_ids |= batch.has_guessed_ids
        self._locators.append(Locator(first_row, batch.locator.lines))

    def name(self, row: int) -> str:
        locator = self._locator_of(row)
        return locator.name(row - locator.first_row)

    def refuse(self, row: int, fault: str) -> InputError:
        locator = self._locator_of(row)
        return locator.error(row - locator.first_row, fault)

    def _locator_of(self, row: int) -> Locator:
        after = bisect_right(self._locators, row, key=lambda locator: locator.first_row)
        return self._locators[after - 1] if self._locators else Locator()


@dataclass(frozen=True)
class Upload:
    """Documents on disk that have yet to get their ids and their place in a corpus."""

    folder: Path
    shape: Shape
    given_ids: pa.Array
    warnings: list[str]
    provenance: Provenance

    def seal(self, ids: pa.Array, first_row: int, retired: RowNumbers) -> None:
        numbers = np.arange(first_row, first_row + len(ids))
        if self.shape.n_columns is not None:
            disk.save_array(self.folder / "numbers.npy", numbers)
        seal(self.folder, ids, numbers, retired)


def stage(
    folder: Path,
    batches: Iterable[Documents],
    settings: Settings | None,
    shape: Shape | None = None,
    origin: Origin | None = None,
) -> Upload:
    """Write documents a batch at a time. Only their ids stay in memory.

    Vectors with an `origin` stay there. If a batch has a `file` that holds all the vectors, that
    file is linked rather than written again. Without `settings`, no limits apply.
    """
    ids, n_rows, terms, fields = [], 0, None, set[str]()
    warnings: list[str] = []
    provenance = Provenance()
    for batch in batches:
        warnings += batch.warnings
        if not len(batch):
            continue
        shape = (shape or Shape.of(batch)).joined(Shape.of(batch), n_rows)
        if settings:
            require_storable(batch, settings)
            fields.update(() if batch.metadata is None else batch.metadata.column_names)
            require_few_fields(len(fields))
        tables.append(folder / "documents.arrows", to_table(batch))
        if batch.vectors is not None and not origin:
            if not batch.file:
                disk.append_rows(folder, batch.vectors)
            elif not n_rows:
                disk.adopt(batch.file, folder / "vectors.npy")
        ids.append(batch.ids.cast(pa.large_string()))
        provenance.add(batch, n_rows)
        n_rows += len(batch)
        terms = terms or batch.terms
    if not shape or not n_rows:
        raise InvalidDocumentError("There are no documents in this request. Send at least one.")
    disk.write_manifest(folder, n_columns=shape.n_columns, terms=terms, origin=origin and [*origin])
    return Upload(folder, shape, pa.concat_arrays(ids), warnings, provenance)


def write_change(folder: Path, table: pa.Table, described: RowNumbers, retired: RowNumbers) -> None:
    """Write a segment that adds no row."""
    tables.append(folder / "documents.arrows", table)
    disk.write_manifest(folder, n_columns=None, terms=None)
    seal(folder, NO_IDS, described, retired)


def seal(folder: Path, ids: pa.Array, described: RowNumbers, retired: RowNumbers) -> None:
    tables.append(folder / "ids.arrows", pa.table({"id": ids}))
    disk.save_array(folder / "described.npy", described)
    disk.save_array(folder / "retired.npy", retired)


def fields_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """The metadata columns of a table of entries, by field name."""
    columns = zip(table.column_names, table.columns, strict=True)
    return {name.removeprefix(METADATA): one for name, one in columns if name.startswith(METADATA)}


def to_table(batch: Documents) -> pa.Table:
    is_numbered = batch.ids.is_null() if batch.ids.null_count else None
    content = batch.texts, batch.text_lengths, batch.weights, is_numbered
    columns = dict(zip(CONTENT, content, strict=True))
    if batch.metadata is not None:
        columns |= {METADATA + name: batch.metadata[name] for name in batch.metadata.column_names}
    absent = pa.nulls(len(batch))
    return pa.table({name: absent if data is None else data for name, data in columns.items()})
