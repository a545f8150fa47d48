"""Values for each of very many rows: written to disk a shard at a time, and then mapped."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from spherule.engine.matrices import Array

SPOOLED_BYTES_PER_ROW = 20  # The most at once: a label, a weight and a cost.


def spool(pieces: Iterable[Sequence[Array]], folder: Path | None) -> list[Array]:
    """Join the pieces' first arrays, their second ones, and so on. There must be a piece.

    The files have no name, so they go when their arrays do, or the process.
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
