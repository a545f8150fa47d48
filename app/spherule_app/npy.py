"""A `.npy` body, read where it lies in memory."""

import io
import math

import numpy as np
import pyarrow as pa

from spherule.errors import InvalidRowsError, UnreadableFileError
from spherule.formats import Documents
from spherule.formats.places import Places
from spherule.formats.vectors import dense_from_array

HEADER_READERS = {1: np.lib.format.read_array_header_1_0, 2: np.lib.format.read_array_header_2_0}


def from_npy(body: bytes) -> Documents:
    """Unlike `numpy.load`, this allocates nothing for a shape that the body only claims."""
    file = io.BytesIO(body)
    try:
        major, _ = np.lib.format.read_magic(file)
        shape, is_fortran, dtype = HEADER_READERS[major](file)
        values = np.frombuffer(body, dtype, math.prod(shape), file.tell())
        values = np.atleast_2d(values.reshape(shape, order="F" if is_fortran else "C"))
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways.
        raise UnreadableFileError(f"The body cannot be read as .npy: {error}") from None
    if values.ndim != 2 or not len(values):
        raise InvalidRowsError(f"Expected an array of documents x columns, not of shape {shape}.")
    rows = dense_from_array(values, Places())
    return Documents(pa.nulls(len(rows), pa.string()), vectors=rows)
