"""Which documents a filter on their metadata lets through."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import JsonValue

from spherule.engine.arrays import Mask
from spherule.errors import InvalidFilterError
from spherule.formats import times
from spherule.formats.schema import TIMESTAMP
from spherule.service.corpus.segments import METADATA
from spherule.service.corpus.snapshot import Snapshot

Filter = Mapping[str, JsonValue]
Scalar = str | float | bool
Times = NDArray[np.datetime64]

BOUNDS = {"gt": pc.greater, "gte": pc.greater_equal, "lt": pc.less, "lte": pc.less_equal}
NUMBER_OR_MONTH = re.compile(r"[-+$€£]?\d[\d.,]*|\d{4}-\d\d")
OPERATORS = ("in", "not_in", *BOUNDS)
YEAR_OR_MONTH = re.compile(r"\d{4}(-(0[1-9]|1[0-2]))?", re.ASCII)
TICK = np.timedelta64(1, "us")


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
            passed = _passing_entries(snapshot, name, operator, operand)
            mask = mask & np.append(passed, False)[snapshot.entries]
    return mask


def column_of(snapshot: Snapshot, name: str) -> pa.ChunkedArray:
    """A metadata field's value in each entry of the snapshot's table."""
    if name not in snapshot.schema.fields:
        known = ", ".join(map(repr, list(snapshot.schema.fields)[:20])) or "none"
        raise InvalidFilterError(f"No document has the field {name!r}. The fields are: {known}.")
    return snapshot.table[METADATA + name]


def _passing_entries(snapshot: Snapshot, name: str, operator: str, operand: JsonValue) -> Mask:
    column = snapshot.table[METADATA + name]
    order = snapshot.schema.timestamps.get(name)
    kind = TIMESTAMP if order else column.type
    if operator in BOUNDS:
        [bound] = _checked([operand], kind, name)
        if isinstance(bound, str) and (order := order or _date_order_for(snapshot, name, bound)):
            return _test_times(snapshot, name, order, operator, [bound])
        return _where(column, lambda values: BOUNDS[operator](*_comparable(values, bound)))
    if not isinstance(operand, list):
        raise InvalidFilterError(f"{operator!r} on {name!r} takes a list of values.")
    listed = _checked([value for value in operand if value is not None], kind, name)
    if order:
        found = _test_times(snapshot, name, order, "in", listed)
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


class Period(NamedTuple):
    """The times that a bound stands for: 2024-01-31 is a whole day, and 2024 a whole year."""

    start: np.datetime64
    end: np.datetime64
    has_zone: bool

    @classmethod
    def of(cls, text: str, name: str) -> "Period":
        if (order := times.order_of(text)) == "ambiguous":
            raise InvalidFilterError(
                f"{text!a} is ambiguous, since the day or the month may come first. Write it as "
                "YYYY-MM-DD."
            )
        written = times.to_iso(text, order or "any")
        if YEAR_OR_MONTH.fullmatch(text) or (written and "T" not in written):
            start = np.datetime64(written or text)
            return cls(start, start + 1, has_zone=False)
        if written is None:
            raise InvalidFilterError(
                f"The field {name!r} holds times, unlike {text!a:.60}. Write one as 2024-01-31, or "
                "as 2024-01-31T09:30:00Z."
            )
        time = datetime.fromisoformat(written)
        offset = np.timedelta64(time.utcoffset() or 0, "us")
        start = np.datetime64(time.replace(tzinfo=None)) - offset
        return cls(start, start + TICK, has_zone=time.tzinfo is not None)


def _test_times(
    snapshot: Snapshot, name: str, order: times.DateOrder, operator: str, bounds: list[str]
) -> Mask:
    """Test each entry. An ambiguous bound is refused if its readings disagree on a document."""
    periods = sorted(Period.of(bound, name) for bound in bounds)
    starts, ends = (np.array([one[side] for one in periods], "M8[us]") for side in (0, 1))
    instants, live = snapshot.instants(name, order), snapshot.entries[snapshot.live]
    passed = _compare_times(instants.utc, operator, starts, ends)

    def differs(other: Mask) -> bool:
        return bool((passed != other)[live].any())

    if differs(_compare_times(instants.utc, operator, starts, starts + TICK)):
        start, end = next(one for one in periods if one.end - one.start > TICK)[:2]
        raise InvalidFilterError(
            f"{operator!r} {start} is ambiguous on {name!r}: it may mean the first instant, or all "
            f"the time until {end}. Add a time, or use 'gte' and 'lt' with {start} or {end}."
        )
    is_local = instants.has_zones and not any(period.has_zone for period in periods)
    if is_local and differs(_compare_times(instants.local, operator, starts, ends)):
        raise InvalidFilterError(
            f"{bounds[0]!a} is ambiguous on {name!r}, whose times have zones. Give it a time and a "
            "zone, as in 2024-01-31T00:00:00+01:00 or 2024-01-31T00:00:00Z."
        )
    return passed


def _compare_times(instants: Times, operator: str, starts: Times, ends: Times) -> Mask:
    """A missing time, which is NaT, fails every comparison."""
    if operator == "in":
        reach = np.append(np.maximum.accumulate(ends), np.datetime64("NaT", "us"))
        return instants < reach[np.searchsorted(starts, instants, "right") - 1]
    bound = starts[0] if operator in ("gte", "lt") else ends[0]
    return instants >= bound if operator in ("gte", "gt") else instants < bound
