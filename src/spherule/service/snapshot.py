"""A corpus as it stood at one revision.

Rows are numbered across its segments in order. A deleted or replaced document keeps its number, and
only stops being `live`, so a row number means the same at every later revision.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spherule.formats import Documents
from spherule.service import blocks
from spherule.service.blocks import NO_ROWS, Block, Mask, RowNumbers
from spherule.service.lookup import IdLookup
from spherule.service.segments import METADATA, NO_DOCUMENTS, NO_IDS, Segment, concatenate

BATCH_BYTES = 32 << 20
SAMPLE_BYTES, SAMPLE_ROWS = 256 << 20, 500_000


@dataclass(frozen=True, eq=False)
class Snapshot:
    segments: tuple[Segment, ...] = ()
    ids: pa.Array = field(default_factory=lambda: NO_IDS)
    table: pa.Table = field(default_factory=lambda: NO_DOCUMENTS)
    entries: RowNumbers = field(default_factory=lambda: NO_ROWS)
    """Where in `table` each live row's latest entry is."""
    live: Mask = field(default_factory=lambda: np.ones(0, bool))
    lookup: IdLookup = field(default_factory=IdLookup)

    @property
    def n_rows(self) -> int:
        return len(self.live)

    @cached_property
    def n_live(self) -> int:
        return int(np.count_nonzero(self.live))

    @cached_property
    def names(self) -> list[str]:
        return [segment.name for segment in self.segments]

    @property
    def nbytes(self) -> int:
        """What it holds in memory. Large arrays are mapped, and the system can page those out."""
        return 2 * self.ids.nbytes + 25 * self.n_rows

    @property
    def fields(self) -> dict[str, str]:
        return {
            column.name.removeprefix(METADATA): str(column.type).replace("large_", "")
            for column in self.table.schema
            if column.name.startswith(METADATA)
        }

    @property
    def terms(self) -> list[str] | None:
        return next((segment.terms for segment in self.segments[::-1] if segment.terms), None)

    @property
    def vectors(self) -> list[Block]:
        return [segment.vectors for segment in self.segments if segment.vectors is not None]

    def leads_to(self, names: list[str]) -> bool:
        return names[: len(self.names)] == self.names

    def moved_to(self, folder: Path, names: list[str]) -> "Snapshot":
        """The snapshot of these segments, reading only those that it lacks."""
        loaded = {segment.name: segment for segment in self.segments}
        start = self if self.leads_to(names) else Snapshot(lookup=self.lookup)
        later = names[len(start.segments) :]
        return start.extended([loaded.get(name) or Segment.load(folder / name) for name in later])

    def extended(self, segments: Sequence[Segment]) -> "Snapshot":
        if not segments:
            return self
        ids = pa.concat_arrays([self.ids, *(segment.ids for segment in segments)])
        live = np.concatenate([self.live, np.ones(len(ids) - self.n_rows, bool)])
        entries = np.concatenate([self.entries, np.full(len(ids) - self.n_rows, -1)])
        n_entries = len(self.table)
        for segment in segments:
            live[segment.retired] = False
            entries[segment.described] = np.arange(n_entries, n_entries + len(segment.table))
            n_entries += len(segment.table)
        table = concatenate([self.table, *(segment.table for segment in segments)])
        segments = (*self.segments, *segments)
        return replace(self, segments=segments, ids=ids, table=table, entries=entries, live=live)

    def find(self, ids: Sequence[str] | pa.Array) -> RowNumbers:
        """The live row of each id, or -1."""
        return self.lookup.find(pa.array(ids, NO_IDS.type), self.ids, self.live)

    def rows_of(self, ids: Sequence[str] | pa.Array) -> RowNumbers:
        """The live rows that have one of these ids, in order."""
        rows = self.find(ids)
        return np.unique(rows[rows >= 0])

    def live_from(self, first_row: int) -> RowNumbers:
        return first_row + np.flatnonzero(self.live[first_row:])

    def ids_at(self, rows: RowNumbers) -> list[str]:
        return self.ids.take(rows).to_pylist()

    def table_at(self, rows: RowNumbers, include: Sequence[str]) -> pa.Table:
        """The "text", "weight" or "metadata" of some rows, the last as a column for each field."""
        table = self.table.select(
            [name for name in self.table.column_names if name.partition(".")[0] in include]
        )
        if not len(rows) or not table.num_columns:
            return table.slice(0, 0)
        entries = self.entries[rows]
        if (np.diff(entries) == 1).all():
            return table.slice(entries[0], len(entries))
        # Table.take would first copy all the batches into one.
        batches = table.to_batches()
        order = np.argsort(entries, kind="stable")
        pieces = [batches[n].take(part) for n, part in _split(entries[order], map(len, batches))]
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

    def texts_at(self, rows: RowNumbers) -> pa.Array:
        return self.table_at(rows, ["text"])["text"].fill_null("").combine_chunks()

    def live_texts(self) -> Iterator[pa.Array]:
        """In batches of bounded size."""
        n_batches = 1 + self.table["text"].nbytes // BATCH_BYTES
        return map(self.texts_at, filter(len, np.array_split(self.live_from(0), n_batches)))

    def weights_at(self, rows: RowNumbers) -> NDArray[np.float64] | None:
        if self.table["weight"].null_count == len(self.table):
            return None
        weights = self.table_at(rows, ["weight"])["weight"]
        return None if weights.null_count == len(rows) else weights.fill_null(1.0).to_numpy()

    def sample(self, vectors: Sequence[Block]) -> RowNumbers:
        """As many live rows as are cheap to hold with their texts: always the same ones."""
        rows = self.live_from(0)
        n_bytes = self.table["text"].nbytes + sum(4 * block.rows.size for block in vectors)
        n_wanted = min(len(rows) * SAMPLE_BYTES // (1 << n_bytes.bit_length()), SAMPLE_ROWS)
        if n_wanted >= len(rows):
            return rows
        return np.sort(np.random.default_rng(0).choice(rows, n_wanted, replace=False))

    def live_documents(self, vectors: Sequence[Block]) -> Documents:
        return self.documents_at(self.live_from(0), vectors)

    def documents_at(self, rows: RowNumbers, vectors: Sequence[Block]) -> Documents:
        """What a fit needs of ascending rows, with vectors from these blocks if there are any."""
        texts = self.table_at(rows, ["text"])["text"]
        return Documents(
            ids=self.ids.take(rows),
            texts=None if texts.null_count == len(texts) else texts.fill_null("").combine_chunks(),
            vectors=blocks.take(vectors, rows) if vectors else None,
            weights=self.weights_at(rows),
            terms=self.terms,
        )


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
