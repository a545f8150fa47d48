"""Parse dates and times as people and programs write them.

Times are stored as they were written. All values in a column share one order of day and month,
which values such as 13/01/2024 reveal and values such as 02/01/2024 do not.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spherule.formats.cells import MISSING

DateOrder = Literal["any", "ambiguous", "day_first", "month_first"]
"""Under `any`, both orders give the same dates. Under `ambiguous`, both fit but they differ."""

MAX_LENGTH = 64
NO_TIME = [*MISSING, " ", "NaT", "0000-00-00", "0000-00-00 00:00:00"]
DATE_AND_CLOCK = re.compile(r"(.+?)(?:(?:T|,?\s+(?:at )?)(\d\d?:\d\d.*))?")
CLOCK = re.compile(
    r"(?i)(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?\s*"
    r"(z|utc|gmt)?(?:([+-])(\d\d?):?(\d\d)?)?(?: utc)?"
)
# Hours ahead of UTC. CST, IST and BST are left out, since each names several zones.
AMERICAN_ZONES = {"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4}
ZONES = AMERICAN_ZONES | {"CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "JST": 9}
# Dates like 24-01-13 are excluded, since their year may come first or last.
NUMERIC_DATE = re.compile(r"(?!\d\d-\d\d-\d\d$)\d{1,4}([-/])\d\d?\1\d{1,4}")
# Nobody puts the month first with dots, and 1.2.24 is more likely a version.
DOTTED_DATE = re.compile(r"\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d|\d{4}\.\d\d\.\d\d")
DAY_FIRST = ("%Y %m %d", "%d %m %Y", "%d %m %y")
MONTH_FIRST = ("%Y %m %d", "%m %d %Y", "%m %d %y")
WITH_MONTH_NAME = [
    weekday + date.replace("%b", month)
    for weekday in ("", "%a ", "%A ")
    for month in ("%b", "%B")
    for date in ("%d %b %Y", "%b %d %Y", "%d %b %y", "%Y %b %d")
]
N_PROBED = 16


class Instants(NamedTuple):
    """Microseconds since 1970. A time without a zone counts as UTC, and a missing one is NaT."""

    utc: NDArray[np.datetime64]
    local: NDArray[np.datetime64]
    """The wall-clock time in each value's own zone."""
    has_zones: bool


def to_iso(text: str, order: DateOrder) -> str | None:
    """The time in ISO 8601, or None if the text is not a time under this order."""
    return _readings(text)[order == "month_first"]


def order_of(text: str) -> DateOrder | None:
    """The order of day and month that the text shows, or None if it is not a time."""
    day_first, month_first = _readings(text)
    if day_first and month_first:
        return "any" if day_first == month_first else "ambiguous"
    return "day_first" if day_first else "month_first" if month_first else None


def common_order(one: DateOrder | None, other: DateOrder | None) -> DateOrder | None:
    """The order that satisfies both of two orders, or None if they conflict."""
    orders = {one, other}
    if None in orders or orders == {"day_first", "month_first"}:
        return None
    return other if one == "any" or (one == "ambiguous" and other != "any") else one


def column_order(texts: pa.ChunkedArray) -> DateOrder | None:
    """The order under which every text is a time or is missing, if there is one."""
    if any(order_of(text) is None for text in given(texts[:N_PROBED]).drop_null().to_pylist()):
        return None
    texts = given(texts)
    if _cast(texts) is not None:
        return "any"
    order: DateOrder | None = "any"
    for text in texts.drop_null().unique().to_pylist():
        if not (order := common_order(order, order_of(text))):
            break
    return order


def given(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace the placeholders for a missing time, such as N/A, with null."""
    return pc.if_else(pc.is_in(texts, pa.array(NO_TIME)), None, texts)


def column_to_iso(texts: pa.ChunkedArray, order: DateOrder) -> pa.Array:
    return pa.array([text and to_iso(text, order) for text in texts.to_pylist()], pa.string())


def instants(texts: pa.ChunkedArray, order: DateOrder) -> Instants:
    texts = given(texts.cast(pa.string()))
    if (times := _cast(texts)) is not None:
        return Instants(utc := times.to_numpy(), utc, times.type.tz is not None)
    coded = texts.combine_chunks().dictionary_encode()
    written = [to_iso(text, order) for text in coded.dictionary.to_pylist()]
    times = [datetime.fromisoformat(text) if text else None for text in written]

    def as_array(distinct: list[datetime | None]) -> NDArray[np.datetime64]:
        in_utc = pa.array(distinct, pa.timestamp("us"))  # Arrow applies each time's own zone.
        return in_utc.take(coded.indices).to_numpy(zero_copy_only=False)

    has_zones, utc = any(time.tzinfo for time in times if time), as_array(times)
    local = as_array([time and time.replace(tzinfo=None) for time in times]) if has_zones else utc
    return Instants(utc, local, has_zones)


def _cast(texts: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Arrow parses 30 times as fast, but only ISO 8601 where no value has a zone or all have Z."""
    is_utc = pc.all(pc.ends_with(texts, "Z")).as_py()
    try:
        return texts.cast(pa.timestamp("us", "UTC" if is_utc else None))
    except pa.ArrowInvalid:
        return None


def _readings(text: str) -> tuple[str | None, str | None]:
    """The text in ISO 8601, read first with the day first and then with the month first."""
    if len(text) > MAX_LENGTH or not (parts := DATE_AND_CLOCK.fullmatch(text.strip())):
        return None, None
    if (clock := _clock(parts[2]) if parts[2] else "") is None:
        return None, None
    day_first, month_first = _dates(parts[1])
    return day_first and day_first + clock, month_first and month_first + clock


@lru_cache(1 << 15)
def _dates(text: str) -> tuple[str | None, str | None]:
    def first_fitting(patterns: Sequence[str]) -> str | None:
        for pattern in patterns:
            with suppress(ValueError):
                return datetime.strptime(re.sub(r"[-/., ]+", " ", text), pattern).date().isoformat()
        return None

    if NUMERIC_DATE.fullmatch(text):
        return first_fitting(DAY_FIRST), first_fitting(MONTH_FIRST)
    if DOTTED_DATE.fullmatch(text):
        return (date := first_fitting(DAY_FIRST)), date
    has_name = re.search(r"[A-Za-z]{3}", text) and text[-1].isdigit()
    return (date := first_fitting(WITH_MONTH_NAME) if has_name else None), date


@lru_cache(1 << 12)
def _clock(text: str) -> str | None:
    time, _, name = text.rpartition(" ")
    text = f"{time}{ZONES[name]:+}" if name in ZONES else text
    if not (parts := CLOCK.fullmatch(text)) or not text[:2].isascii():
        return None
    hour, minute, second, fraction, half, utc, sign, hours_ahead, minutes_ahead = parts.groups()
    if half and not 1 <= int(hour) <= 12:
        return None
    hours = int(hour) % 12 + 12 * (half in "pP") if half else int(hour)
    zone = f"{sign}{hours_ahead:0>2}:{minutes_ahead or '00'}" if sign else "Z" if utc else ""
    clock = f"T{hours:02}:{minute}:{second or '00'}{f'.{fraction}' if fraction else ''}{zone}"
    try:
        datetime.fromisoformat(f"2000-01-01{clock}")
    except ValueError:
        return None
    return clock
