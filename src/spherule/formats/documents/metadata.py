"""Give metadata fields the few types that JSON has."""

import math
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from spherule.errors import LimitExceededError
from spherule.formats.cells import MISSING, ColumnType
from spherule.formats.diagnostics import Locator
from spherule.formats.documents.batch import Column, as_list

MAX_FIELDS = 1000
SCALARS = {"int64": float, "double": float, "bool": bool, "string": str, "timestamp": str}
TOO_DEEP = "A value nests deeper than 254 levels, the most that max_nesting allows. Flatten it."


def as_metadata(columns: dict[str, Column], locator: Locator) -> pa.Table | None:
    check_field_count(len(columns))
    typed = {
        name: _from_json(column, locator) if isinstance(column, list) else _from_arrow(column)
        for name, column in columns.items()
    }
    return pa.table(typed) if typed else None


def cast_to_schema(metadata: pa.Table, stored: Mapping[str, str], locator: Locator) -> pa.Table:
    """Give each field its `stored` type, by parsing its values as if they were cells of text."""
    for position, field in enumerate(metadata.schema):
        kinds = {SCALARS.get(str(field.type)), SCALARS.get(stored.get(field.name, "null"))}
        if len(kinds) > 1 and None not in kinds:
            cells = metadata.column(position).combine_chunks().cast(pa.string())
            column_type = ColumnType(field.name, stored)
            column_type.observe(cells, locator)
            metadata = metadata.set_column(position, field.name, column_type.convert(cells))
    return metadata


def nesting_of(columns: Iterable[Column]) -> int:
    """The greatest depth of lists and objects in any value."""
    values: Iterable[Any] = chain.from_iterable(
        as_list(column)
        for column in columns
        if isinstance(column, list) or pa.types.is_nested(column.type)
    )
    n_levels = 0
    while nested := [value for value in values if type(value) in (list, dict)]:
        values = chain.from_iterable(one.values() if type(one) is dict else one for one in nested)
        n_levels += 1
    return n_levels


def _from_arrow(column: pa.Array) -> pa.Array:
    """Give a table's column the type that the same values would have in JSON."""
    if pa.types.is_floating(column.type):
        # By way of text, a float32 of 0.1 stays 0.1, and a filter on that finds it.
        column = (column.cast(pa.string()) if column.type == pa.float32() else column).cast("f8")
        return pc.if_else(pc.is_finite(column), column, None)
    if column.type in (pa.bool_(), pa.int64(), pa.string(), pa.null()):
        return column
    return _from_json(column.to_pylist(), Locator())


def _from_json(values: list[Any], locator: Locator) -> pa.Array:
    """Type a field of JSON values. One that mixes types or nests objects is kept as JSON text."""
    values = [None if type(v) is float and not math.isfinite(v) else v for v in values]
    types = set(map(type, values)) - {type(None)}
    if str in types and {int, float} & types:
        values = [None if value in MISSING else value for value in values]
        types = set(map(type, values)) - {type(None)}
    if types == {list}:
        types = {type(item) for value in values for item in value or ()}
    if types <= {int, float} or types in ({bool}, {str}):
        try:
            return pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass  # Integers beyond 64 bits, for example, fall through and stay exact as text.
    texts = [_as_text(value, row, locator) for row, value in enumerate(values)]
    return as_strings(texts, locator, pa.string())


def _as_text(value: object, row: int, locator: Locator) -> str | None:
    if type(value) not in (bool, list, dict):
        return None if value is None else value.hex() if type(value) is bytes else str(value)
    try:
        return orjson.dumps(value, default=str).decode()
    except orjson.JSONEncodeError as error:
        if "Recursion" in str(error):
            raise LimitExceededError(TOO_DEEP) from None
        raise locator.error(row, f"has metadata that cannot be stored: {error}.") from None


def check_field_count(n_fields: int) -> None:
    if n_fields > MAX_FIELDS:
        raise LimitExceededError(
            f"The documents have {n_fields:,} fields; the limit is {MAX_FIELDS:,}. "
            "Send fewer, or list those to keep in metadata_fields."
        )


def as_strings(values: Column, locator: Locator, type: pa.DataType) -> pa.Array:
    if not isinstance(values, list):
        return values.cast(type)
    try:
        return pa.array(values, type, from_pandas=True)
    except (pa.ArrowException, UnicodeError):
        for row, value in enumerate(values):
            try:
                pa.scalar(value, type, from_pandas=True)
            except (pa.ArrowException, UnicodeError):
                fault = f"has {value!a:.60} where a string of valid Unicode belongs."
                raise locator.error(row, fault) from None
        raise
