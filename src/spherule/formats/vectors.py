"""Turn numbers, however they arrive, into finite float32 rows."""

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
from spherule.formats.documents import Column, Vectors
from spherule.formats.places import Places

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
PRINTED_TYPE = re.compile(r"(np\.\w+|array|tensor)\(|(,\s*dtype=[\w.]+)?\)")
NOT_SPARSE = (
    'needs "sparse" as {"indices": [...], "values": [...]}: two lists of equal length, '
    f"of whole numbers from 0 to {MAX_SPARSE_COLUMNS - 1} and of finite numbers."
)


def as_vectors(column: Column, places: Places) -> Vectors:
    """Read a column that holds a whole vector in each cell."""
    if not isinstance(column, list):
        if isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            return _dense_from_arrow(column, places)
        column = column.to_pylist()
    if type(column[0]) is dict:
        return _sparse_from_objects(column, places)
    if type(column[0]) is str:
        column = [_parse_vector(text or "", row, places) for row, text in enumerate(column)]
    return _dense_from_lists(column, places)


def dense_from_columns(columns: list[Column], places: Places) -> NDArray[np.float32]:
    return dense_from_array(np.column_stack([_numbers(column) for column in columns]), places)


def dense_from_array(values: NDArray[Any], places: Places) -> NDArray[np.float32]:
    if values.dtype.kind not in "biuf":
        raise InvalidRowsError(f"Vectors must hold real numbers, not {values.dtype}.")
    _check_width(values.shape[1], places)
    if values.dtype != np.float32:
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    rows = np.ascontiguousarray(values)
    if not (finite := np.isfinite(rows)).all():
        raise places.refuse(int(finite.all(axis=1).argmin()), NOT_A_NUMBER, InvalidRowsError)
    return rows


def _dense_from_lists(vectors: Sequence[Any], places: Places) -> NDArray[np.float32]:
    lengths = np.array([len(vector) if type(vector) is list else 0 for vector in vectors])
    rows = np.empty((len(vectors), _common_width(lengths, places)), np.float32)
    # struct is several times as fast as NumPy here, and does not take "1.5" or None for numbers.
    pack_into = struct.Struct(f"{rows.shape[1]}f").pack_into
    for row, vector in enumerate(vectors):
        try:
            pack_into(rows[row].data, 0, *vector)
        except (struct.error, OverflowError):
            raise places.refuse(row, NOT_A_NUMBER, InvalidRowsError) from None
    return dense_from_array(rows, places)


def _dense_from_arrow(vectors: pa.Array, places: Places) -> NDArray[np.float32]:
    width = _common_width(pc.list_value_length(vectors).fill_null(0).to_numpy(), places)
    values = vectors.flatten().to_numpy(zero_copy_only=False)
    return dense_from_array(values.reshape(-1, width), places)


def sparse_from_matrix(matrix: csr_array, places: Places) -> csr_array:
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
        raise places.refuse(row, NOT_A_NUMBER, InvalidRowsError)
    return rows


def _sparse_from_objects(objects: Sequence[Any], places: Places) -> csr_array:
    indices, values, indptr = array("i"), array("d"), [0]
    for row, entries in enumerate(objects):
        try:
            indices.fromlist(entries["indices"])
            values.fromlist(entries["values"])
        except (KeyError, TypeError, OverflowError):
            raise places.refuse(row, NOT_SPARSE, InvalidRowsError) from None
        if len(indices) != len(values):
            raise places.refuse(row, NOT_SPARSE, InvalidRowsError)
        indptr.append(len(indices))
    columns = np.asarray(indices)
    if (outside := (columns < 0) | (columns >= MAX_SPARSE_COLUMNS)).any():
        row = int(np.searchsorted(indptr, outside.argmax(), side="right")) - 1
        raise places.refuse(row, NOT_SPARSE, InvalidRowsError)
    shape = len(objects), int(columns.max(initial=0)) + 1
    return sparse_from_matrix(csr_array((np.asarray(values), columns, indptr), shape), places)


def ragged(row: int, length: int, width: int, places: Places) -> InputError:
    fault = f"has a vector of {length} numbers, but those before it have {width}."
    return places.refuse(row, f"{fault} All need the same length.", InvalidRowsError)


def _common_width(lengths: NDArray[np.integer], places: Places) -> int:
    row = int((lengths != lengths[0]).argmax()) if lengths[0] else 0
    _check_width(lengths[row], places, row)
    if row:
        raise ragged(row, lengths[row], lengths[0], places)
    return int(lengths[0])


def _check_width(width: int, places: Places, row: int = 0) -> None:
    if width == 0:
        fault = "has no vector. Give every document a list of numbers, or none of them."
        raise places.refuse(row, fault, InvalidRowsError)
    if width > MAX_DENSE_COLUMNS:
        fault = f"has {width:,} numbers; the limit is {MAX_DENSE_COLUMNS:,}. Send it as sparse."
        raise places.refuse(row, fault, LimitExceededError)


def _numbers(column: Column) -> NDArray[Any]:
    """Anything that is not a number becomes NaN, for the check of the vectors to find."""
    if not isinstance(column, list):
        if pa.types.is_primitive(column.type) and not pa.types.is_temporal(column.type):
            return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        column = column.to_pylist()
    return np.array([_number(value) for value in column])


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def bare_numbers(printed: str) -> str:
    """A printed vector without the names of types, as in [np.float32(0.5), np.float32(1.0)]."""
    return PRINTED_TYPE.sub("", printed)


def _parse_vector(text: str, row: int, places: Places) -> Any:
    """Read a vector that a table holds as text: a JSON list, or numbers apart as NumPy prints."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        if "..." in str(text):
            raise places.refuse(row, CUT_SHORT, InvalidRowsError) from None
        try:
            numbers = bare_numbers(str(text)).strip("[]{}() ").replace(",", " ").split()
            return [float(number) for number in numbers]
        except ValueError:
            raise places.refuse(row, NOT_A_NUMBER, InvalidRowsError) from None
