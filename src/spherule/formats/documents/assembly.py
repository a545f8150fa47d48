"""Turn named columns, whose roles are known, into documents."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spherule.errors import LimitExceededError
from spherule.formats.diagnostics import Locator, Warnings
from spherule.formats.documents.batch import Column, Documents, Table, as_list
from spherule.formats.documents.metadata import as_metadata, as_strings, nesting_of
from spherule.formats.documents.vectors import as_numbers, as_vectors, dense_from_array
from spherule.formats.schema import Columns

MAX_ID_LENGTH = 1024
NEWLINE, NOTHING = pa.scalar("\n", pa.large_string()), pa.scalar("", pa.large_string())


def assemble(
    table: Table, columns: Columns, locator: Locator, metadata_fields: Sequence[str] | None = None
) -> Documents:
    """Validate a table. A column that it lacks counts as empty, like a missing JSON key."""
    n_rows = len(next(iter(table.values())))

    def column(name: str) -> Column:
        return table[name] if name in table else [None] * n_rows

    vectors = None
    if isinstance(columns.vector, str):
        vectors = as_vectors(column(columns.vector), locator)
    elif columns.vector:
        numbers = np.column_stack([as_numbers(column(name)) for name in columns.vector])
        vectors = dense_from_array(numbers, locator)
    if metadata_fields is None:
        taken = set(columns.names)
        metadata_fields = [name for name in table if name not in taken]
    metadata = {name: table[name] for name in metadata_fields if name in table}
    parts = [as_strings(column(name), locator, pa.large_string()) for name in columns.text]
    texts, text_lengths = join_texts(parts)
    return Documents(
        ids=_ids(column(columns.id), locator) if columns.id else pa.nulls(n_rows, pa.string()),
        texts=texts,
        vectors=vectors,
        weights=_weights(column(columns.weight), locator) if columns.weight else None,
        metadata=as_metadata(metadata, locator),
        nesting=nesting_of(metadata.values()),
        locator=locator,
        columns=columns,
        text_lengths=text_lengths,
    )


def join_texts(parts: list[pa.Array]) -> tuple[pa.Array | None, pa.ListArray | None]:
    """Join each row's parts with newlines, and return the parts' lengths too, for `split_texts`."""
    parts = [part.fill_null("") if part.null_count else part for part in parts]
    if len(parts) < 2:
        return (parts[0] if parts else None), None
    lengths = np.column_stack([pc.binary_length(part).to_numpy() for part in parts])
    joined = parts[0]
    for part, has_gap in zip(parts[1:], _follows_newline(lengths).T[1:], strict=True):
        gaps = NEWLINE if has_gap.all() else pc.if_else(has_gap, NEWLINE, NOTHING)
        joined = pc.binary_join_element_wise(joined, part, gaps)
    starts = np.arange(0, lengths.size + 1, len(parts), dtype=np.int32)
    return joined, pa.ListArray.from_arrays(starts, lengths.ravel().astype(np.int32))


def split_texts(texts: pa.Array, text_lengths: pa.Array, n_parts: int) -> list[pa.Array]:
    """Undo `join_texts`. A text that was not joined from `n_parts` goes whole into the last."""
    texts = texts.cast(pa.large_string()).fill_null("")
    if n_parts == 1 or not len(texts):
        return [texts] * n_parts
    starts = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    lengths = np.zeros((len(texts), n_parts), np.int64)
    lengths[:, -1] = np.diff(starts)
    listed = text_lengths.cast(pa.list_(pa.int32()))
    is_split = pc.list_value_length(listed).fill_null(0).to_numpy() == n_parts
    lengths[is_split] = listed.filter(is_split).flatten().to_numpy().reshape(-1, n_parts)
    # View the same bytes as twice as many strings: each part, after its newline or an empty string.
    ends = np.cumsum(np.append(starts[0], np.stack([_follows_newline(lengths), lengths], axis=2)))
    pieces = pa.LargeStringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), texts.buffers()[2])
    return [pieces[2 * part + 1 :: 2 * n_parts] for part in range(n_parts)]


def _follows_newline(lengths: NDArray[np.int64]) -> NDArray[np.bool_]:
    """A part follows a newline if it is not empty, and an earlier part is not empty either."""
    is_filled = lengths.T > 0
    earlier = accumulate(is_filled[:-1], np.logical_or, initial=np.zeros(len(lengths), bool))
    return (is_filled & list(earlier)).T


def warn_of_empty(documents: Documents, warnings: Warnings) -> None:
    """Warn of documents that no cluster can take, and of a table's rows that lack an id."""
    if documents.vectors is None:
        lengths = pc.binary_length(pc.utf8_trim_whitespace(documents.texts)).to_numpy()
        kind, filled = "Documents with an empty text", lengths
    else:
        rows = documents.vectors
        filled = rows.any(axis=1) if isinstance(rows, np.ndarray) else np.diff(rows.indptr)
        kind = "Documents with a zero vector, which has no direction"

    def name(row: np.integer) -> str:
        given = documents.ids[row].as_py()
        return documents.locator.name(row) + ("" if given is None else f" with id {given!r}")

    warnings.add(kind, np.flatnonzero(filled == 0), name)
    if documents.layout and documents.columns.id and documents.ids.null_count:
        rows = np.flatnonzero(documents.ids.is_null().to_numpy(zero_copy_only=False))
        warnings.add(f"Documents numbered for having no {documents.columns.id!r}", rows, name)


def _ids(column: Column, locator: Locator) -> pa.StringArray:
    if not isinstance(column, list) and column.type in (pa.int64(), pa.string()):
        texts = column.cast(pa.string())
        lengths = pc.min_max(pc.binary_length(texts)).as_py()
        if not texts.null_count and lengths["min"] > 0 and lengths["max"] <= MAX_ID_LENGTH:
            return texts
    ids: list[str | None] = []
    for row, value in enumerate(as_list(column)):
        if type(value) is float:
            if not is_whole(value):
                raise locator.error(row, f"has the id {value}, which is not exact. Quote it.")
            value = int(value)
        if type(value) in (bool, list, dict):
            raise locator.error(row, "has an id that is neither a string nor a whole number.")
        text = "" if value is None else value.hex() if type(value) is bytes else str(value)
        if len(text) > MAX_ID_LENGTH:
            fault = f"has an id of more than {MAX_ID_LENGTH} characters."
            raise locator.error(row, fault, LimitExceededError)
        ids.append(text or None)
    return as_strings(ids, locator, pa.string())


def is_whole(value: object) -> bool:
    """Tables with gaps store whole numbers as floats, which are exact only below 2**53."""
    return isinstance(value, float) and value.is_integer() and abs(value) < 2**53


def _weights(column: Column, locator: Locator) -> NDArray[np.float64]:
    values = as_list(column)
    for row, value in enumerate(values):
        if value is not None and not (type(value) in (int, float) and 0 <= value < 1e38):
            fault = f"has the weight {value!a:.60}. A weight is a finite number, 0 or more."
            raise locator.error(row, fault)
    return np.array([1 if value is None else value for value in values], np.float64)
