"""Values for each of very many rows: written to disk a shard at a time, and then mapped."""

from collections.abc import Iterable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from spherule.engine.arrays import RowArrays

SPOOLED_BYTES_PER_ROW = 20  # The most at once: a label, a weight and a cost.


def spool(pieces: Iterable[RowArrays], folder: Path | None) -> RowArrays:
    """Concatenate the pieces' first arrays, their second arrays, and so on. Needs one piece.

    The files have no name, so they vanish when their arrays are freed or the process ends.
    """
    pieces = iter(pieces)
    first = next(pieces)
    with ExitStack() as stack:
        files = [stack.enter_context(TemporaryFile(dir=folder)) for _ in first]
        for piece in chain([first], pieces):
            for file, array, like in zip(files, piece, first, strict=True):
                file.write(np.ascontiguousarray(array, like.dtype).data)
        return [
            np.asarray(np.memmap(file, like.dtype)) if file.tell() else like
            for file, like in zip(files, first, strict=True)
        ]
