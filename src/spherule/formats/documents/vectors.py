"""Turn numbers, however they arrive, into finite float32 rows, and rows back into a column."""

import math
import re
import struct
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.errors import InputError, InvalidRowsError, LimitExceededError
from spherule.formats.diagnostics import Locator
from spherule.formats.documents.batch import Column, Vectors

MAX_DENSE_COLUMNS = 1 << 20
MAX_SPARSE_COLUMNS = (1 << 31) - 1
NOT_A_NUMBER = (
    "has a vector with a value that is not a finite number. "
    "Remove NaN, infinity, text and anything beyond 3.4e38 (the limit of float32)."
)
CUT_SHORT = (
    'has a vector that was cut short by "..." when it was printed. Export the vectors again, as '
    "Parquet or .npy, or each as a whole list."
)
# The type names in a printed vector such as [np.float32(0.5), np.float32(1.0)].
PRINTED_TYPE = re.compile(r"(np\.\w+|array|tensor)\(|(,\s*dtype=[\w.]+)?\)")
NOT_SPARSE = (
    'needs "sparse" as {"indices": [...], "values": [...]}: two lists of equal length, '
    f"of whole numbers from 0 to {MAX_SPARSE_COLUMNS - 1} and of finite numbers."
)


def as_vectors(column: Column, locator: Locator) -> Vectors:
    """Read a column that holds a whole vector in each cell."""
    if not isinstance(column, list):
        if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            width = _common_width(pc.list_value_length(column).fill_null(0).to_numpy(), locator)
            values = column.flatten().to_numpy(zero_copy_only=False)
            return dense_from_array(values.reshape(-1, width), locator)
        column = column.to_pylist()
    if type(column[0]) is dict:
        return _sparse_from_objects(column, locator)
    if type(column[0]) is str:
        column = [_parse_vector(text or "", row, locator) for row, text in enumerate(column)]
    return _dense_from_lists(column, locator)


def dense_from_array(values: NDArray[np.generic], locator: Locator) -> NDArray[np.float32]:
    if values.dtype.kind not in "biuf":
        raise InvalidRowsError(f"Vectors must hold real numbers, not {values.dtype}.")
    _check_width(values.shape[1], locator)
    with np.errstate(over="ignore"):
        rows = np.ascontiguousarray(values, np.float32)
    if not (finite := np.isfinite(rows)).all():
        raise locator.error(int(finite.all(axis=1).argmin()), NOT_A_NUMBER, InvalidRowsError)
    return rows


def _dense_from_lists(vectors: Sequence[Any], locator: Locator) -> NDArray[np.float32]:
    lengths = np.array([len(vector) if type(vector) is list else 0 for vector in vectors])
    rows = np.empty((len(vectors), _common_width(lengths, locator)), np.float32)
    # struct is several times as fast as NumPy here, and does not take "1.5" or None for numbers.
    pack_into = struct.Struct(f"{rows.shape[1]}f").pack_into
    for row, vector in enumerate(vectors):
        try:
            pack_into(rows[row].data, 0, *vector)
        except (struct.error, OverflowError):
            raise locator.error(row, NOT_A_NUMBER, InvalidRowsError) from None
    return dense_from_array(rows, locator)


def sparse_from_matrix(matrix: csr_array, locator: Locator) -> csr_array:
    if matrix.dtype.kind not in "biuf":
        raise InvalidRowsError(f"Vectors must hold real numbers, not {matrix.dtype}.")
    with np.errstate(over="ignore"):
        values = matrix.data.astype(np.float32)
    indices, indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    rows = csr_array((values, indices, indptr), matrix.shape)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if not (finite := np.isfinite(rows.data)).all():
        row = int(np.searchsorted(rows.indptr, finite.argmin(), side="right")) - 1
        raise locator.error(row, NOT_A_NUMBER, InvalidRowsError)
    return rows


def _sparse_from_objects(objects: Sequence[Any], locator: Locator) -> csr_array:
    indices, values, indptr = array("i"), array("d"), [0]
    for row, entries in enumerate(objects):
        try:
            indices.fromlist(entries["indices"])
            values.fromlist(entries["values"])
        except (KeyError, TypeError, OverflowError):
            raise locator.error(row, NOT_SPARSE, InvalidRowsError) from None
        if len(indices) != len(values):
            raise locator.error(row, NOT_SPARSE, InvalidRowsError)
        indptr.append(len(indices))
    columns = np.asarray(indices)
    if (outside := (columns < 0) | (columns >= MAX_SPARSE_COLUMNS)).any():
        row = int(np.searchsorted(indptr, outside.argmax(), side="right")) - 1
        raise locator.error(row, NOT_SPARSE, InvalidRowsError)
    shape = len(objects), int(columns.max(initial=0)) + 1
    return sparse_from_matrix(csr_array((np.asarray(values), columns, indptr), shape), locator)


def ragged_error(row: int, length: int, width: int, locator: Locator) -> InputError:
    fault = f"has a vector of {length} numbers, but those before it have {width}."
    return locator.error(row, f"{fault} All need the same length.", InvalidRowsError)


def _common_width(lengths: NDArray[np.integer], locator: Locator) -> int:
    row = int((lengths != lengths[0]).argmax()) if lengths[0] else 0
    _check_width(lengths[row], locator, row)
    if row:
        raise ragged_error(row, lengths[row], lengths[0], locator)
    return int(lengths[0])


def _check_width(width: int, locator: Locator, row: int = 0) -> None:
    if width == 0:
        fault = "has no vector. Give every document a list of numbers, or none of them."
        raise locator.error(row, fault, InvalidRowsError)
    if width > MAX_DENSE_COLUMNS:
        fault = f"has {width:,} numbers; the limit is {MAX_DENSE_COLUMNS:,}. Send it as sparse."
        raise locator.error(row, fault, LimitExceededError)


def as_numbers(column: Column) -> NDArray[np.float64]:
    """Anything that is not a number becomes NaN, so that `dense_from_array` reports its row."""
    if not isinstance(column, list):
        if pa.types.is_primitive(column.type) and not pa.types.is_temporal(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        column = column.to_pylist()
    return np.array([_number(value) for value in column])


def _number(value: str | float) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _parse_vector(text: str, row: int, locator: Locator) -> list[float]:
    """Parse a vector that a table holds as text: a JSON list, or an array as NumPy prints it."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        if "..." in str(text):
            raise locator.error(row, CUT_SHORT, InvalidRowsError) from None
        try:
            numbers = PRINTED_TYPE.sub("", str(text)).strip("[]{}() ").replace(",", " ").split()
            return [float(number) for number in numbers]
        except ValueError:
            raise locator.error(row, NOT_A_NUMBER, InvalidRowsError) from None


def vector_column(rows: NDArray[np.floating] | csr_array) -> pa.Array:
    """Undo `as_vectors`: a list of numbers for each row, or its `indices` and `values`."""
    if isinstance(rows, np.ndarray):
        return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    parts = (pa.LargeListArray.from_arrays(rows.indptr, x) for x in (rows.indices, rows.data))
    return pa.StructArray.from_arrays(list(parts), ["indices", "values"])
