"""A corpus as it stood at one revision.

Rows are numbered across its segments in order. A deleted or replaced document keeps its row, and
only stops being `live`, so a row number means the same at every later revision.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from spherule.formats import Documents
from spherule.service.segments import METADATA, NO_DOCUMENTS, NO_IDS, Segment, concatenate

RowNumbers = NDArray[np.int64]


@dataclass(frozen=True)
class Snapshot:
    segments: tuple[Segment, ...] = ()
    ids: pa.Array = field(default_factory=lambda: NO_IDS)
    table: pa.Table = field(default_factory=lambda: NO_DOCUMENTS)
    live: NDArray[np.bool_] = field(default_factory=lambda: np.ones(0, bool))

    @property
    def revision(self) -> int:
        return len(self.segments)

    @property
    def nbytes(self) -> int:
        """What it holds in memory. Large arrays are mapped, and the system can page those out."""
        return 2 * self.ids.nbytes + self.live.nbytes

    @property
    def fields(self) -> dict[str, str]:
        return {
            column.name.removeprefix(METADATA): str(column.type).replace("large_", "")
            for column in self.table.schema
            if column.name.startswith(METADATA)
        }

    def extended(self, segments: Sequence[Segment]) -> "Snapshot":
        if not segments:
            return self
        ids = pa.concat_arrays([self.ids, *(segment.ids for segment in segments)])
        live = np.concatenate([self.live, np.ones(len(ids) - len(self.live), bool)])
        for segment in segments:
            live[segment.retired] = False
        table = concatenate([self.table, *(segment.table for segment in segments)])
        return Snapshot((*self.segments, *segments), ids, table, live)

    def rows_of(self, ids: pa.Array) -> RowNumbers:
        """The live rows that have one of these ids."""
        named = pc.is_in(self.ids, value_set=ids).to_numpy(zero_copy_only=False)
        return np.flatnonzero(named & self.live)

    def ids_at(self, rows: RowNumbers) -> list[str]:
        return self.ids.take(rows).to_pylist()

    def table_at(self, rows: RowNumbers, include: Sequence[str]) -> pa.Table:
        """The "text", "weight" or "metadata" of some rows, the last as a column for each field."""
        table = self.table.select(
            [name for name in self.table.column_names if name.partition(".")[0] in include]
        )
        if not len(rows) or not table.num_columns:
            return table.slice(0, 0)
        # Table.take would first copy all the batches into one.
        batches = table.to_batches()
        order = np.argsort(rows, kind="stable")
        pieces = [batches[n].take(part) for n, part in _split(rows[order], map(len, batches))]
        return pa.Table.from_batches(pieces).take(np.argsort(order))

    def details_at(self, rows: RowNumbers, include: Sequence[str]) -> list[dict[str, Any]]:
        """`table_at` as JSON objects."""
        flat = self.table_at(rows, include).to_pylist() or [{} for _ in rows]
        return [_nested(values, "metadata" in include) for values in flat]

    def with_details(
        self, items: list[dict[str, Any]], rows: RowNumbers, include: Sequence[str]
    ) -> list[dict[str, Any]]:
        if not include:
            return items
        details = self.details_at(rows, include)
        return [item | detail for item, detail in zip(items, details, strict=True)]

    def vectors_at(self, rows: RowNumbers, n_columns: int) -> Any:
        """The vectors of some rows, which ascend. A whole segment is not copied."""
        pieces = []
        for n, part in _split(rows, (len(segment.ids) for segment in self.segments)):
            vectors = self.segments[n].vectors
            pieces.append(
                widened(vectors if len(part) == vectors.shape[0] else vectors[part], n_columns)
            )
        if len(pieces) == 1:
            return pieces[0]
        return sparse.vstack(pieces, "csr") if sparse.issparse(pieces[0]) else np.vstack(pieces)

    @cached_property
    def n_columns(self) -> int | None:
        vectors = [segment.vectors for segment in self.segments if segment.vectors is not None]
        return max((rows.shape[1] for rows in vectors), default=None)

    def live_documents(self) -> Documents:
        """What a fit needs of the corpus."""
        rows = np.flatnonzero(self.live)
        table = self.table.select(["text", "weight"])
        if len(rows) < len(table):
            table = table.filter(self.live)
        texts, weights = (None if c.null_count == len(c) else c for c in table.columns)
        return Documents(
            ids=self.ids.take(rows),
            texts=None if texts is None else texts.fill_null("").combine_chunks(),
            vectors=None if self.n_columns is None else self.vectors_at(rows, self.n_columns),
            weights=None if weights is None else weights.fill_null(1.0).to_numpy(),
        )


def widened(rows: Any, n_columns: int) -> Any:
    """Sparse rows with more columns, all empty. Nothing is copied."""
    if rows.shape[1] == n_columns:
        return rows
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], n_columns))


def _split(rows: RowNumbers, lengths: Iterator[int]) -> Iterator[tuple[int, RowNumbers]]:
    """For each consecutive block that ascending rows fall in: its number, and the rows in it."""
    starts = np.cumsum([0, *lengths])
    cuts = np.searchsorted(rows, starts)
    for block in np.flatnonzero(np.diff(cuts)):
        yield int(block), rows[cuts[block] : cuts[block + 1]] - starts[block]


def _nested(flat: dict[str, Any], with_metadata: bool) -> dict[str, Any]:
    nested: dict[str, Any] = {"metadata": {}} if with_metadata else {}
    for name, value in flat.items():
        if not name.startswith(METADATA):
            nested[name] = value
        elif value is not None:
            nested["metadata"][name.removeprefix(METADATA)] = value
    return nested
