"""Comparing a snapshot's documents with each other, to find near-duplicates."""

import numpy as np

from spherule import copies
from spherule.engine import insights
from spherule.engine.arrays import RowNumbers
from spherule.engine.insights import Duplicates, Pairs
from spherule.engine.simd.threads import Heartbeat
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.records import Comparison


def compare(
    snapshot: Snapshot,
    asked: Comparison,
    rows: RowNumbers | None = None,
    heartbeat: Heartbeat = lambda: None,
) -> Duplicates | Pairs:
    """Find the groups or pairs among some ascending live rows, by default all of them.

    Documents that came with vectors are compared by those. Other texts are compared by their words,
    whatever the model's features.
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
        # Orphans resemble each other anyway, so they cannot show that a threshold is too low.
        found = insights.duplicate_groups(
            matrix, asked.threshold, check_threshold=is_whole, heartbeat=heartbeat
        )
    earlier, later, similarities = found
    return kind(rows[earlier], rows[later], similarities)


def find_orphans(snapshot: Snapshot, found: Duplicates | Pairs) -> RowNumbers:
    """The live duplicates whose group's kept document has been deleted."""
    if isinstance(found, Pairs):
        return NO_ROWS
    return np.sort(found.dropped[snapshot.live[found.dropped] & ~snapshot.live[found.kept]])


def without_deleted(
    snapshot: Snapshot, asked: Comparison, found: Duplicates | Pairs, orphans: RowNumbers
) -> Duplicates | Pairs:
    """Drop the deleted documents from an earlier result, and group the `orphans` again."""
    earlier, later, similarities = found
    stays = snapshot.live[earlier] & snapshot.live[later]
    if stays.all():
        return found
    regrouped = compare(snapshot, asked, orphans)
    earlier, later = np.append(earlier[stays], regrouped[0]), np.append(later[stays], regrouped[1])
    similarities = np.append(similarities[stays], regrouped.similarities)
    order = np.argsort(earlier, kind="stable")
    return type(found)(earlier[order], later[order], similarities[order])
