"""Refusals of requests that ask for more than a setting allows."""

from spherule.errors import LimitExceededError
from spherule.formats import Documents
from spherule.formats.documents.metadata import MAX_FIELDS
from spherule.service.settings import Settings


def require_within(value: int, limit: int, setting: str, what: str, way_out: str = "") -> None:
    if value > limit:
        way_out = way_out or "Ask for less, or raise the setting."
        raise LimitExceededError(f"{what} is {value:,}, and {setting} is {limit:,}. {way_out}")


def require_small_reply(n_values: int, limit: int, way_out: str) -> None:
    require_within(n_values, limit, "max_reply_values", "The count of the reply's values", way_out)


def require_storable(documents: Documents, settings: Settings) -> None:
    if documents.vectors is not None and documents.kind == "dense":
        n_columns = documents.vectors.shape[1]
        require_within(n_columns, settings.max_columns, "max_columns", "A vector's length")
    depth, way_out = documents.nesting, "Flatten it."
    require_within(depth, settings.max_nesting, "max_nesting", "A value's nesting", way_out)


def require_few_fields(n_fields: int) -> None:
    if n_fields > MAX_FIELDS:
        raise LimitExceededError(
            f"The corpus would have {n_fields:,} metadata fields; the limit is {MAX_FIELDS:,}. "
            "Keep names that vary in a list, or in an object within one field."
        )
