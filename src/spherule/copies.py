"""Duplicates among texts, returned in the same forms as the engine's duplicates among rows."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from spherule.engine.insights import Duplicates, Pairs
from spherule.engine.neighbours.pairs import MAX_PAIRS, TooManyPairsError, require_threshold
from spherule.engine.simd.threads import Heartbeat
from spherule.text.copies.pairs import find_copies

Item = TypeVar("Item")
Batches = Iterable[pa.LargeStringArray]  # Together they hold at least one text.


def text_duplicates(
    texts: Batches, threshold: float, heartbeat: Heartbeat = lambda: None
) -> Duplicates:
    """Drop each text whose similarity to an earlier, kept text reaches the threshold."""
    return Duplicates(*_find(texts, threshold, heartbeat, every_pair=False))


def text_pairs(texts: Batches, threshold: float, heartbeat: Heartbeat = lambda: None) -> Pairs:
    """All the pairs of texts with at least this similarity."""
    return _find(texts, threshold, heartbeat, every_pair=True)


def _find(texts: Batches, threshold: float, heartbeat: Heartbeat, *, every_pair: bool) -> Pairs:
    def with_heartbeat(items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            heartbeat()
            yield item

    require_threshold(threshold)
    batches, n_found = [], 0
    found = find_copies(with_heartbeat(texts), float(threshold), every_pair=every_pair)
    for batch in with_heartbeat(found):
        batches.append(batch)
        n_found += len(batch[0])
        if every_pair and n_found > MAX_PAIRS:
            raise TooManyPairsError.at(threshold, MAX_PAIRS)
    earlier, later, exact = map(np.concatenate, zip(*batches, strict=True))
    similarities = exact.astype(np.float32)
    is_under = similarities < np.float64(threshold)  # Rounding to float32 can fall below it.
    similarities[is_under] = np.nextafter(similarities[is_under], 1)
    order = np.lexsort((later, earlier))
    return Pairs(earlier[order], later[order], similarities[order])
