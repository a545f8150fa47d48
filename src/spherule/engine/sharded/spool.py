"""Values for each of very many rows: written to disk a shard at a time, and then mapped."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from spherule.engine.matrices import Array

SPOOLED_BYTES_PER_ROW = 20  # The most at once: a label, a weight and a cost.


def spool(pieces: Iterable[Sequence[Array]], folder: Path | None) -> list[Array]:
    """Join the pieces' first arrays, their second ones, and so on. There must be a piece.

    The files have no name, so they go when their arrays do, or the process.
    """
    with ExitStack() as stack:
        files: list[IO[bytes]] = []
        for piece in pieces:
            files = files or [stack.enter_context(TemporaryFile(dir=folder)) for _ in piece]
            for file, array in zip(files, piece, strict=True):
                file.write(np.ascontiguousarray(array).data)
        return [
            np.asarray(np.memmap(file, array.dtype)) if file.tell() else array
            for file, array in zip(files, piece, strict=True)
        ]
