"""A segment is one write to a corpus: the documents that it adds, and the rows that it retires."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from spherule.errors import InvalidDocumentError
from spherule.formats import Documents, Kind
from spherule.service import disk

METADATA = "metadata."  # Prefixes a user's field, which can then be named like a column of ours.
NO_DOCUMENTS = pa.table({"text": pa.nulls(0), "weight": pa.nulls(0)})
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
        """The shape that takes in both. Sparse vectors may bring columns that are new."""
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
    ids: pa.Array
    table: pa.Table
    """Texts, weights and metadata."""
    vectors: Any
    retired: NDArray[np.int64]
    """Rows, counted over the whole corpus, that it deletes or replaces."""

    @classmethod
    def load(cls, folder: Path) -> "Segment":
        n_columns = disk.read_manifest(folder)["n_columns"]
        return cls(
            ids=read_tables(folder / "ids.arrows")["id"].combine_chunks(),
            table=read_tables(folder / "documents.arrows"),
            vectors=None if n_columns is None else disk.load_rows(folder, n_columns),
            retired=disk.load_array(folder / "retired.npy"),
        )


@dataclass(frozen=True)
class Upload:
    """Documents on disk that have yet to get their ids and their place in a corpus."""

    folder: Path
    shape: Shape
    given_ids: pa.Array
    warnings: list[str]


def stage(folder: Path, batches: Iterable[Documents], shape: Shape | None = None) -> Upload:
    """Write documents a batch at a time. Only their ids stay in memory."""
    ids, n_rows = [], 0
    warnings: list[str] = []
    for batch in batches:
        warnings += batch.warnings
        if not len(batch):
            continue
        shape = (shape or Shape.of(batch)).joined(Shape.of(batch), n_rows)
        append_table(folder / "documents.arrows", _to_table(batch))
        if batch.vectors is not None:
            disk.append_rows(folder, batch.vectors)
        ids.append(batch.ids.cast(pa.large_string()))
        n_rows += len(batch)
    if not shape or not n_rows:
        raise InvalidDocumentError("There are no documents in this request. Send at least one.")
    disk.write_manifest(folder, n_columns=shape.n_columns)
    return Upload(folder, shape, pa.concat_arrays(ids), warnings)


def stage_nothing(folder: Path) -> None:
    append_table(folder / "documents.arrows", NO_DOCUMENTS)
    disk.write_manifest(folder, n_columns=None)


def seal(folder: Path, ids: pa.Array, retired: NDArray[np.int64]) -> Segment:
    append_table(folder / "ids.arrows", pa.table({"id": ids}))
    np.save(folder / "retired.npy", retired)
    return Segment.load(folder)


def _to_table(batch: Documents) -> pa.Table:
    columns = {"text": batch.texts, "weight": batch.weights}
    if batch.metadata is not None:
        columns |= {METADATA + name: batch.metadata[name] for name in batch.metadata.column_names}
    absent = pa.nulls(len(batch))
    return pa.table({name: absent if data is None else data for name, data in columns.items()})


def append_table(path: Path, table: pa.Table) -> None:
    """Add an Arrow stream to a file. Each has its own schema, as a later batch may add fields."""
    with path.open("ab") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def read_tables(path: Path) -> pa.Table:
    def streams() -> Iterator[pa.Table]:
        with pa.memory_map(str(path)) as file:
            while file.tell() < file.size():
                yield pa.ipc.open_stream(file).read_all()

    tables = list(streams())
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    # As within a batch, a field of one file whose values differ in type is kept as text.
    for name in {name for table in tables for name in table.column_names}:
        try:
            concatenate([table.select([name]) for table in tables if name in table.column_names])
        except InvalidDocumentError:
            tables = [_with_text(table, name) for table in tables]
    return concatenate(tables)


def _with_text(table: pa.Table, name: str) -> pa.Table:
    if name not in table.column_names:
        return table
    values = table[name].to_pylist()
    texts = [v if v is None or isinstance(v, str) else orjson.dumps(v).decode() for v in values]
    return table.set_column(table.column_names.index(name), name, pa.array(texts, pa.string()))


def concatenate(tables: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InvalidDocumentError(
            f"A metadata field must have one type in all the documents of a corpus. {error}"
        ) from None
