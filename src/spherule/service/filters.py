"""Which documents a filter on their metadata lets through."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spherule.errors import InvalidFilterError
from spherule.service.blocks import Mask
from spherule.service.segments import METADATA
from spherule.service.snapshot import Snapshot

Filter = Mapping[str, Any]

BOUNDS = {"gt": pc.greater, "gte": pc.greater_equal, "lt": pc.less, "lte": pc.less_equal}
ISO_DATE = r"^\d{4}-\d\d"
OPERATORS = ("in", "not_in", *BOUNDS)


def matching(snapshot: Snapshot, *filters: Filter) -> Mask:
    """The live rows that meet every condition."""
    mask = snapshot.live
    for name, condition in (item for filter_ in filters for item in filter_.items()):
        column_of(snapshot, name)
        tests = condition if isinstance(condition, dict) else {"in": [condition]}
        if not tests or not set(tests) <= set(OPERATORS):
            raise InvalidFilterError(
                f"The condition on {name!r} must be a value, or use {', '.join(OPERATORS)}."
            )
        for operator, operand in tests.items():
            passed = _test(snapshot, name, operator, operand)
            mask = mask & np.append(passed, False)[snapshot.entries]
    return mask


def column_of(snapshot: Snapshot, name: str) -> pa.ChunkedArray:
    """A metadata field's value in each entry of the snapshot's table."""
    if name not in snapshot.fields:
        known = ", ".join(map(repr, list(snapshot.fields)[:20])) or "none"
        raise InvalidFilterError(f"No document has the field {name!r}. The fields are: {known}.")
    return snapshot.table[METADATA + name]


def _test(snapshot: Snapshot, name: str, operator: str, operand: Any) -> Mask:
    column = snapshot.table[METADATA + name]
    if operator in BOUNDS:
        [bound] = _checked([operand], column.type, name)
        if isinstance(bound, str) and re.match(ISO_DATE, bound):
            _require_iso_dates(column.take(snapshot.entries[snapshot.live]), name)
        return _where(column, lambda values: BOUNDS[operator](*_alike(values, bound)))
    if not isinstance(operand, list):
        raise InvalidFilterError(f"{operator!r} on {name!r} takes a list of values.")
    listed = _checked([value for value in operand if value is not None], column.type, name)
    found = _where(column, lambda values: pc.is_in(values, _as_set(listed, values.type)))
    if None in operand:
        found |= column.is_null().to_numpy()
    return found if operator == "in" else ~found


def _require_iso_dates(column: pa.ChunkedArray, name: str) -> None:
    """Dates in any other spelling do not sort as texts, so a bound would pick the wrong ones."""
    pattern = f"{ISO_DATE}|^$"
    others = _where(column, lambda values: pc.invert(pc.match_substring_regex(values, pattern)))
    if others.any():
        raise InvalidFilterError(
            f"The field {name!r} holds {column[int(others.argmax())].as_py()!a:.60}, which cannot "
            "be compared with a date. Store its dates as YYYY-MM-DD."
        )


def _where(column: pa.ChunkedArray, test: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> Mask:
    """A missing value fails. A list, such as of tags, passes if any of its values does."""
    passed = np.zeros(len(column), bool)
    if pa.types.is_list(column.type):
        owners = pc.list_parent_indices(column).to_numpy()
        passed[owners[_where(pc.list_flatten(column), test)]] = True
    elif column.null_count < len(column):
        passed |= test(column).fill_null(False).to_numpy()
    return passed


def _checked(values: list[Any], kind: pa.DataType, name: str) -> list[Any]:
    kind = kind.value_type if pa.types.is_list(kind) else kind
    allowed: dict[str, tuple[type, ...]] = {
        "null": (str, int, float, bool),
        "bool": (bool,),
        "int64": (int, float),
        "double": (int, float),
    }
    for value in values:
        try:
            is_sound = type(value) in allowed.get(str(kind), (str,)) and value == value
            is_sound = is_sound and pa.scalar(value).is_valid
        except (OverflowError, UnicodeError):
            is_sound = False
        if not is_sound:
            raise InvalidFilterError(f"The field {name!r} holds {kind}, unlike {value!a:.60}.")
    return values


def _alike(values: pa.ChunkedArray, bound: Any) -> tuple[pa.ChunkedArray, Any]:
    if type(bound) is float or pa.types.is_floating(values.type):
        return values.cast(pa.float64(), safe=False), float(bound)
    return values, bound


def _as_set(values: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(kind):
        values = [int(value) for value in values if -(2**63) <= value < 2**63 and value % 1 == 0]
    elif pa.types.is_floating(kind):
        values = [float(value) for value in values]
    return pa.array(values, kind)
