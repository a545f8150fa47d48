"""The kinds of arrays that the engine passes around, each with its shape."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Floats: TypeAlias = NDArray[np.floating]
Integers: TypeAlias = NDArray[np.integer]

Vector: TypeAlias = Annotated[Floats, "n_columns"]
Dense: TypeAlias = Annotated[Floats, "n_rows n_columns"]
Matrix: TypeAlias = Dense | csr_array
"""Rows or centroids, one to a row."""

PerRow: TypeAlias = Annotated[Floats, "n_rows"]
PerCluster: TypeAlias = Annotated[Floats, "n_clusters"]
Labels: TypeAlias = Annotated[NDArray[np.int32], "n_rows"]
"""Each row's position among the centroids, or -1."""
RowNumbers: TypeAlias = Annotated[NDArray[np.int64], "n_chosen"]
Mask: TypeAlias = Annotated[NDArray[np.bool_], "n_rows"]
RowArrays: TypeAlias = Sequence[NDArray[Any]]  # Arrays of any types, each with one value a row.
