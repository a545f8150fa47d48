"""Documents and queries for the routes that take a batch in the request, not a file."""

import io
from collections.abc import Iterable, Iterator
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

BATCH_SIZE = 2_000


def batches_of(documents: Documents, columns: Columns) -> Iterator[Any]:
    """Matrices or lists, each small enough for a request. A lone string is one text."""
    fields, documents = checked(columns), [documents] if isinstance(documents, str) else documents
    parts: Iterable[Any]
    if is_path(documents) or is_frame(documents):
        parts = map(content_of, read(documents, columns))
    else:
        refuse_columns(fields)
        parts = [as_rows(documents)]
    for rows in parts:
        for start in range(0, len(rows) if isinstance(rows, list) else rows.shape[0], BATCH_SIZE):
            yield rows[start : start + BATCH_SIZE]


def items_of(documents: Documents, columns: Columns) -> Iterator[object]:
    """One by one, as JSON can hold them."""
    return (item for rows in batches_of(documents, columns) for item in as_items(rows))


def read(documents: Documents, columns: Columns) -> Iterator[formats.Documents]:
    """The documents that the service would find in an upload of these."""
    with as_upload(documents, columns) as upload:
        fields = formats.Fields(**upload.fields)
        yield from formats.read(upload.path, upload.media_type, fields=fields)


def content_of(batch: formats.Documents) -> Any:
    return batch.texts.to_pylist() if batch.vectors is None and batch.texts else batch.vectors


def as_objects(batch: formats.Documents) -> list[dict[str, Any]]:
    """Whole documents, with their ids and metadata."""
    columns = given(id=batch.ids, text=batch.texts, metadata=batch.metadata)
    columns = {name: column.to_pylist() for name, column in columns.items()}
    if batch.kind == "sparse":
        columns["sparse"] = [item["sparse"] for item in as_items(batch.vectors)]
    else:
        columns |= given(vector=batch.vectors)
    columns |= given(weight=batch.weights)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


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
