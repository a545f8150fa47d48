"""Stored documents as the rows of the table that they came from."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from spherule.formats import Schema
from spherule.formats.documents.assembly import split_texts
from spherule.formats.schema import first_named
from spherule.service.corpus.segments import METADATA, fields_of

COLUMNS = "columns."  # Prefixes the input's columns in a table that has other columns too.


def of(schema: Schema, ids: pa.Array, entries: pa.Table) -> dict[str, pa.Array | pa.ChunkedArray]:
    """Every column but the vector's, under its own name and in its own place."""
    roles, layout, fields = schema.columns, schema.layout, fields_of(entries)
    columns = {}
    if layout and roles.id:
        # A number that the corpus gave must not pass for one of the user's ids.
        given = pc.if_else(entries["is_numbered"].cast(pa.bool_()).fill_null(False), None, ids)
        columns[roles.id] = _as_integers(given) if layout.has_integer_ids else given
    elif not (layout and first_named(["id"], fields)):
        columns["id"] = ids
    if entries["text"].type != pa.null():
        names = roles.text or ("text",)
        texts, lengths = (entries[part].combine_chunks() for part in ("text", "text_lengths"))
        columns |= zip(names, split_texts(texts, lengths, len(names)), strict=True)
    if entries["weight"].type != pa.null():
        columns[roles.weight or "weight"] = entries["weight"]
    kept_twice = layout.metadata_fields or () if layout else ()
    for name, values in fields.items():
        if name not in columns:
            columns[name] = values
        elif name not in kept_twice:
            columns[METADATA + name] = values
    header = [name for name in layout.header if name in columns] if layout else []
    first = ["id"] if columns.get("id") is ids else []
    return {name: columns[name] for name in (*first, *header, *columns)}


def _as_integers(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """The ids as integers, unless a later document has brought an id that is not one."""
    with suppress(pa.ArrowInvalid):
        if (numbers := ids.cast(pa.int64())).cast(ids.type).equals(ids):
            return numbers
    return ids
