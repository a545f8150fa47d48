"""The words that a corpus's live documents use, found by reading all of them."""

from collections.abc import Callable

import numpy as np

from spherule.service.corpus.snapshot import Snapshot
from spherule.text.words import count_words


def names_in_use(snapshot: Snapshot) -> list[str] | None:
    """The column names of a bag of words, blank where no live document uses the term."""
    if not snapshot.terms:
        return None
    used: set[int] = set()
    for block in (part for whole in snapshot.vectors for part in whole.in_parts()):
        assert not isinstance(block.rows, np.ndarray)
        is_live = np.repeat(snapshot.live[block.numbers], np.diff(block.rows.indptr))
        used.update(np.unique(block.rows.indices[is_live]).tolist())
    return [term if column in used else "" for column, term in enumerate(snapshot.terms)]


def spellings_in_use(snapshot: Snapshot, heartbeat: Callable[[], None] = lambda: None) -> list[str]:
    spellings: dict[str, None] = {}
    for texts in snapshot.live_texts():
        heartbeat()
        spellings |= dict.fromkeys(count_words(texts)[1])
    return list(spellings)
