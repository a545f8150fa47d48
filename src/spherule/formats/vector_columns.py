"""Vectors as a column of a table, in the forms that uploads take."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array


def vector_column(rows: NDArray[np.floating] | csr_array) -> pa.Array:
    """A list of numbers for each row, or the `indices` and `values` of a sparse one."""
    if isinstance(rows, np.ndarray):
        return pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    parts = (pa.LargeListArray.from_arrays(rows.indptr, x) for x in (rows.indices, rows.data))
    return pa.StructArray.from_arrays(list(parts), ["indices", "values"])
