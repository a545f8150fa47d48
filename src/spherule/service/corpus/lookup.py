"""Finding the rows of a few ids among millions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spherule.engine.arrays import Mask, RowNumbers
from spherule.service.corpus.blocks import NO_ROWS

IDS_PER_STEP = 1 << 16
MIN_UNSORTED = 2048
MAX_UNSORTED_SHARE = 1 / 64


class IdLookup:
    """Sorted hashes of a corpus's ids. The latest ids are scanned until there are enough to sort.

    A row keeps its number, so all revisions of a corpus share one lookup.
    """

    def __init__(self) -> None:
        self._sorted: tuple[NDArray[np.int64], RowNumbers] = NO_ROWS, NO_ROWS

    def find(self, wanted: pa.Array, ids: pa.Array, live: Mask) -> RowNumbers:
        """The live row of each wanted id, or -1."""
        if not len(wanted) or not len(ids):
            return np.full(len(wanted), -1)
        hashes, rows = self._sorted
        if len(ids) - len(rows) > max(MIN_UNSORTED, MAX_UNSORTED_SHARE * len(ids)):
            hashes = np.concatenate([hashes, _hashes(ids[len(rows) :])])
            order = np.argsort(hashes, kind="stable")
            rows = np.concatenate([rows, np.arange(len(rows), len(ids))])[order]
            self._sorted = hashes, rows = hashes[order], rows
        sought = np.unique(_hashes(wanted))
        starts = np.searchsorted(hashes, sought)
        counts = np.searchsorted(hashes, sought, "right") - starts
        positions = np.repeat(starts + counts - np.cumsum(counts), counts) + np.arange(counts.sum())
        is_named = pc.is_in(ids[len(rows) :], value_set=wanted).to_numpy(zero_copy_only=False)
        found = np.concatenate([rows[positions], len(rows) + np.flatnonzero(is_named)])
        found = found[found < len(live)]
        found = found[live[found]]
        matches = pc.index_in(wanted, value_set=ids.take(found)).fill_null(-1)
        return np.append(found, -1)[matches.to_numpy()]


def _hashes(ids: pa.Array) -> NDArray[np.int64]:
    steps = (ids[start : start + IDS_PER_STEP] for start in range(0, len(ids), IDS_PER_STEP))
    return np.fromiter((hash(id_) for step in steps for id_ in step.to_pylist()), np.int64)
