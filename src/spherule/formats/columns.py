"""Turn named columns, whose roles are known, into documents."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spherule.errors import LimitExceededError
from spherule.formats.documents import Column, Documents, Table
from spherule.formats.metadata import as_metadata, as_strings, nesting_of
from spherule.formats.places import Places, Warnings
from spherule.formats.schema import Columns
from spherule.formats.vectors import as_vectors, dense_from_columns

MAX_ID_LENGTH = 1024
NEWLINE, NOTHING = pa.scalar("\n", pa.large_string()), pa.scalar("", pa.large_string())


def assemble(
    table: Table, columns: Columns, places: Places, metadata_fields: Sequence[str] | None = None
) -> Documents:
    """A column that the table lacks counts as empty, as a key that JSON leaves out does."""
    n_rows = len(next(iter(table.values())))

    def column(name: str) -> Column:
        return table[name] if name in table else [None] * n_rows

    vectors = None
    if isinstance(columns.vector, str):
        vectors = as_vectors(column(columns.vector), places)
    elif columns.vector:
        vectors = dense_from_columns(list(map(column, columns.vector)), places)
    if metadata_fields is None:
        taken = set(columns.names)
        metadata_fields = [name for name in table if name not in taken]
    metadata = {name: table[name] for name in metadata_fields if name in table}
    texts, text_lengths = join_texts([_texts(column(name), places) for name in columns.text])
    return Documents(
        ids=_ids(column(columns.id), places) if columns.id else pa.nulls(n_rows, pa.string()),
        texts=texts,
        vectors=vectors,
        weights=_weights(column(columns.weight), places) if columns.weight else None,
        metadata=as_metadata(metadata, places),
        nesting=nesting_of(metadata.values()),
        places=places,
        columns=columns,
        text_lengths=text_lengths,
    )


def join_texts(
    parts: list[pa.LargeStringArray],
) -> tuple[pa.LargeStringArray | None, pa.ListArray | None]:
    """Put each row's parts a line apart. Also gives their lengths, for `split_texts`."""
    parts = [part.fill_null("") if part.null_count else part for part in parts]
    if len(parts) < 2:
        return (parts[0] if parts else None), None
    lengths = np.column_stack([pc.binary_length(part).to_numpy() for part in parts])
    joined = parts[0]
    for part, has_gap in zip(parts[1:], _gaps(lengths).T[1:], strict=True):
        gaps = NEWLINE if has_gap.all() else pc.if_else(has_gap, NEWLINE, NOTHING)
        joined = pc.binary_join_element_wise(joined, part, gaps)
    starts = np.arange(0, lengths.size + 1, len(parts), dtype=np.int32)
    listed = pa.ListArray.from_arrays(starts, lengths.ravel().astype(np.int32))
    return joined, listed


def split_texts(texts: pa.Array, text_lengths: pa.Array, n_parts: int) -> list[pa.Array]:
    """Undo `join_texts`. A text that was not made of that many parts is all in the last."""
    texts = texts.cast(pa.large_string()).fill_null("")
    if n_parts == 1 or not len(texts):
        return [texts] * n_parts
    starts = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    lengths = np.zeros((len(texts), n_parts), np.int64)
    lengths[:, -1] = np.diff(starts)
    listed = text_lengths.cast(pa.list_(pa.int32()))
    is_split = pc.list_value_length(listed).fill_null(0).to_numpy() == n_parts
    lengths[is_split] = listed.filter(is_split).flatten().to_numpy().reshape(-1, n_parts)
    # The same bytes, cut before and after each line break that parts two columns.
    ends = np.cumsum(np.append(starts[0], np.stack([_gaps(lengths), lengths], axis=2)))
    pieces = pa.LargeStringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), texts.buffers()[2])
    return [pieces[2 * part + 1 :: 2 * n_parts] for part in range(n_parts)]


def _gaps(lengths: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which parts come after a line break: those that are filled, and not the first to be."""
    is_filled = lengths.T > 0
    earlier = accumulate(is_filled[:-1], np.logical_or, initial=np.zeros(len(lengths), bool))
    return (is_filled & list(earlier)).T


def note_empty(documents: Documents, warnings: Warnings) -> None:
    """Name the documents that no cluster can take, and a table's rows that lack their id."""
    if documents.vectors is None:
        lengths = pc.binary_length(pc.utf8_trim_whitespace(documents.texts)).to_numpy()
        kind, filled = "Documents with an empty text", lengths
    else:
        rows = documents.vectors
        filled = rows.any(axis=1) if isinstance(rows, np.ndarray) else np.diff(rows.indptr)
        kind = "Documents with a zero vector, which has no direction"

    def name(row: int) -> str:
        given = documents.ids[row].as_py()
        return documents.places.name(row) + ("" if given is None else f" with id {given!r}")

    warnings.add(kind, np.flatnonzero(filled == 0), name)
    if documents.layout and documents.columns.id and documents.ids.null_count:
        rows = np.flatnonzero(documents.ids.is_null().to_numpy(zero_copy_only=False))
        warnings.add(f"Documents numbered for having no {documents.columns.id!r}", rows, name)


def _ids(column: Column, places: Places) -> pa.StringArray:
    if not isinstance(column, list) and column.type in (pa.int64(), pa.string()):
        texts = column.cast(pa.string())
        lengths = pc.min_max(pc.binary_length(texts)).as_py()
        if not texts.null_count and lengths["min"] > 0 and lengths["max"] <= MAX_ID_LENGTH:
            return texts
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


def _weights(column: Column, places: Places) -> NDArray[np.float64]:
    values = column if isinstance(column, list) else column.to_pylist()
    for row, value in enumerate(values):
        if value is not None and not (type(value) in (int, float) and 0 <= value < 1e38):
            fault = f"has the weight {value!a:.60}. A weight is a finite number, 0 or more."
            raise places.refuse(row, fault)
    return np.array([1 if value is None else value for value in values], np.float64)
