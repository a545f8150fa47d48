"""Read files of dense vectors."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spherule.errors import InvalidRowsError, UnreadableFileError
from spherule.formats.documents import Documents
from spherule.formats.places import Places
from spherule.formats.readers.source import BATCH_BYTES, Source
from spherule.formats.vectors import dense_from_array, ragged


def read_npy(source: Source) -> Iterator[Documents]:
    shape = np.lib.format.open_memmap(source.path, "r").shape
    if len(shape) not in (1, 2):
        raise InvalidRowsError(f"Expected an array of documents x columns, not of shape {shape}.")
    n_rows, width = shape if len(shape) == 2 else (1, *shape)
    file = source.path if holds_plain_rows(source.path) else None
    for block in _blocks(n_rows, width):
        # A mapping of its own for each batch, or the pages read so far would stay resident.
        values = np.atleast_2d(np.lib.format.open_memmap(source.path, "r"))[block]
        yield replace(_batch(values, source), file=file)


def holds_plain_rows(path: Path) -> bool:
    """Whether it is a `.npy` file that can be mapped and used with no conversion."""
    try:
        rows = np.lib.format.open_memmap(path, "r")
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError):
        return False
    is_whole = rows.offset + rows.nbytes == path.stat().st_size
    is_laid_out = rows.ndim == 2 and rows.flags.c_contiguous and rows.flags.aligned
    return bool(is_whole and is_laid_out and rows.dtype == np.float32)


def read_fvecs(source: Source) -> Iterator[Documents]:
    """Each row is its length as an int32, then that many float32."""
    width = int(np.fromfile(source.path, "<i4", count=1)[0])
    size = source.path.stat().st_size
    if width < 1 or size < 4 * (width + 1):
        raise UnreadableFileError(f"This is not fvecs: its first row claims {width} numbers.")
    n_rows, n_left_over = divmod(size, 4 * (width + 1))
    with source.path.open("rb") as file:
        for block in _blocks(n_rows, width):
            count = (block.stop - block.start) * (width + 1)
            words = np.fromfile(file, "<i4", count).reshape(-1, width + 1)
            if (uneven := np.flatnonzero(words[:, 0] != width)).size:
                raise ragged(uneven[0], words[uneven[0], 0], width, Places(source.n_rows))
            yield _batch(words[:, 1:].view("<f4"), source)
    if n_left_over:
        raise UnreadableFileError(f"The file ends in the middle of row {n_rows}.")


def _blocks(n_rows: int, width: int) -> Iterator[slice]:
    step = max(BATCH_BYTES // (4 * max(width, 1)), 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def _batch(values: NDArray[Any], source: Source) -> Documents:
    return source.from_vectors(dense_from_array(np.asarray(values), Places(source.n_rows)))
