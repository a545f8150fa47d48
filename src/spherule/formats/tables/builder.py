"""Turn the tables or matrices that a reader finds in one file into batches of documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.errors import InvalidOptionError
from spherule.formats.diagnostics import Locator, Warnings
from spherule.formats.documents.assembly import assemble
from spherule.formats.documents.batch import Documents, Fields, Table
from spherule.formats.documents.metadata import cast_to_schema
from spherule.formats.documents.vectors import dense_from_array, sparse_from_matrix
from spherule.formats.schema import Columns, Dialect, Layout, Schema
from spherule.formats.tables import roles
from spherule.formats.tables.guesses import sample

Batches = Iterator[Documents]


@dataclass
class DocumentBuilder:
    """The first batch settles the columns' roles, and later batches of the file keep to them."""

    fields: Fields
    schema: Schema
    """The schema of the corpus that the file is for."""
    warnings: Warnings
    terms: list[str] | None
    dialect: Dialect
    form: Literal["table", "documents", "request"] = "table"
    """A `table` has the user's own column names, and `documents` have the API's, such as "text".
    A `request` is like `documents`, and also takes weights from "weight" without an option."""
    columns: Columns | None = None
    n_rows: int = 0
    """How many rows came before the batch that is being read."""
    _seen_names: dict[str, None] = field(default_factory=dict)

    def locator(self, lines: Sequence[int] | None = None) -> Locator:
        """Locate the rows of the batch that is being read, by their line numbers if given."""
        return Locator(self.n_rows, None if lines is None else np.asarray(lines))

    def assign_roles(self, table: Table, locator: Locator) -> Columns:
        if self.form == "table":
            self.columns = roles.find_roles(table, self.fields, self.schema, locator, self.warnings)
        else:
            self.columns = roles.api_roles(table, self.fields, has_weights=self.form == "request")
        self._seen_names = dict.fromkeys(table)
        return self.columns

    def from_table(self, table: Table, locator: Locator) -> Documents:
        if self.form == "table":
            table = dict(zip(self.schema.canonical_names(table), table.values(), strict=True))
        columns = self.columns or self.assign_roles(table, locator)
        if late := {name: table[name] for name in table if name not in self._seen_names}:
            columns = roles.with_late_roles(columns, late, self.fields)
            if self.form != "table":
                own = roles.api_roles(late, Fields(), has_weights=self.form == "request")
                columns = columns.or_else(replace(own, vector=None))
            self.columns = columns
            self._seen_names |= dict.fromkeys(late)
        documents = assemble(table, columns, locator, self._metadata_fields())
        if self.form != "table":
            return documents
        if documents.metadata is not None:
            metadata = cast_to_schema(documents.metadata, self.schema.fields, locator)
            documents = replace(documents, metadata=metadata)
        layout = self._layout(table, columns)
        return replace(documents, layout=layout, has_guessed_ids=not self.fields.id_field)

    def from_matrix(self, matrix: NDArray[np.generic] | csr_array) -> Documents:
        validate = dense_from_array if isinstance(matrix, np.ndarray) else sparse_from_matrix
        vectors = validate(matrix, self.locator())
        if given := [option for option, value in vars(self.fields).items() if value]:
            raise InvalidOptionError(
                f"{given[0]} names a column, but this file is a bare matrix. Leave it out."
            )
        ids = pa.nulls(vectors.shape[0], pa.string())
        return Documents(ids, vectors=vectors, terms=self.terms, locator=self.locator())

    def check_metadata_fields(self) -> None:
        """Call this after the last batch, since a JSON key may first appear in any batch."""
        if names := list(self._seen_names):
            for name in roles.listed_columns(self.fields.metadata_fields, names):
                roles.require_column(name, names, "metadata_fields")

    def _layout(self, table: Table, columns: Columns) -> Layout:
        kept = self._metadata_fields()
        stored = {*columns.names, *(self._seen_names if kept is None else kept)}
        stored.difference_update(columns.vector_names)
        header = tuple(name for name in self._seen_names if name in stored)
        ids = sample(table.get(columns.id or "", []), 1)
        return Layout(header, kept, any(type(id_) in (int, float) for id_ in ids), self.dialect)

    def _metadata_fields(self) -> tuple[str, ...] | None:
        if self.fields.metadata_fields is not None:
            return tuple(roles.listed_columns(self.fields.metadata_fields, list(self._seen_names)))
        layout = self.schema.layout
        return layout.metadata_fields if layout and self.form == "table" else None
