"""Read files of dense vectors."""

import io
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError

import numpy as np
import pyarrow as pa

from spherule.errors import InvalidRowsError, UnreadableFileError
from spherule.formats.containers.source import Source
from spherule.formats.diagnostics import Locator
from spherule.formats.documents.batch import BATCH_BYTES, Documents
from spherule.formats.documents.vectors import dense_from_array, ragged_error
from spherule.formats.tables.builder import Batches, DocumentBuilder

HEADER_READERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}


def read_npy(source: Source, builder: DocumentBuilder) -> Batches:
    shape = np.lib.format.open_memmap(source.path, "r").shape
    if len(shape) not in (1, 2):
        raise _bad_shape(shape)
    n_rows, width = shape if len(shape) == 2 else (1, *shape)
    file = source.path if holds_plain_rows(source.path) else None
    for block in _blocks(n_rows, width):
        # Map the file anew for each batch, or the pages read so far would stay resident.
        values = np.atleast_2d(np.lib.format.open_memmap(source.path, "r"))[block]
        yield replace(builder.from_matrix(np.asarray(values)), file=file)


def from_npy(body: bytes) -> Documents:
    """Read `.npy` bytes in place. `numpy.load` would allocate whatever shape the header claims."""
    file = io.BytesIO(body)
    try:
        major, _ = np.lib.format.read_magic(file)
        shape, is_fortran, dtype = HEADER_READERS[major](file)
        values = np.frombuffer(body, dtype, math.prod(shape), file.tell())
        values = np.atleast_2d(values.reshape(shape, order="F" if is_fortran else "C"))
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways.
        raise UnreadableFileError(f"The body cannot be read as .npy: {error}") from None
    if values.ndim != 2 or not len(values):
        raise _bad_shape(shape)
    rows = dense_from_array(values, Locator())
    return Documents(pa.nulls(len(rows), pa.string()), vectors=rows)


def holds_plain_rows(path: Path) -> bool:
    """Whether this is a `.npy` file that can be mapped and used with no conversion."""
    try:
        rows = np.lib.format.open_memmap(path, "r")
    except (ValueError, TypeError, OverflowError, SyntaxError, TokenError):
        return False
    is_whole = rows.offset + rows.nbytes == path.stat().st_size
    is_laid_out = rows.ndim == 2 and rows.flags.c_contiguous and rows.flags.aligned
    return bool(is_whole and is_laid_out and rows.dtype == np.float32)


def is_fvecs(source: Source) -> bool:
    """fvecs has no signature, but starts with a row length that divides the file's size."""
    width = int.from_bytes(source.head()[:4], "little")
    return 0 < width < 1 << 16 and source.path.stat().st_size % (4 * width + 4) == 0


def read_fvecs(source: Source, builder: DocumentBuilder) -> Batches:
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
                raise ragged_error(uneven[0], words[uneven[0], 0], width, builder.locator())
            yield builder.from_matrix(words[:, 1:].view("<f4"))
    if n_left_over:
        raise UnreadableFileError(f"The file ends in the middle of row {n_rows}.")


def _blocks(n_rows: int, width: int) -> Iterator[slice]:
    step = max(BATCH_BYTES // (4 * max(width, 1)), 1)
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def _bad_shape(shape: tuple[int, ...]) -> InvalidRowsError:
    return InvalidRowsError(f"Expected an array of documents x columns, not of shape {shape}.")
