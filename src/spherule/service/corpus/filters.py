"""Which documents a filter on their metadata lets through."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import JsonValue

from spherule.engine.arrays import Mask
from spherule.errors import InvalidFilterError
from spherule.formats import times
from spherule.formats.schema import TIMESTAMP
from spherule.service.corpus import periods
from spherule.service.corpus.segments import METADATA
from spherule.service.corpus.snapshot import Snapshot

Filter = Mapping[str, JsonValue]
Scalar = str | float | bool

BOUNDS = {"gt": pc.greater, "gte": pc.greater_equal, "lt": pc.less, "lte": pc.less_equal}
NUMBER_OR_MONTH = re.compile(r"[-+$€£]?\d[\d.,]*|\d{4}-\d\d")
OPERATORS = ("in", "not_in", *BOUNDS)


def matching(snapshot: Snapshot, *filters: Filter) -> Mask:
    """The live rows that meet every condition."""
    mask = snapshot.live
    for name, condition in (item for filter_ in filters for item in filter_.items()):
        column_of(snapshot, name)
        tests: Filter = condition if isinstance(condition, dict) else {"in": [condition]}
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
    if name not in snapshot.schema.fields:
        known = ", ".join(map(repr, list(snapshot.schema.fields)[:20])) or "none"
        raise InvalidFilterError(f"No document has the field {name!r}. The fields are: {known}.")
    return snapshot.table[METADATA + name]


def _test(snapshot: Snapshot, name: str, operator: str, operand: JsonValue) -> Mask:
    column = snapshot.table[METADATA + name]
    order = snapshot.schema.timestamps.get(name)
    kind = TIMESTAMP if order else column.type
    if operator in BOUNDS:
        [bound] = _checked([operand], kind, name)
        if isinstance(bound, str) and (order := order or _date_order_for(snapshot, name, bound)):
            return periods.matching(snapshot, name, order, operator, [bound])
        return _where(column, lambda values: BOUNDS[operator](*_comparable(values, bound)))
    if not isinstance(operand, list):
        raise InvalidFilterError(f"{operator!r} on {name!r} takes a list of values.")
    listed = _checked([value for value in operand if value is not None], kind, name)
    if order:
        found = periods.matching(snapshot, name, order, "in", listed)
        column = times.given(column)
    else:
        found = _where(column, lambda values: pc.is_in(values, _as_set(listed, values.type)))
    if None in operand:
        found |= column.is_null().to_numpy()
    return found if operator == "in" else ~found


def _date_order_for(snapshot: Snapshot, name: str, bound: str) -> times.DateOrder | None:
    """How to read a text field as dates, to compare it with a bound. None means compare as text.

    Numbers and dates sort rightly as text only if all are written alike, so a mixture is refused.
    """
    if not (is_time := times.order_of(bound) is not None) and not NUMBER_OR_MONTH.fullmatch(bound):
        return None
    column = snapshot.table[METADATA + name].take(snapshot.entries[snapshot.live])
    is_list = pa.types.is_list(column.type)
    texts = times.given((pc.list_flatten(column) if is_list else column).cast(pa.string()))
    order = None if is_list or texts.null_count == len(texts) else times.column_order(texts)
    if order == "ambiguous":
        raise InvalidFilterError(
            f"The dates in {name!r} are ambiguous, since the day or the month may come first. "
            "Store them as YYYY-MM-DD."
        )
    if order:
        return order
    is_sorted = not is_time or times.to_iso(bound, "any") == bound
    shape = re.sub(r"\d", r"\\d", re.escape(bound)) if is_sorted else ""
    unlike = texts.filter(pc.invert(pc.match_substring_regex(texts, f"^{shape}$"))).to_pylist()
    # Name a value that is not a date, if there is one, since that is the likely mistake.
    if unlike := [text for text in unlike if not times.order_of(text)] or unlike:
        raise InvalidFilterError(
            f"The field {name!r} is text, and holds {unlike[0]!a:.60}, which cannot be compared "
            f"with {bound!a}. Store only numbers in it, or only dates as YYYY-MM-DD."
        )
    return None


def _where(column: pa.ChunkedArray, test: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> Mask:
    """A missing value fails. A list, such as of tags, passes if any of its values does."""
    passed = np.zeros(len(column), bool)
    if pa.types.is_list(column.type):
        owners = pc.list_parent_indices(column).to_numpy()
        passed[owners[_where(pc.list_flatten(column), test)]] = True
    elif column.null_count < len(column):
        passed |= test(column).fill_null(False).to_numpy()
    return passed


def _checked(values: list[Any], kind: pa.DataType | str, name: str) -> list[Any]:
    kind = kind.value_type if isinstance(kind, pa.ListType) else kind
    allowed: dict[str, tuple[type, ...]] = {
        "null": (str, int, float, bool),
        "bool": (bool,),
        "int64": (int, float),
        "double": (int, float),
    }
    for value in values:
        try:
            is_valid = type(value) in allowed.get(str(kind), (str,)) and value == value
            is_valid = is_valid and pa.scalar(value).is_valid
        except (OverflowError, UnicodeError):
            is_valid = False
        if not is_valid:
            raise InvalidFilterError(f"The field {name!r} holds {kind}, unlike {value!a:.60}.")
    return values


def _comparable(values: pa.ChunkedArray, bound: Scalar) -> tuple[pa.ChunkedArray, Scalar]:
    if type(bound) is float or pa.types.is_floating(values.type):
        return values.cast(pa.float64(), safe=False), float(bound)
    return values, bound


def _as_set(values: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_integer(kind):
        values = [int(value) for value in values if -(2**63) <= value < 2**63 and value % 1 == 0]
    elif pa.types.is_floating(kind):
        values = [float(value) for value in values]
    return pa.array(values, kind)
