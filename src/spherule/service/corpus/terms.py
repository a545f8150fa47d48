"""The words that a corpus's live documents use, from a reading of all of them."""

from collections.abc import Callable

import numpy as np

from spherule.service.corpus.snapshot import Snapshot
from spherule.text.words import count_words


def names_in_use(snapshot: Snapshot) -> list[str] | None:
    """A bag of words's names for its columns, blank where no document uses one."""
    if not snapshot.terms:
        return None
    used: set[int] = set()
    for block in (part for whole in snapshot.vectors for part in whole.in_parts()):
        is_live = np.repeat(snapshot.live[block.numbers], np.diff(block.rows.indptr))
        used.update(np.unique(block.rows.indices[is_live]).tolist())
    return [term if column in used else "" for column, term in enumerate(snapshot.terms)]


def spellings_in_use(snapshot: Snapshot, heartbeat: Callable[[], None] = lambda: None) -> list[str]:
    spellings: dict[str, None] = {}
    for texts in snapshot.live_texts():
        heartbeat()
        spellings |= dict.fromkeys(count_words(texts)[1])
    return list(spellings)
