"""The batch of documents that every reader produces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.formats.diagnostics import Locator
from spherule.formats.schema import Columns, Layout

BATCH_BYTES = 1 << 23
BATCH_ROWS = 1 << 16

Kind = Literal["text", "dense", "sparse"]
Vectors: TypeAlias = NDArray[np.float32] | csr_array
Column: TypeAlias = list[Any] | pa.Array
"""Parsed JSON values, or a typed column of a table."""
Table: TypeAlias = Mapping[str, Column]


@dataclass(frozen=True)
class Fields:
    """The caller's options that name columns. `Columns` holds the roles that result from them.

    An option that is unset falls back on the corpus's schema, and then on a guess.
    """

    text_field: str | Sequence[str] | None = None
    """The column of texts, or several to join."""
    id_field: str | None = None
    vector_field: str | None = None
    metadata_fields: str | Sequence[str] | None = None
    """The columns to keep as metadata. Unset keeps all the others."""
    weight_field: str | None = None
    """The column of weights. It is never guessed."""


@dataclass(frozen=True, eq=False)
class Documents:
    """Validated documents, column by column. They have texts, vectors or both."""

    ids: pa.StringArray
    """Null where the user gave none."""
    texts: pa.LargeStringArray | None = None
    """Never null: a missing text is empty."""
    vectors: Vectors | None = None
    """Finite float32, in C order or canonical CSR. Sparse batches may differ in width."""
    weights: NDArray[np.float64] | None = None
    metadata: pa.Table | None = None
    nesting: int = 0
    """The deepest nesting in the input's metadata. `metadata` holds nested values as JSON text."""
    terms: Sequence[str] | None = None
    """What each column of `vectors` counts, where the file says so."""
    warnings: Sequence[str] = ()
    file: Path | None = None
    """A `.npy` file that holds the vectors of all the batches, and can be used unconverted."""
    locator: Locator = Locator()  # noqa: RUF009
    columns: Columns = Columns()  # noqa: RUF009
    layout: Layout | None = None
    """Set only if the documents came from a table."""
    text_lengths: pa.ListArray | None = None
    """Where several columns make up the text, the number of bytes that each contributed."""
    has_guessed_ids: bool = False
    """Whether the ids are from a table's column that no option named."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def kind(self) -> Kind:
        if self.vectors is None:
            return "text"
        return "dense" if isinstance(self.vectors, np.ndarray) else "sparse"


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()
