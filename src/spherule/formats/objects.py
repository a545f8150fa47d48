"""Turn parsed JSON into documents."""

from collections.abc import Container
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa

from spherule.errors import InvalidDocumentError
from spherule.formats.columns import assemble, note_empty
from spherule.formats.documents import Column, Documents, Fields
from spherule.formats.metadata import check_field_count
from spherule.formats.places import Places, Warnings
from spherule.formats.tables.roles import document_roles
from spherule.formats.vectors import as_vectors

BARE: dict[type, str] = {str: "text", list: "vector"}
RESERVED = frozenset({"id", "text", "vector", "sparse", "weight"})
SHADOWED = "metadata."
"""Marks a metadata field, until the roles are taken, whose name a role has too."""


def from_objects(items: list[Any]) -> Documents:
    """Validate documents or queries. A bare string is a text, and a bare list is a vector."""
    if not isinstance(items, list) or not items:
        raise InvalidDocumentError("Expected a list of one or more documents.")
    places, warnings = Places(), Warnings()
    table = to_columns(items, places)
    columns = document_roles(table, Fields(), has_weights=True)
    if not columns.vector:
        texts = table.get("text", [None])
        if None in texts:
            raise places.refuse(texts.index(None), 'has no "text", "vector" or "sparse".')
    documents = unshadow(assemble(table, columns, places))
    note_empty(documents, warnings)
    return replace(documents, warnings=warnings.messages())


def from_queries(items: list[Any]) -> Documents:
    """Like `from_objects` for what will not be stored, which needs no warnings. Far quicker."""
    if set(map(type, items)) == {list}:
        return Documents(pa.nulls(len(items), pa.string()), vectors=as_vectors(items, Places()))
    return from_objects(items)


def to_columns(items: list[Any], places: Places, needed: Container[str] = ()) -> dict[str, Column]:
    """Give each key a column, and each key of "metadata" too, unless all null and not `needed`."""
    records = [
        item if type(item) is dict else _bare(item, row, places) for row, item in enumerate(items)
    ]
    columns = _transpose(records, needed)
    if "vector" in columns and "sparse" in columns:
        row = max(_first_given(columns["vector"]), _first_given(columns["sparse"]))
        raise places.refuse(row, 'mixes "vector" with "sparse". Use one of them throughout.')
    if nested := columns.pop("metadata", None):
        for row, fields in enumerate(nested):
            if fields is not None and type(fields) is not dict:
                raise places.refuse(row, 'has "metadata" that is not an object.')
        for name, values in _transpose([fields or {} for fields in nested]).items():
            columns[SHADOWED + name if name in RESERVED or name in columns else name] = values
    return columns


def unshadow(documents: Documents) -> Documents:
    if documents.metadata is None:
        return documents
    names = documents.metadata.column_names
    plain = [name.removeprefix(SHADOWED) for name in names]
    names = [new if new not in names else old for old, new in zip(names, plain, strict=True)]
    return replace(documents, metadata=documents.metadata.rename_columns(names))


def _bare(item: Any, row: int, places: Places) -> dict[str, Any]:
    if type(item) not in BARE:
        raise places.refuse(row, f"is {item!a:.60}. Send an object, a string or a list of numbers.")
    return {BARE[type(item)]: item}


def _transpose(records: list[dict[str, Any]], needed: Container[str] = ()) -> dict[str, Column]:
    names = dict.fromkeys(chain.from_iterable(records))
    check_field_count(len(names))
    columns = {name: [record.get(name) for record in records] for name in names}
    return {
        name.encode(errors="replace").decode(): values
        for name, values in columns.items()
        if _first_given(values) >= 0 or name in needed
    }


def _first_given(values: list[Any]) -> int:
    return next((row for row, value in enumerate(values) if value is not None), -1)
