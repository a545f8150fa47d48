"""A corpus as it stood at one revision.

Rows are numbered across its segments in order. A deleted or replaced document keeps its number, and
only stops being `live`, so a row number means the same at every later revision.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.arrays import Mask, RowNumbers
from spherule.engine.simd.threads import Heartbeat
from spherule.formats import Documents, Schema, times
from spherule.service.corpus import blocks, input_columns
from spherule.service.corpus.blocks import NO_ROWS, Block
from spherule.service.corpus.input_columns import COLUMNS
from spherule.service.corpus.lookup import IdLookup
from spherule.service.corpus.segments import CONTENT, METADATA, NO_DOCUMENTS, NO_IDS, Segment
from spherule.service.storage.tables import concatenate
from spherule.text.words import as_arrow, count_words

BATCH_BYTES, BATCH_ROWS = 32 << 20, 1 << 19
SAMPLE_ROWS = 500_000


class Batch(NamedTuple):
    rows: RowNumbers
    positions: slice
    """The positions of the rows among the live rows."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    segments: tuple[Segment, ...] = ()
    table: pa.Table = field(default_factory=lambda: NO_DOCUMENTS)
    entries: NDArray[np.integer] = field(default_factory=lambda: NO_ROWS)
    """Where in `table` each live row's latest entry is."""
    live: Mask = field(default_factory=lambda: np.ones(0, bool))
    lookup: IdLookup = field(default_factory=IdLookup)
    schema: Schema = field(default_factory=Schema)

    @property
    def n_rows(self) -> int:
        return len(self.live)

    @cached_property
    def n_live(self) -> int:
        return int(np.count_nonzero(self.live))

    @cached_property
    def names(self) -> list[str]:
        return [segment.name for segment in self.segments]

    @cached_property
    def stored_ids(self) -> pa.ChunkedArray:
        """Every row's id, read from the segments' mapped files."""
        chunks = [chunk for segment in self.segments for chunk in segment.ids.chunks]
        return pa.chunked_array(chunks, NO_IDS.type)

    @cached_property
    def ids(self) -> pa.Array:
        """Every row's id in one array in memory, for quick replies. Jobs use `stored_ids`."""
        return self.stored_ids.combine_chunks()

    @property
    def nbytes(self) -> int:
        """The memory that it holds, not counting mapped files, which the system can page out."""
        return 2 * self.ids.nbytes + 25 * self.n_rows

    @cached_property
    def has_weights(self) -> bool:
        """Whether any live document was given a weight."""
        if self.table["weight"].null_count == len(self.table):
            return False
        weights = (self.table_at(rows, ["weight"])["weight"] for rows, _ in self.live_batches())
        return any(some.null_count < len(some) for some in weights)

    @property
    def terms(self) -> list[str] | None:
        return next((segment.terms for segment in self.segments[::-1] if segment.terms), None)

    @property
    def vectors(self) -> list[Block]:
        return [segment.vectors for segment in self.segments if segment.vectors is not None]

    def leads_to(self, names: list[str]) -> bool:
        """Whether appending segments to this snapshot can give the named segments."""
        return names[: len(self.names)] == self.names

    def moved_to(self, folder: Path, names: list[str], schema: Schema) -> "Snapshot":
        """The snapshot of the named segments. Only the ones not loaded yet are read."""
        loaded = {segment.name: segment for segment in self.segments}
        start = self if self.leads_to(names) else Snapshot(lookup=self.lookup)
        start = start if start.schema == schema else replace(start, schema=schema)
        later = names[len(start.segments) :]
        return start.extended([loaded.get(name) or Segment.load(folder / name) for name in later])

    def extended(self, segments: Sequence[Segment]) -> "Snapshot":
        if not segments:
            return self
        table = concatenate([self.table, *(segment.table for segment in segments)])
        added = 0, sum(len(segment.ids) for segment in segments)
        live = np.pad(self.live, added, constant_values=True)
        dtype = sparse.get_index_dtype(maxval=len(table))
        entries = np.pad(self.entries.astype(dtype, copy=False), added, constant_values=-1)
        n_entries = len(self.table)
        for segment in segments:
            live[segment.retired] = False
            first, n_entries = n_entries, n_entries + len(segment.table)
            entries[segment.described] = np.arange(first, n_entries, dtype=dtype)
        segments = (*self.segments, *segments)
        return replace(self, segments=segments, table=table, entries=entries, live=live)

    def instants(self, name: str, order: times.DateOrder) -> times.Instants:
        """A field's time in each entry of the table."""
        utc, local, zones = zip(*(one.instants(name, order) for one in self.segments), strict=True)
        return times.Instants(np.concatenate(utc), np.concatenate(local), any(zones))

    def find(self, ids: Sequence[str] | pa.Array) -> RowNumbers:
        """The live row of each id, or -1."""
        return self.lookup.find(pa.array(ids, NO_IDS.type), self.ids, self.live)

    def rows_of(self, ids: Sequence[str] | pa.Array) -> RowNumbers:
        """The live rows that have one of these ids, in order."""
        rows = self.find(ids)
        return np.unique(rows[rows >= 0])

    def live_from(self, first_row: int) -> RowNumbers:
        return first_row + np.flatnonzero(self.live[first_row:])

    def live_batches(self, size: int = BATCH_ROWS, first_row: int = 0) -> Iterator[Batch]:
        """The live rows from `first_row` on, at most `size` at a time."""
        n_before = 0
        for first in range(first_row, self.n_rows, size):
            if len(rows := first + np.flatnonzero(self.live[first : first + size])):
                yield Batch(rows, slice(n_before, n_before := n_before + len(rows)))

    def live_at(self, positions: RowNumbers) -> RowNumbers:
        """The row numbers at these ascending positions among the live rows."""
        found = [NO_ROWS]
        for rows, held in self.live_batches() if len(positions) else ():
            start, stop = np.searchsorted(positions, (held.start, held.stop))
            found.append(rows[positions[start:stop] - held.start])
        return np.concatenate(found)

    def read_ids(self, rows: RowNumbers) -> pa.Array:
        """The ids of ascending rows, without joining all ids in memory."""
        chunks = self.stored_ids.chunks
        pieces = [chunks[n].take(part) for n, part in _split(rows, map(len, chunks))]
        return pa.concat_arrays([NO_IDS, *pieces])

    def ids_at(self, rows: RowNumbers) -> list[str]:
        return self.ids.take(rows).to_pylist()

    def table_at(self, rows: RowNumbers, include: Sequence[str]) -> pa.Table:
        """The parts of rows that a reply includes, with a column for each field or input column."""
        table = self.entries_at(rows, include)
        for name, order in self.schema.timestamps.items() if "metadata" in include else ():
            if (place := table.schema.get_field_index(METADATA + name)) >= 0:
                written = times.column_to_iso(table.column(place), order)
                table = table.set_column(place, METADATA + name, written)
        if "columns" not in include:
            return table
        entries = self.entries_at(rows, [*CONTENT, "metadata"])
        columns = input_columns.of(self.schema, self.ids.take(rows), entries)
        names = [*table.column_names, *(COLUMNS + name for name in columns)]
        return pa.table([*table.columns, *columns.values()], names)

    def entries_at(self, rows: RowNumbers, include: Sequence[str]) -> pa.Table:
        """The rows' entries as stored. `include` may name "metadata" and any of `CONTENT`."""
        table = self.table.select(
            [name for name in self.table.column_names if name.partition(".")[0] in include]
        )
        if not len(rows) or not table.num_columns:
            return table.slice(0, 0)
        entries = self.entries[rows].astype(np.int64)
        if (np.diff(entries) == 1).all():
            return table.slice(entries[0], len(entries))
        # Table.take would first copy all the batches into one.
        batches = table.to_batches()
        order = np.argsort(entries, kind="stable")
        pieces = [batches[n].take(part) for n, part in _split(entries[order], map(len, batches))]
        return pa.Table.from_batches(pieces).take(np.argsort(order))

    def details_at(self, rows: RowNumbers, include: Sequence[str]) -> list[dict[str, Any]]:
        return as_details(self.table_at(rows, include), len(rows), include)

    def with_details(
        self, items: list[dict[str, Any]], rows: RowNumbers, include: Sequence[str]
    ) -> list[dict[str, Any]]:
        if not include:
            return items
        details = self.details_at(rows, include)
        return [item | detail for item, detail in zip(items, details, strict=True)]

    def texts_at(self, rows: RowNumbers) -> pa.LargeStringArray:
        """A document without a text has an empty one."""
        return as_arrow(self.table_at(rows, ["text"])["text"]).fill_null("")

    @property
    def texts_per_batch(self) -> int:
        n_fitting = BATCH_BYTES * len(self.table) // (1 + self.table["text"].nbytes)
        return min(1 + n_fitting, BATCH_ROWS)

    def terms_in_use(self) -> list[str] | None:
        """The column names of a bag of words, blank where no live document uses the term."""
        if not self.terms:
            return None
        used: set[int] = set()
        for block in (part for whole in self.vectors for part in whole.in_parts()):
            assert not isinstance(block.rows, np.ndarray)
            is_live = np.repeat(self.live[block.numbers], np.diff(block.rows.indptr))
            used.update(np.unique(block.rows.indices[is_live]).tolist())
        return [term if column in used else "" for column, term in enumerate(self.terms)]

    def spellings_in_use(self, heartbeat: Heartbeat = lambda: None) -> list[str]:
        """Every word of the live texts."""
        spellings: dict[str, None] = {}
        for rows, _ in self.live_batches(self.texts_per_batch):
            heartbeat()
            spellings |= dict.fromkeys(count_words(self.texts_at(rows))[1])
        return list(spellings)

    def weights_at(self, rows: RowNumbers) -> NDArray[np.float64]:
        return self.table_at(rows, ["weight"])["weight"].fill_null(1.0).to_numpy()

    def sample(self, vectors: Sequence[Block], budget: int) -> RowNumbers:
        """The positions among the live rows of a sample that fills a quarter of `budget` bytes."""
        n_bytes = self.table["text"].nbytes + sum(4 * block.rows.size for block in vectors)
        n_wanted = min(self.n_live * (budget // 4) // (1 << n_bytes.bit_length()), SAMPLE_ROWS)
        if n_wanted >= self.n_live:
            return np.arange(self.n_live)
        rng = np.random.default_rng(0)
        return np.sort(rng.choice(self.n_live, n_wanted, replace=False, shuffle=False))

    def documents_at(self, rows: RowNumbers, vectors: Sequence[Block]) -> Documents:
        """Ascending rows as a fit's input, with their vectors if any blocks are given."""
        texts = self.table_at(rows, ["text"])["text"]
        return Documents(
            ids=self.read_ids(rows),
            texts=None if texts.null_count == len(texts) else texts.fill_null("").combine_chunks(),
            vectors=blocks.take(vectors, rows) if vectors else None,
            weights=self.weights_at(rows) if self.has_weights else None,
            terms=self.terms,
        )


def as_details(table: pa.Table, n_rows: int, include: Sequence[str]) -> list[dict[str, Any]]:
    """A table from `table_at` as JSON objects."""
    flat = table.to_pylist() or [{} for _ in range(n_rows)]
    return [_nested(values, include) for values in flat]


def _split(rows: RowNumbers, lengths: Iterator[int]) -> Iterator[tuple[int, RowNumbers]]:
    """Split ascending rows over consecutive chunks. Yield each chunk's number and its offsets."""
    starts = np.cumsum([0, *lengths])
    cuts = np.searchsorted(rows, starts)
    for block in np.flatnonzero(np.diff(cuts)):
        yield int(block), rows[cuts[block] : cuts[block + 1]] - starts[block]


def _nested(flat: dict[str, Any], include: Sequence[str]) -> dict[str, Any]:
    nested: dict[str, Any] = {part: {} for part in ("metadata", "columns") if part in include}
    for name, value in flat.items():
        part, _, inner = name.partition(".")
        if part not in ("metadata", "columns"):
            nested[name] = value
        elif value is not None or part == "columns":
            nested[part][inner] = value
    return nested
