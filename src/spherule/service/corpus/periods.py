"""Which times meet a filter's bounds, where a bound such as 2024-01-31 names a whole period."""

import re
from datetime import datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Mask
from spherule.errors import InvalidFilterError
from spherule.formats import times
from spherule.service.corpus.snapshot import Snapshot

Times = NDArray[np.datetime64]

YEAR_OR_MONTH = re.compile(r"\d{4}(-(0[1-9]|1[0-2]))?", re.ASCII)
TICK = np.timedelta64(1, "us")


class Period(NamedTuple):
    start: np.datetime64
    end: np.datetime64
    has_zone: bool

    @classmethod
    def of(cls, text: str, name: str) -> "Period":
        if times.order_of(text) == "ambiguous":
            raise InvalidFilterError(
                f"{text!a} is ambiguous, since the day or the month may come first. Write it as "
                "YYYY-MM-DD."
            )
        written = times.to_iso(text, times.order_of(text) or "any")
        if YEAR_OR_MONTH.fullmatch(text) or (written and "T" not in written):
            start = np.datetime64(written or text)
            return cls(start, start + 1, has_zone=False)
        if written is None:
            raise InvalidFilterError(
                f"The field {name!r} holds times, unlike {text!a:.60}. Write one as 2024-01-31, or "
                "as 2024-01-31T09:30:00Z."
            )
        time = datetime.fromisoformat(written)
        start = np.datetime64(time.replace(tzinfo=None)) - np.timedelta64(
            time.utcoffset() or 0, "us"
        )
        return cls(start, start + TICK, has_zone=time.tzinfo is not None)


def matching(
    snapshot: Snapshot, name: str, order: times.DateOrder, operator: str, bounds: list[str]
) -> Mask:
    """Test each entry. An ambiguous bound is refused if its readings disagree on a document."""
    periods = sorted(Period.of(bound, name) for bound in bounds)
    starts, ends = (np.array([one[side] for one in periods], "M8[us]") for side in (0, 1))
    instants, live = snapshot.instants(name, order), snapshot.entries[snapshot.live]
    passed = _test(instants.utc, operator, starts, ends)

    def differs(other: Mask) -> bool:
        return bool((passed != other)[live].any())

    if differs(_test(instants.utc, operator, starts, starts + TICK)):
        start, end = next(one for one in periods if one.end - one.start > TICK)[:2]
        raise InvalidFilterError(
            f"{operator!r} {start} is ambiguous on {name!r}: it may mean the first instant, or all "
            f"the time until {end}. Add a time, or use 'gte' and 'lt' with {start} or {end}."
        )
    is_local = instants.has_zones and not any(period.has_zone for period in periods)
    if is_local and differs(_test(instants.local, operator, starts, ends)):
        raise InvalidFilterError(
            f"{bounds[0]!a} is ambiguous on {name!r}, whose times have zones. Give it a time and a "
            "zone, as in 2024-01-31T00:00:00+01:00 or 2024-01-31T00:00:00Z."
        )
    return passed


def _test(instants: Times, operator: str, starts: Times, ends: Times) -> Mask:
    """A missing time, which is NaT, fails every comparison."""
    if operator == "in":
        reach = np.append(np.maximum.accumulate(ends), np.datetime64("NaT", "us"))
        return instants < reach[np.searchsorted(starts, instants, "right") - 1]
    bound = starts[0] if operator in ("gte", "lt") else ends[0]
    return instants >= bound if operator in ("gte", "gt") else instants < bound
