"""Rewriting a corpus's segments as fewer, without what was deleted or replaced."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spherule.engine.arrays import Mask
from spherule.service.corpus import blocks
from spherule.service.corpus.segments import Segment
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.records import Corpus, StoredSegment
from spherule.service.storage import catalog, disk, tables
from spherule.service.storage.store import Store

GROWTH = 4
COUNTER_DIGITS = 19
MAX_MERGED_BYTES = 1 << 30
ENTRIES_PER_BATCH = 1 << 16


def tiers(sizes: Sequence[int], apart: Container[int] = ()) -> list[slice]:
    """Group neighbours so that each group is `GROWTH` times the size of the next.

    That leaves few groups, and over its life a row is rewritten a logarithmic number of times.
    The items whose positions are in `apart` are never grouped.
    """
    groups: list[tuple[int, int]] = []
    for start, size in enumerate(sizes):
        while groups and groups[-1][1] <= GROWTH * size:
            if start in apart or groups[-1][0] in apart:
                break
            start, size = groups[-1][0], size + groups.pop()[1]
        groups.append((start, size))
    starts = [start for start, _ in groups]
    return list(map(slice, starts, [*starts[1:], len(sizes)]))


def segment_tiers(stored: Sequence[StoredSegment]) -> list[slice]:
    """Never merge a shard that is read in place, or a segment whose index is already large."""
    apart = {n for n, one in enumerate(stored) if one.is_in_place or one.n_bytes > MAX_MERGED_BYTES}
    return tiers([segment.n_entries for segment in stored], apart)


def compact(
    store: Store, corpus: Corpus, snapshot: Snapshot, *, erase: bool, purge: bool
) -> Iterator[StoredSegment]:
    """Yield the segments that replace the snapshot's. With `erase`, none holds stale data.

    A `purge` also erases the ids and terms that only deleted documents had.
    """
    terms_in_use = snapshot.terms_in_use() if purge else None
    stored = corpus.segments[: len(snapshot.segments)]
    is_current = np.zeros(len(snapshot.table), bool)
    for batch in snapshot.live_batches():
        is_current[snapshot.entries[batch.rows]] = True
    row_starts = np.cumsum([0, *(len(segment.ids) for segment in snapshot.segments)])
    entry_starts = np.cumsum([0, *(len(segment.table) for segment in snapshot.segments)])
    # An id no longer than a row number reveals nothing. A longer one may be a phone number.
    max_digits = len(str(snapshot.n_rows)) if purge else COUNTER_DIGITS
    for group in segment_tiers(stored):
        rows = slice(row_starts[group.start], row_starts[group.stop])
        entries = slice(entry_starts[group.start], entry_starts[group.stop])
        terms = next((part.terms for part in snapshot.segments[group][::-1] if part.terms), None)
        merger = Merger(
            parts=snapshot.segments[group],
            ids=snapshot.stored_ids[rows],
            is_live=snapshot.live[rows],
            max_digits=max_digits,
            terms=terms_in_use if purge and terms else terms,
            table=snapshot.table[entries],
            is_current=is_current[entries],
            live=snapshot.live,
        )
        record = stored[group][-1]
        # A stored metadata change may end in stray bytes of another document's text.
        is_change = purge and len(merger.table) > len(merger.ids)
        if len(merger.parts) > 1 or is_change or (erase and merger.drops_something()):
            name = catalog.write_folder(store, corpus.id, "segment", merger.write)
            n_bytes = disk.size_of(store.corpus_folder(corpus.id) / name)
            n_entries = int(merger.is_current.sum())
            record = record.but(name=name, n_entries=n_entries, n_bytes=n_bytes, is_in_place=False)
        times = [] if erase else [one.stale_since for one in stored[group] if one.stale_since]
        yield record.but(stale_since=min(times, default=None))


@dataclass(frozen=True)
class Merger:
    """Neighbouring segments to write as one, with masks of what to keep."""

    parts: Sequence[Segment]
    ids: pa.ChunkedArray
    is_live: Mask
    """Whether the row of each id is live."""
    max_digits: int
    terms: list[str] | None
    table: pa.Table
    is_current: Mask
    """Whether each entry of the table is the latest of a live row."""
    live: Mask

    def drops_something(self) -> bool:
        [part] = self.parts
        has_dead_vector = part.vectors is not None and not self.live[part.vectors.numbers].all()
        has_same_names = self.terms == part.terms and all(a.equals(b) for a, b in self._ids())
        return has_dead_vector or not self.is_current.all() or not has_same_names

    def write(self, folder: Path) -> None:
        entries = pa.chunked_array([part.described for part in self.parts], pa.int64())
        for batch in _batches(len(self.table)):
            is_current = self.is_current[batch]
            kept = self.table[batch].filter(pa.array(is_current))
            tables.append(folder / "documents.arrows", kept.combine_chunks())
            disk.append_array(folder / "described.npy", entries[batch].to_numpy()[is_current])
        for _, kept_ids in self._ids():
            tables.append(folder / "ids.arrows", pa.table({"id": kept_ids}))
        retired = np.concatenate([part.retired for part in self.parts])
        disk.save_array(folder / "retired.npy", retired)
        vectors = [part.vectors for part in self.parts if part.vectors is not None]
        n_columns = blocks.write_live(folder, vectors, self.live) if vectors else None
        disk.write_manifest(folder, n_columns=n_columns, terms=self.terms)

    def _ids(self) -> Iterator[tuple[pa.ChunkedArray, pa.ChunkedArray]]:
        """Batches of ids, each before and after the ids of dead rows are blanked.

        A short number is not blanked, so that numbering never hands the same id out again.
        """
        for batch in _batches(len(self.ids)):
            ids = self.ids[batch]
            is_short = pc.less_equal(pc.binary_length(ids), self.max_digits)
            is_number = pc.and_(pc.ascii_is_decimal(ids), is_short)
            yield ids, pc.if_else(pc.or_(pa.array(self.is_live[batch]), is_number), ids, "")


def _batches(n_items: int) -> Iterator[slice]:
    """Slices over the items. There is always at least one, so that every file is written."""
    return (slice(at, at + ENTRIES_PER_BATCH) for at in range(0, n_items or 1, ENTRIES_PER_BATCH))
