"""Rewriting a corpus's segments as fewer, without what was deleted or replaced."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spherule.service import blocks, catalog, disk, segments, tables
from spherule.service.blocks import Mask
from spherule.service.records import Corpus, StoredSegment
from spherule.service.segments import Segment
from spherule.service.snapshot import Snapshot
from spherule.service.store import Store

GROWTH = 4
COUNTER_DIGITS = 19
MAX_MERGED_BYTES = 1 << 30
ENTRIES_PER_BATCH = 1 << 16


class Purge(NamedTuple):
    """An erasure that also takes what deleted documents left in ids and terms."""

    terms: list[str] | None
    """What the columns of a bag of words are still called."""


def tiers(sizes: Sequence[int], apart: Container[int] = ()) -> list[slice]:
    """Group neighbours so that each group is `GROWTH` times the size of the next.

    That leaves few groups, and over its life a row is rewritten a logarithmic number of times.
    Those whose numbers are in `apart` stay alone.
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
    """Merging would copy a shard that is read in place, and make a large segment's index larger."""
    apart = {n for n, one in enumerate(stored) if one.is_in_place or one.n_bytes > MAX_MERGED_BYTES}
    return tiers([segment.n_entries for segment in stored], apart)


def compact(
    store: Store, corpus: Corpus, snapshot: Snapshot, *, erases: bool, purge: Purge | None
) -> Iterator[StoredSegment]:
    """Segments that stand for the snapshot's. If it `erases`, none holds anything outdated."""
    stored = corpus.segments[: len(snapshot.segments)]
    is_current = np.zeros(len(snapshot.table), bool)
    for batch in snapshot.live_batches():
        is_current[snapshot.entries[batch.rows]] = True
    row_starts = np.cumsum([0, *(len(segment.ids) for segment in snapshot.segments)])
    entry_starts = np.cumsum([0, *(len(segment.table) for segment in snapshot.segments)])
    # A number as small as a row's says nothing of its document. A long one may be a phone's.
    most_digits = len(str(snapshot.n_rows)) if purge else COUNTER_DIGITS
    for group in segment_tiers(stored):
        rows = slice(row_starts[group.start], row_starts[group.stop])
        entries = slice(entry_starts[group.start], entry_starts[group.stop])
        terms = next((part.terms for part in snapshot.segments[group][::-1] if part.terms), None)
        merger = Merger(
            parts=snapshot.segments[group],
            ids=_without_dead(snapshot.stored_ids[rows], snapshot.live[rows], most_digits),
            terms=purge.terms if purge and terms else terms,
            table=snapshot.table[entries],
            is_current=is_current[entries],
            live=snapshot.live,
        )
        record = stored[group][-1]
        # Stored changes of metadata may end in some bytes of a neighbour's text.
        is_change = purge and len(merger.table) > len(merger.ids)
        if len(merger.parts) > 1 or is_change or (erases and merger.drops_something()):
            name = catalog.write_folder(store, corpus.id, "segment", merger.write)
            n_bytes = segments.size_of(store.corpus_folder(corpus.id) / name)
            n_entries = int(merger.is_current.sum())
            record = record.but(name=name, n_entries=n_entries, n_bytes=n_bytes, is_in_place=False)
        times = [] if erases else [one.stale_since for one in stored[group] if one.stale_since]
        yield record.but(stale_since=min(times, default=None))


def _without_dead(ids: pa.ChunkedArray, live: Mask, most_digits: int) -> pa.ChunkedArray:
    """Blank the ids of dead rows, but for plain numbers, which the counter must go on skipping."""
    if live.all():
        return ids
    is_number = pc.and_(pc.ascii_is_decimal(ids), pc.less_equal(pc.binary_length(ids), most_digits))
    return pc.if_else(pc.or_(pa.array(live), is_number), ids, "")


@dataclass(frozen=True)
class Merger:
    """Neighbouring segments, and what of them is to be kept."""

    parts: Sequence[Segment]
    ids: pa.ChunkedArray
    terms: list[str] | None
    table: pa.Table
    is_current: Mask
    """For each entry of the table."""
    live: Mask

    def drops_something(self) -> bool:
        [part] = self.parts
        has_dead_vector = part.vectors is not None and not self.live[part.vectors.numbers].all()
        has_same_names = self.ids.equals(part.ids) and self.terms == part.terms
        return has_dead_vector or not self.is_current.all() or not has_same_names

    def write(self, folder: Path) -> None:
        for start in range(0, max(len(self.table), 1), ENTRIES_PER_BATCH):
            batch = slice(start, start + ENTRIES_PER_BATCH)
            kept = self.table[batch].filter(pa.array(self.is_current[batch]))
            tables.append(folder / "documents.arrows", kept.combine_chunks())
        vectors = [part.vectors for part in self.parts if part.vectors is not None]
        disk.write_manifest(
            folder,
            n_columns=blocks.write_live(folder, vectors, self.live) if vectors else None,
            terms=self.terms,
        )
        described = np.concatenate([part.described for part in self.parts])[self.is_current]
        retired = np.concatenate([part.retired for part in self.parts])
        segments.seal(folder, self.ids, described, retired)
