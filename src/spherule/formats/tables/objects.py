"""Turn parsed JSON objects into named columns, and a request's objects into documents."""

from collections.abc import Container
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from spherule.errors import InvalidDocumentError
from spherule.formats.diagnostics import Locator, Warnings
from spherule.formats.documents.assembly import assemble, warn_of_empty
from spherule.formats.documents.batch import Column, Documents, Fields
from spherule.formats.documents.metadata import check_field_count
from spherule.formats.documents.vectors import as_vectors
from spherule.formats.tables.roles import api_roles

CONTENTS = frozenset({"text", "vector", "sparse"})
RESERVED = CONTENTS | {"id", "weight"}
METADATA_PREFIX = "metadata."
"""Keeps a metadata field apart from a column of the same name until the roles are assigned."""


def from_objects(items: list[Any]) -> Documents:
    """Validate documents or queries. A bare string is a text, and a bare list is a vector."""
    if not isinstance(items, list) or not items:
        raise InvalidDocumentError("Expected a list of one or more documents.")
    locator, warnings = Locator(), Warnings()
    table = to_columns(items, locator)
    columns = api_roles(table, Fields(), has_weights=True)
    if not columns.vector and None in (texts := table.get("text", [None])):
        raise locator.error(texts.index(None), 'has no "text", "vector" or "sparse".')
    documents = strip_metadata_prefix(assemble(table, columns, locator))
    warn_of_empty(documents, warnings)
    return replace(documents, warnings=warnings.messages())


def from_queries(items: list[Any]) -> Documents:
    """Like `from_objects`, but much faster for bare vectors, of which it gives no warnings."""
    if set(map(type, items)) == {list}:
        return Documents(pa.nulls(len(items), pa.string()), vectors=as_vectors(items, Locator()))
    return from_objects(items)


def to_columns(
    items: list[Any], locator: Locator, needed: Container[str] = ()
) -> dict[str, Column]:
    """Make a column of each key and each key of "metadata". Drop all-null ones unless `needed`."""
    records = [
        one if type(one) is dict else _as_object(one, row, locator) for row, one in enumerate(items)
    ]
    columns = _transpose(records, needed)
    if "vector" in columns and "sparse" in columns:
        row = max(_first_given(columns["vector"]), _first_given(columns["sparse"]))
        raise locator.error(row, 'mixes "vector" with "sparse". Use one of them throughout.')
    if nested := columns.pop("metadata", None):
        for row, fields in enumerate(nested):
            if fields is not None and type(fields) is not dict:
                raise locator.error(row, 'has "metadata" that is not an object.')
        for name, values in _transpose([fields or {} for fields in nested]).items():
            is_taken = name in RESERVED or name in columns
            columns[METADATA_PREFIX + name if is_taken else name] = values
    return columns


def strip_metadata_prefix(documents: Documents) -> Documents:
    if documents.metadata is None:
        return documents
    names = documents.metadata.column_names
    plain = [name.removeprefix(METADATA_PREFIX) for name in names]
    names = [new if new not in names else old for old, new in zip(names, plain, strict=True)]
    return replace(documents, metadata=documents.metadata.rename_columns(names))


def _as_object(item: object, row: int, locator: Locator) -> dict[str, object]:
    if type(item) not in (str, list):
        raise locator.error(row, f"is {item!a:.60}. Send an object, a string or a list of numbers.")
    return {"text" if type(item) is str else "vector": item}


def _transpose(records: list[dict[str, Any]], needed: Container[str] = ()) -> dict[str, Column]:
    names = dict.fromkeys(chain.from_iterable(records))
    check_field_count(len(names))
    columns = {name: [record.get(name) for record in records] for name in names}
    return {
        name.encode(errors="replace").decode(): values
        for name, values in columns.items()
        if _first_given(values) >= 0 or name in needed
    }


def _first_given(values: Column) -> int:
    return next((row for row, value in enumerate(values) if value is not None), -1)
