"""Turn named columns, whose roles are known, into documents."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spherule.errors import LimitExceededError
from spherule.formats import vectors as to_rows
from spherule.formats.documents import Documents, Vectors
from spherule.formats.places import Places, Warnings

Column = list[Any] | pa.Array
"""Parsed JSON values, or a typed column of a table."""

MAX_FIELDS = 1000
MAX_ID_LENGTH = 1024


@dataclass(frozen=True)
class Roles:
    """The columns that make up a document. Every other column is metadata."""

    id: str | None = "id"
    texts: Sequence[str] = ("text",)
    vector: str | None = "vector"
    weight: str | None = "weight"
    metadata: Sequence[str] | None = None
    """Where set, only these other columns are kept."""
    spread_vector: Sequence[str] = ()
    """The columns of a vector that is laid out with one number in each."""


def assemble(columns: Mapping[str, Column], roles: Roles, places: Places) -> Documents:
    others: dict[str | None, Column] = dict(columns.items())
    n_rows = len(next(iter(columns.values())))
    ids, vector, weights = (
        others.pop(name, None) for name in (roles.id, roles.vector, roles.weight)
    )
    texts = [_texts(columns[name], places) for name in roles.texts if name in columns]
    vectors = None if vector is None else _vectors(vector, places)
    if roles.spread_vector:
        values = [others.pop(name).to_numpy(zero_copy_only=False) for name in roles.spread_vector]  # type: ignore[union-attr]
        vectors = to_rows.dense_from_array(np.column_stack(values), places)
    kept = roles.metadata
    if kept is None:
        kept = [name for name in columns if name in others and name not in roles.texts]
    return Documents(
        ids=pa.nulls(n_rows, pa.string()) if ids is None else _ids(ids, places),
        texts=_join(texts) if texts else None,
        vectors=vectors,
        weights=None if weights is None else _weights(weights, places),
        metadata=_metadata({name: columns[name] for name in kept if name in columns}, places),
    )


def note_empty(documents: Documents, places: Places, warnings: Warnings) -> None:
    """Name the documents that no cluster can take."""
    if documents.vectors is None:
        lengths = pc.binary_length(pc.utf8_trim_whitespace(documents.texts)).to_numpy()
        kind, filled = "Documents with an empty text", lengths
    else:
        rows = documents.vectors
        filled = rows.any(axis=1) if isinstance(rows, np.ndarray) else np.diff(rows.indptr)
        kind = "Documents with a zero vector, which has no direction"

    def name(row: int) -> str:
        given = documents.ids[row].as_py()
        return places.name(row) + ("" if given is None else f" with id {given!r}")

    warnings.add(kind, np.flatnonzero(filled == 0), name)


def check_field_count(n_fields: int) -> None:
    if n_fields > MAX_FIELDS:
        raise LimitExceededError(
            f"The documents have {n_fields:,} fields; the limit is {MAX_FIELDS:,}. "
            "Send fewer, or list those to keep in metadata_fields."
        )


def _strings(values: list[Any], places: Places, type: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, type, from_pandas=True)
    except (pa.ArrowException, UnicodeError):
        for row, value in enumerate(values):
            try:
                pa.scalar(value, type, from_pandas=True)
            except (pa.ArrowException, UnicodeError):
                fault = f"has {value!a:.60} where a string of valid Unicode belongs."
                raise places.refuse(row, fault) from None
        raise


def _ids(column: Column, places: Places) -> pa.StringArray:
    ids: list[str | None] = []
    for row, value in enumerate(column if isinstance(column, list) else column.to_pylist()):
        if type(value) is float:
            # Tables with gaps store whole numbers as floats, which are exact only below 2**53.
            if not (value.is_integer() and abs(value) < 2**53):
                raise places.refuse(row, f"has the id {value}, which is not exact. Quote it.")
            value = int(value)
        if type(value) in (bool, list, dict):
            raise places.refuse(row, "has an id that is neither a string nor a whole number.")
        text = "" if value is None else value.hex() if type(value) is bytes else str(value)
        if len(text) > MAX_ID_LENGTH:
            fault = f"has an id of more than {MAX_ID_LENGTH} characters."
            raise places.refuse(row, fault, LimitExceededError)
        ids.append(text or None)
    return _strings(ids, places, pa.string())


def _texts(column: Column, places: Places) -> pa.LargeStringArray:
    if isinstance(column, list):
        return _strings(column, places, pa.large_string())
    return column.cast(pa.large_string())


def _join(texts: list[pa.LargeStringArray]) -> pa.LargeStringArray:
    texts = [column.fill_null("") if column.null_count else column for column in texts]
    if len(texts) == 1:
        return texts[0]
    joined = pc.binary_join_element_wise(*texts, pa.scalar("\n", pa.large_string()))
    return pc.utf8_trim(joined, "\n")


def _vectors(column: Column, places: Places) -> Vectors:
    if not isinstance(column, list):
        if hasattr(column.type, "value_type") and hasattr(column, "flatten"):
            return to_rows.dense_from_arrow(column, places)
        column = column.to_pylist()
    if type(column[0]) is dict:
        return to_rows.sparse_from_objects(column, places)
    if type(column[0]) is str:
        column = [_parse_vector(text or "", row, places) for row, text in enumerate(column)]
    return to_rows.dense_from_lists(column, places)


def _parse_vector(text: str, row: int, places: Places) -> Any:
    """Read a vector that a table holds as text: a JSON list, or numbers apart as NumPy prints."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        try:
            numbers = str(text).strip("[]{}() ").replace(",", " ").split()
            return [float(number) for number in numbers]
        except ValueError:
            raise places.refuse(row, to_rows.NOT_A_NUMBER) from None


def _weights(column: Column, places: Places) -> NDArray[np.float64]:
    values = column if isinstance(column, list) else column.to_pylist()
    for row, value in enumerate(values):
        if value is not None and not (type(value) in (int, float) and 0 <= value < 1e38):
            fault = f"has the weight {value!a:.60}. A weight is a finite number, 0 or more."
            raise places.refuse(row, fault)
    return np.array([1 if value is None else value for value in values], np.float64)


def _metadata(columns: dict[str, Column], places: Places) -> pa.Table | None:
    check_field_count(len(columns))
    typed = {
        name: _typed(column, places) if isinstance(column, list) else _plain(column)
        for name, column in columns.items()
    }
    return pa.table(typed) if typed else None


def _plain(column: pa.Array) -> pa.Array:
    """Give a table's column the type that the same values would have in JSON."""
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        return pc.if_else(pc.is_finite(column), column, None)
    if column.type in (pa.bool_(), pa.int64(), pa.string(), pa.null()):
        return column
    return _typed(column.to_pylist(), Places())


def _typed(values: list[Any], places: Places) -> pa.Array:
    """Type a field of JSON values. One that mixes types or nests objects is kept as JSON text."""
    values = [None if type(v) is float and not math.isfinite(v) else v for v in values]
    types = set(map(type, values)) - {type(None)}
    if types == {list}:
        types = {type(item) for value in values for item in value or ()}
    if types <= {int, float} or types in ({bool}, {str}):
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass  # Such as whole numbers beyond 64 bits, which stay exact as text.
    return _strings(
        [_as_text(value, row, places) for row, value in enumerate(values)], places, pa.string()
    )


def _as_text(value: Any, row: int, places: Places) -> str | None:
    if type(value) not in (bool, list, dict):
        return None if value is None else value.hex() if type(value) is bytes else str(value)
    try:
        return orjson.dumps(value, default=str).decode()
    except orjson.JSONEncodeError as error:
        raise places.refuse(row, f"has metadata that cannot be stored: {error}.") from None
