"""Cluster vectors laid out by column, so that a sparse row meets only the values it needs.

A common column has one dense run with a value for each cluster. A rare one lists its few non-zeros.
A run takes at most `DENSITY` times the room of a list, so memory follows the non-zeros.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

from spherule.engine.arrays import Floats, Integers, Labels, PerCluster, PerRow
from spherule.engine.simd.jit import frozen, kernel, step
from spherule.engine.simd.lanes import LANES, aligned_zeros, fill, load, padded, prefetch, store

DENSITY = 16


class Csr(NamedTuple):
    """A CSR array as kernels take it. Unsigned positions spare Numba's check for negative ones."""

    starts: NDArray[np.uint64]
    columns: NDArray[np.uint32]
    values: Floats

    @classmethod
    def of(cls, matrix: sparse.csr_array, dtype: DTypeLike) -> "Csr":
        columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
        values = matrix.data.astype(dtype, copy=False)
        return cls(*(frozen(a) for a in (matrix.indptr.astype(np.uint64), columns, values)))


class Table(NamedTuple):
    """A cluster's vector is the weighted sum of the source rows that it owns."""

    owners: Labels  # The cluster of each source row.
    places: NDArray[np.int32]  # For each column: the index of its run, or ~index of its list.
    runs: Floats
    list_starts: NDArray[np.uint64]
    list_sources: NDArray[np.uint32]
    list_values: Floats


def build_table(
    sources: Csr,
    n_columns: int,
    owners: Labels,
    weights: PerRow,
    n_clusters: int,
    run_dtype: DTypeLike | None = None,
) -> Table:
    """The runs are summed in `run_dtype`, or else in that of the sources."""
    width, dtype = padded(n_clusters), sources.values.dtype
    counts = np.zeros(n_columns, np.int64)
    _count_columns(sources.columns, counts)
    common = counts * DENSITY >= width
    places = np.where(common, np.cumsum(common) - 1, ~np.arange(n_columns)).astype(np.int32)
    counts[common] = 0
    ends = np.concatenate([[0], np.cumsum(counts)]).astype(np.uint64)
    table = Table(
        owners,
        places,
        runs=aligned_zeros((int(common.sum()), width), dtype if run_dtype is None else run_dtype),
        list_starts=ends,
        list_sources=np.empty(ends[-1], np.uint32),
        list_values=np.empty(ends[-1], dtype),
    )
    _fill_table(sources, frozen(np.ascontiguousarray(weights)), ends[:-1].copy(), table)
    return table


@kernel
def _count_columns(columns: Integers, out_counts: Integers) -> None:
    for column in columns:
        out_counts[column] += 1


@kernel
def _fill_table(sources: Csr, weights: PerRow, scratch_cursors: Integers, out: Table) -> None:
    for source in range(len(weights)):
        for at in range(sources.starts[source], sources.starts[source + 1]):
            place, value = out.places[sources.columns[at]], weights[source] * sources.values[at]
            if place >= 0:
                out.runs[place, out.owners[source]] += value
            else:
                entry = scratch_cursors[~place]
                out.list_sources[entry], out.list_values[entry] = source, value
                scratch_cursors[~place] += 1


@step
def add_products(rows: Csr, row: int, table: Table, out_scores: PerCluster) -> None:
    """Add the row's inner product with each cluster's vector to that cluster's score."""
    width, last = len(out_scores), len(rows.columns) - 1
    first_lanes = second_lanes = fill(out_scores, 0)  # Up to 32 clusters need no trip to memory.
    for at in range(rows.starts[row], rows.starts[row + 1]):
        place, value = table.places[rows.columns[at]], rows.values[at]
        if place < 0:
            for entry in range(table.list_starts[~place], table.list_starts[~place + 1]):
                owner = np.uint32(table.owners[table.list_sources[entry]])
                out_scores[owner] += value * table.list_values[entry]
            continue
        run, factor = table.runs[np.uint32(place)], fill(out_scores, value)
        first_lanes = first_lanes + factor * load(run, 0)
        if width > LANES:
            second_lanes = second_lanes + factor * load(run, LANES)
        if width > 2 * LANES:
            ahead = table.places[rows.columns[min(int(np.int64(at)) + 4, last)]]
            upcoming = table.runs[max(ahead, 0)]
            for lane in range(2 * LANES, width, LANES):
                prefetch(upcoming, lane - LANES)
                store(out_scores, lane, load(out_scores, lane) + factor * load(run, lane))
    store(out_scores, 0, load(out_scores, 0) + first_lanes)
    if width > LANES:
        store(out_scores, LANES, load(out_scores, LANES) + second_lanes)
