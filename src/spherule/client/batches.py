"""Documents and queries for the routes that take a batch in the request, not a file."""

import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, repeat
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import orjson

from spherule import formats
from spherule.client import uploads
from spherule.client.connection import Connection, Param, given, raw, to_json
from spherule.client.uploads import DocumentsLike, FieldOptions, Rows
from spherule.errors import InputError, InvalidOptionError
from spherule.formats.schema import Layout

BATCH_SIZE = 2_000
BATCH_BYTES = 1_000_000  # Each query repeats its excluded ids, so rows alone do not bound the size.
# The row number in an error. It must precede any quotation mark, after which come users' texts.
POSITION = re.compile(r"""^([^'"]*?\b(?:row|query) )(\d+)""", re.IGNORECASE)

Ids: TypeAlias = Iterable[str | int]
Exclude: TypeAlias = str | Ids | Iterable[Ids]
"""Ids for every query, or a list of ids for each."""
Filter: TypeAlias = Mapping[str, Any]
FetchColumns: TypeAlias = Callable[[], formats.Columns | None]
"""Fetches the columns that a model's corpus reads from a table, or None if it has seen no table."""


def batches_of(
    documents: DocumentsLike, fields: FieldOptions, fetch_columns: FetchColumns = lambda: None
) -> Iterator[Rows]:
    """Matrices or lists, each small enough for a request. A lone string is one text."""
    documents = [documents] if isinstance(documents, str) else documents
    parts: Iterable[Rows]
    if uploads.has_columns(documents):
        options = formats.Fields(**{"metadata_fields": ""} | uploads.as_query(fields))
        parts = _read(documents, options, fetch_columns())
    else:
        uploads.refuse_field_options(uploads.as_query(fields))
        parts = [uploads.as_rows(documents)]
    for rows in parts:
        for start in range(0, len(rows) if isinstance(rows, list) else rows.shape[0], BATCH_SIZE):
            yield rows[start : start + BATCH_SIZE]


def items_of(batches: Iterable[Rows]) -> Iterator[object]:
    return chain.from_iterable(map(as_items, batches))


def _read(
    documents: DocumentsLike, fields: formats.Fields, columns: formats.Columns | None
) -> Iterator[Rows]:
    """The texts or vectors that the service would find if these documents were uploaded."""
    schema = formats.Schema(columns, Layout(header=())) if columns else None
    with uploads.as_upload(documents, {}) as upload:
        for batch in formats.read(upload.path, upload.media_type, None, fields, schema=schema):
            texts, vectors = batch.texts, batch.vectors
            yield texts.to_pylist() if vectors is None and texts else vectors


def as_items(rows: Rows) -> Iterable[object]:
    """JSON can hold a list or a dense matrix as it is. A sparse matrix becomes objects."""
    if isinstance(rows, list | np.ndarray):
        return rows
    cuts = rows.indptr[1:-1]
    pairs = zip(np.split(rows.indices, cuts), np.split(rows.data, cuts), strict=True)
    return [{"sparse": {"indices": indices, "values": values}} for indices, values in pairs]


def post_batch(
    connection: Connection, path: str, key: str, rows: Rows, **options: Param | Filter
) -> Any:
    """A dense matrix travels as `.npy` with its options in the query, and other rows as JSON."""
    if not isinstance(rows, np.ndarray):
        return connection.send("POST", path, **{key: as_items(rows)}, **given(**options))
    np.save(buffer := io.BytesIO(), rows)
    query: dict[str, Any] = given(**options)
    if "filter" in query:
        query["filter"] = to_json(query["filter"]).decode()
    return connection.call("POST", path, raw(buffer.getvalue(), "application/x-npy"), **query)


def renumbered(error: InputError, first_row: int) -> InputError:
    """The service counts rows within one request, but the caller counts across all batches."""
    return type(error)(POSITION.sub(lambda at: f"{at[1]}{first_row + int(at[2])}", str(error)))


def excluding(batches: Iterator[Rows], exclude: Exclude | None) -> Iterator[Rows]:
    """Add the ids to leave out of each query's results, which only JSON objects can carry."""
    if exclude is None:
        yield from batches
        return
    batch: list[orjson.Fragment] = []
    n_bytes = 0
    for query, ids in _paired(items_of(batches), exclude):
        encoded = to_json(_as_object(query, ids))
        if len(batch) == BATCH_SIZE or (batch and n_bytes + len(encoded) > BATCH_BYTES):
            yield batch
            batch, n_bytes = [], 0
        batch.append(orjson.Fragment(encoded))
        n_bytes += len(encoded) + 1
    if batch:
        yield batch


def _paired(queries: Iterable[object], exclude: Exclude) -> Iterator[tuple[object, list[str]]]:
    entries = [exclude] if _is_id(exclude) else _listed(exclude)
    if all(map(_is_id, entries)):
        yield from zip(queries, repeat(_ids(entries)))
        return
    lists, n_queries = list(map(_ids, entries)), 0
    for n_queries, query in enumerate(queries, 1):
        if n_queries <= len(lists):
            yield query, lists[n_queries - 1]
    if n_queries != len(lists):
        raise InvalidOptionError(
            f"exclude has {len(lists)} lists of ids for {n_queries} queries. Give a list for each "
            "query, or just the ids to leave out of all."
        )


def _as_object(query: object, ids: list[str]) -> dict[str, object]:
    if not isinstance(query, Mapping):
        return {"text" if isinstance(query, str) else "vector": query, "exclude": ids}
    own = query.get("exclude")
    return {**query, "exclude": ids if own is None else _ids(own) + ids}


def _is_id(value: object) -> bool:
    return isinstance(value, str | Integral) and not isinstance(value, bool)


def _ids(values: object) -> list[str]:
    ids = _listed(values)
    for id_ in ids:
        if not _is_id(id_):
            raise _not_ids(id_)
    return list(map(str, ids))


def _listed(values: object) -> list[object]:
    if hasattr(values, "to_pylist"):
        return values.to_pylist()
    # Iterating over these would give characters, keys or the names of columns.
    is_misleading = isinstance(values, str | bytes | Mapping) or hasattr(values, "columns")
    if is_misleading or not isinstance(values, Iterable):
        raise _not_ids(values)
    return list(values)


def _not_ids(value: object) -> InvalidOptionError:
    return InvalidOptionError(
        f"exclude takes a list of ids, or such a list for each query, but it has {value!r:.60}. "
        "An id is a string or a whole number."
    )
