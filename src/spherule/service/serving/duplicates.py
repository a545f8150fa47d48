"""Near-duplicates among a model's documents, by their rows in the corpus."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spherule import copies
from spherule.engine import insights
from spherule.engine.arrays import RowNumbers
from spherule.engine.insights import Duplicates, Pairs
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.records import Comparison
from spherule.service.serving.results import Page


def compare(
    snapshot: Snapshot,
    asked: Comparison,
    rows: RowNumbers | None = None,
    heartbeat: Callable[[], None] = lambda: None,
) -> Duplicates | Pairs:
    """The groups or the pairs among some ascending live rows, or all of them.

    Texts are compared by their words, whatever their features, unless they came with vectors.
    """
    is_whole = rows is None
    rows = snapshot.live_from(0) if rows is None else rows
    kind = Pairs if asked.pairs else Duplicates
    if not len(rows):
        return kind(NO_ROWS, NO_ROWS, np.empty(0, np.float32))
    found: Duplicates | Pairs
    if not snapshot.vectors:
        size = snapshot.texts_per_batch
        texts = (snapshot.texts_at(rows[at : at + size]) for at in range(0, len(rows), size))
        find = copies.text_pairs if asked.pairs else copies.text_duplicates
        found = find(texts, asked.threshold, heartbeat)
    elif asked.pairs:
        matrix = blocks.take(snapshot.vectors, rows)
        found = insights.similar_pairs(matrix, asked.threshold, heartbeat=heartbeat)
    else:
        matrix = blocks.take(snapshot.vectors, rows)
        # The members of a group are all alike, so only the whole corpus shows what is usual.
        found = insights.duplicate_groups(
            matrix, asked.threshold, check_threshold=is_whole, heartbeat=heartbeat
        )
    earlier, later, similarities = found
    return kind(rows[earlier], rows[later], similarities)


def orphans(snapshot: Snapshot, found: Duplicates | Pairs) -> RowNumbers:
    """The duplicates whose kept document has been deleted."""
    if isinstance(found, Pairs):
        return NO_ROWS
    return np.sort(found.dropped[snapshot.live[found.dropped] & ~snapshot.live[found.kept]])


def still_live(
    snapshot: Snapshot, asked: Comparison, found: Duplicates | Pairs, orphaned: RowNumbers
) -> Duplicates | Pairs:
    """What was found, less the deleted. The `orphaned` rows form groups of their own."""
    live = snapshot.live
    stays = live[found[0]] & live[found[1]]
    if stays.all():
        return found
    known: Any = found
    regrouped: Any = compare(snapshot, asked, orphaned)
    joined = [np.append(old[stays], new) for old, new in zip(known, regrouped, strict=True)]
    order = np.argsort(joined[0], kind="stable")
    return type(found)(*(array[order] for array in joined))


def listed(
    snapshot: Snapshot, found: Duplicates | Pairs, include: Sequence[str], cursor: int, limit: int
) -> Page:
    """A page of groups, whose cursor is a kept row, or of pairs, whose cursor is a count."""
    if isinstance(found, Pairs):
        part = slice(cursor, cursor + limit)
        ends = snapshot.ids_at(found.earlier[part]), snapshot.ids_at(found.later[part])
        pairs = [
            {"ids": [one, other], "similarity": similarity}
            for one, other, similarity in zip(*ends, found.similarities[part].tolist(), strict=True)
        ]
        return pairs, str(cursor + limit) if cursor + limit < len(found.later) else None

    start = int(np.searchsorted(found.kept, cursor))
    kept, counts = np.unique(found.kept[start:], return_counts=True)
    kept, rest, counts = kept[:limit], kept[limit:], counts[:limit]
    part = slice(start, start + counts.sum())
    rows, similarities = found.dropped[part], found.similarities[part]
    members = [
        {"id": id_, "similarity": similarity}
        for id_, similarity in zip(snapshot.ids_at(rows), similarities.tolist(), strict=True)
    ]
    copies = iter(snapshot.with_details(members, rows, include))
    groups = [
        {"keep": id_, "duplicates": [next(copies) for _ in range(count)]}
        for id_, count in zip(snapshot.ids_at(kept), counts, strict=True)
    ]
    return snapshot.with_details(groups, kept, include), str(rest[0]) if len(rest) else None
