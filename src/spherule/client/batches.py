"""Documents and queries for the routes that take a batch in the request, not a file."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from spherule import formats
from spherule.client.connection import Connection, given, raw, to_json
from spherule.client.uploads import (
    Columns,
    Documents,
    as_rows,
    as_upload,
    checked,
    is_frame,
    is_path,
    refuse_columns,
)
from spherule.errors import InputError
from spherule.formats.schema import Layout

BATCH_SIZE = 2_000
# The row that an error names. What follows a quotation mark may be the caller's own text.
POSITION = re.compile(r"""^([^'"]*?\b(?:row|query) )(\d+)""", re.IGNORECASE)

KnownColumns = Callable[[], dict[str, Any] | None]
"""Fetches the columns by which a model's corpus reads a table, once it has seen one."""


def batches_of(
    documents: Documents, columns: Columns, known: KnownColumns = lambda: None
) -> Iterator[Any]:
    """Matrices or lists, each small enough for a request. A lone string is one text."""
    fields, documents = checked(columns), [documents] if isinstance(documents, str) else documents
    parts: Iterable[Any]
    if is_path(documents) or is_frame(documents):
        parts = _read(documents, fields, known)
    else:
        refuse_columns(fields)
        parts = [as_rows(documents)]
    for rows in parts:
        for start in range(0, len(rows) if isinstance(rows, list) else rows.shape[0], BATCH_SIZE):
            yield rows[start : start + BATCH_SIZE]


def items_of(
    documents: Documents, columns: Columns, known: KnownColumns = lambda: None
) -> Iterator[object]:
    """One by one, as JSON can hold them."""
    return (item for rows in batches_of(documents, columns, known) for item in as_items(rows))


def _read(documents: Documents, fields: dict[str, Any], known: KnownColumns) -> Iterator[Any]:
    """The texts or vectors that the service would find in an upload of these."""
    schema = None
    if columns := known():
        # Where there are vectors, they alone are asked about.
        vector = (
            tuple(columns["vector"]) if isinstance(columns["vector"], list) else columns["vector"]
        )
        content = formats.Columns(() if vector else tuple(columns["text"]), vector=vector)
        schema = formats.Schema(content, Layout(header=()))
    with as_upload(documents, {}) as upload:
        options = formats.Fields(**{"metadata_fields": ""} | fields)
        yield from map(
            _content, formats.read(upload.path, upload.media_type, None, options, schema=schema)
        )


def _content(batch: formats.Documents) -> Any:
    return batch.texts.to_pylist() if batch.vectors is None and batch.texts else batch.vectors


def as_items(rows: Any) -> Any:
    """What JSON can hold of a list or a matrix."""
    if not sparse.issparse(rows):
        return rows
    cuts = rows.indptr[1:-1]
    pairs = zip(np.split(rows.indices, cuts), np.split(rows.data, cuts), strict=True)
    return [{"sparse": {"indices": indices, "values": values}} for indices, values in pairs]


def post_batch(connection: Connection, path: str, key: str, rows: Any, **options: Any) -> Any:
    options = given(**options)
    if not isinstance(rows, np.ndarray):
        return connection.send("POST", path, **{key: as_items(rows)}, **options)
    np.save(buffer := io.BytesIO(), rows)
    if "filter" in options:
        options["filter"] = to_json(options["filter"]).decode()
    return connection.call("POST", path, raw(buffer.getvalue(), "application/x-npy"), **options)


def renumbered(error: InputError, first_row: int) -> InputError:
    """The service counts rows within a request, and the caller within all that it gave."""
    return type(error)(POSITION.sub(lambda at: f"{at[1]}{first_row + int(at[2])}", str(error)))
