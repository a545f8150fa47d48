"""Turn named columns, whose roles are known, into documents."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spherule.errors import LimitExceededError
from spherule.formats.documents import Column, Documents
from spherule.formats.metadata import as_metadata, as_strings, nesting_of
from spherule.formats.places import Places, Warnings
from spherule.formats.vectors import as_vectors, dense_from_columns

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
    vectors = None if vector is None else as_vectors(vector, places)
    if roles.spread_vector:
        spread = [others.pop(name, [None] * n_rows) for name in roles.spread_vector]
        vectors = dense_from_columns(spread, places)
    kept = roles.metadata
    if kept is None:
        kept = [name for name in columns if name in others and name not in roles.texts]
    metadata = {name: columns[name] for name in kept if name in columns}
    return Documents(
        ids=pa.nulls(n_rows, pa.string()) if ids is None else _ids(ids, places),
        texts=_join(texts) if texts else None,
        vectors=vectors,
        weights=None if weights is None else _weights(weights, places),
        metadata=as_metadata(metadata, places),
        nesting=nesting_of(metadata.values()),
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
    return as_strings(ids, places, pa.string())


def _texts(column: Column, places: Places) -> pa.LargeStringArray:
    if isinstance(column, list):
        return as_strings(column, places, pa.large_string())
    return column.cast(pa.large_string())


def _join(texts: list[pa.LargeStringArray]) -> pa.LargeStringArray:
    texts = [column.fill_null("") if column.null_count else column for column in texts]
    if len(texts) == 1:
        return texts[0]
    joined = pc.binary_join_element_wise(*texts, pa.scalar("\n", pa.large_string()))
    return pc.utf8_trim(joined, "\n")


def _weights(column: Column, places: Places) -> NDArray[np.float64]:
    values = column if isinstance(column, list) else column.to_pylist()
    for row, value in enumerate(values):
        if value is not None and not (type(value) in (int, float) and 0 <= value < 1e38):
            fault = (
                f"has the weight {value!a:.60}. A weight is a finite number, 0 or more. "
                "If the column means something else, list it in metadata_fields."
            )
            raise places.refuse(row, fault)
    return np.array([1 if value is None else value for value in values], np.float64)
