"""Rows in shards. Centroids go out to them, and sums and samples come back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from operator import methodcaller
from pathlib import Path
from typing import Self

import numpy as np

from spherule.engine.arrays import Labels, Matrix, PerRow, RowArrays, RowNumbers
from spherule.engine.geometry import Totals
from spherule.engine.matrices import ones, stack
from spherule.engine.rows.inputs import rows_of
from spherule.engine.rows.interface import MemoryRows, Nearest, Rows, Rule, Selection, select
from spherule.engine.rows.parts import LocalParts, Parts
from spherule.engine.rows.sharded.shards import BYTES_PER_ROW, Shards
from spherule.engine.rows.sharded.spool import spool
from spherule.engine.simd.threads import Threads
from spherule.errors import InvalidRowsError

ToRows = Callable[[Matrix, Threads, PerRow | None], Rows]


@dataclass(frozen=True, eq=False)
class ShardedRows(Rows):
    """`bases` holds the mean base for every row, which is enough to recognise rounding noise."""

    shards: Parts  # Of `MemoryRows`.
    edges: RowNumbers  # The first row of each shard, and then the number of rows.
    blank: MemoryRows  # Of the same kind as the shards, with no rows.
    values_per_row: float
    budget: int  # The bytes that a fit may fill with rows.
    scratch: Path | None

    kind = "sharded"

    @classmethod
    def of(cls, shards: Shards, to_rows: ToRows, threads: Threads, weights: PerRow | None) -> Self:
        edges = np.cumsum([0, *shards.sizes])
        weights = ones(edges[-1]) if weights is None else weights
        cut = [None] * len(shards.sizes) if _all_ones(weights) else np.split(weights, edges[1:-1])
        # A Dask worker runs one task on each of its own threads.
        inner = threads if isinstance(shards.parts, LocalParts) else Threads(threads.limit or 1)
        parts = shards.parts.derive(partial(_shard_rows, to_rows, inner), cut, edges[:-1].tolist())
        blank, base = to_rows(shards.blank, threads, None).take(slice(0)), 1.0
        if not blank.geometry.unit_rows:
            base = sum(parts.gather(_total_base, heartbeat=threads.heartbeat)) / edges[-1]
        bases = np.broadcast_to(base, edges[-1])
        storage = shards.size / max(edges[-1], 1), shards.budget, shards.scratch
        return cls(blank.geometry, threads, weights, bases, parts, edges, blank, *storage)

    @property
    def parts(self) -> Parts:
        return self.shards

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.edges.tolist())]

    @property
    def n_columns(self) -> int:
        return self.blank.n_columns

    @property
    def n_values(self) -> int:
        return round(self.values_per_row * len(self))

    @property
    def max_sample_size(self) -> int:
        value_bytes = 3 * np.dtype(self.geometry.dtype).itemsize  # Gathered, stacked and sampled.
        all_bytes = value_bytes * self.n_values + BYTES_PER_ROW * len(self)
        return self.budget // 2 * len(self) // all_bytes

    def take(self, numbers: Selection) -> MemoryRows:
        """The rows, gathered into memory."""
        wanted = np.arange(*numbers.indices(len(self))) if isinstance(numbers, slice) else numbers
        distinct, places = np.unique(wanted, return_inverse=True)
        by_shard = self._by_shard(distinct)
        touched = [shard for shard, inside in enumerate(by_shard) if len(inside)]
        if not touched:
            return self.blank
        local = [by_shard[shard] for shard in touched]
        pieces = self.shards.only(touched).stream(_vectors, local, heartbeat=self.threads.heartbeat)
        matrix = stack(list(pieces))
        if not np.array_equal(distinct, wanted):
            matrix = matrix[places]
        return rows_of(matrix, self.geometry, self.threads, select(self.weights, wanted))

    def measure(self, task: Callable[[MemoryRows], RowArrays]) -> Parts:
        if not isinstance(self.shards, LocalParts):
            return self.shards.derive(task)
        arrays = self.join(self.shards.stream(task, heartbeat=self.threads.heartbeat))
        return LocalParts.holding(*([array[span] for array in arrays] for span in self.spans))

    def join(self, pieces: Iterable[RowArrays]) -> RowArrays:
        return spool(pieces, self.scratch)

    def without(self, numbers: RowNumbers) -> Self:
        edges = self.edges - np.searchsorted(numbers, self.edges)
        weights = ones(edges[-1]) if _all_ones(self.weights) else np.delete(self.weights, numbers)
        shards = self.shards.derive(MemoryRows.without, self._by_shard(numbers))
        bases = self.bases[: edges[-1]]
        return replace(self, shards=shards, edges=edges, weights=weights, bases=bases)

    def lengths(self) -> PerRow:
        task = methodcaller("lengths")
        return np.concatenate(self.shards.gather(task, heartbeat=self.threads.heartbeat))

    def vectors(self) -> Matrix:
        return self.take(slice(None)).vectors()

    def pack(self, centroids: Matrix) -> Matrix:
        return centroids  # Each shard's processor packs them for itself.

    def scan(self, packed: Matrix, rule: Rule) -> Nearest:
        task = methodcaller("nearest", packed, Rule(runners_up=rule.runners_up))
        return Nearest(*self.join(self.shards.stream(task, heartbeat=self.threads.heartbeat)))

    def tally(self, labels: Labels, n_clusters: int) -> Totals:
        task, by_shard = partial(_tally, n_clusters), [labels[span] for span in self.spans]
        return self.shards.total(task, by_shard, heartbeat=self.threads.heartbeat)

    def tally_nearest(self, centroids: Matrix) -> Totals:
        """One pass of Lloyd's, in which no label leaves its shard."""
        task = partial(_tally_nearest, centroids)
        return self.shards.total(task, heartbeat=self.threads.heartbeat)

    def _by_shard(self, numbers: RowNumbers) -> list[RowNumbers]:
        """Split ascending row numbers by shard, and count each from its shard's first row."""
        cut = np.split(numbers, np.searchsorted(numbers, self.edges[1:-1]))
        return [inside - first for inside, first in zip(cut, self.edges[:-1], strict=True)]


def _all_ones(weights: PerRow) -> bool:
    return bool(weights.strides == (0,) and weights[:1].sum() == 1)


def _shard_rows(
    to_rows: ToRows, threads: Threads, matrix: Matrix, weights: PerRow | None, first: int
) -> Rows:
    try:
        return to_rows(matrix, threads, weights)
    except InvalidRowsError as error:
        raise InvalidRowsError(f"In the shard that starts at row {first}: {error}") from None


def _total_base(rows: Rows) -> float:
    return float(np.abs(rows.bases).sum())


def _vectors(rows: Rows, numbers: RowNumbers) -> Matrix:
    return rows.take(numbers).vectors().astype(rows.geometry.dtype, copy=False)


def _tally(n_clusters: int, rows: Rows, labels: Labels) -> Totals:
    return rows.tally(labels, n_clusters)


def _tally_nearest(centroids: Matrix, rows: Rows) -> Totals:
    return _tally(centroids.shape[0], rows, rows.nearest(centroids).labels)
