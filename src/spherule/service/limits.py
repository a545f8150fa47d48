"""Refusals of requests that ask for more than a setting allows."""

from spherule.errors import LimitExceededError


def require_within(value: int, limit: int, setting: str, what: str, way_out: str = "") -> None:
    if value > limit:
        way_out = way_out or "Ask for less, or raise the setting."
        raise LimitExceededError(f"{what} is {value:,}, and {setting} is {limit:,}. {way_out}")


def require_small_reply(n_values: int, limit: int, way_out: str) -> None:
    require_within(n_values, limit, "max_reply_values", "The count of the reply's values", way_out)
