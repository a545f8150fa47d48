"""Rows in shards. Centroids go out to them, and sums and samples come back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spherule.engine.geometry import Totals
from spherule.engine.matrices import Array, Matrix, ones, stack
from spherule.engine.rows.inputs import rows_of
from spherule.engine.rows.interface import NEAREST, Nearest, Numbers, Rows, Rule, select
from spherule.engine.rows.parts import LocalParts, Parts, Task
from spherule.engine.rows.sharded.shards import Shards
from spherule.engine.rows.sharded.spool import spool
from spherule.engine.simd.threads import Threads
from spherule.errors import InvalidRowsError

Entry = Callable[[Matrix, Threads, Array], Rows]


@dataclass(frozen=True, eq=False)
class ShardedRows(Rows):
    """`bases` is one typical value, which is all that a search for empty clusters' rows needs."""

    shards: Parts  # Of rows.
    edges: NDArray[np.int64]  # The first row of each shard, and then the number of rows.
    blank: Rows
    values_per_row: float
    budget: int
    scratch: Path | None

    is_sharded = True

    @classmethod
    def of(cls, shards: Shards, enter: Entry, threads: Threads, weights: Array) -> Self:
        edges = np.cumsum([0, *shards.sizes])
        weights = ones(edges[-1]) if weights is None else weights
        cut = [None] * len(shards.sizes) if _all_ones(weights) else np.split(weights, edges[1:-1])
        # A Dask worker runs one task on each of its own threads.
        inner = threads if isinstance(shards.parts, LocalParts) else Threads(threads.limit or 1)
        parts = shards.parts.derive(partial(_enter, enter, inner), cut, edges[:-1].tolist())
        blank, base = enter(shards.blank, threads, None), 1.0
        if not blank.geometry.unit_rows:
            base = sum(parts.gather(_total_base, heartbeat=threads.heartbeat)) / edges[-1]
        bases, density = np.broadcast_to(base, edges[-1]), shards.size / max(edges[-1], 1)
        return cls(
            blank.geometry,
            threads,
            weights,
            bases,
            parts,
            edges,
            blank,
            density,
            shards.budget,
            shards.scratch,
        )

    @property
    def parts(self) -> Parts:
        return self.shards

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.edges.tolist())]

    @property
    def is_sparse(self) -> bool:
        return self.blank.is_sparse

    @property
    def n_columns(self) -> int:
        return self.blank.n_columns

    @property
    def n_values(self) -> int:
        return round(self.values_per_row * len(self))

    def take(self, numbers: Numbers) -> Any:
        """The rows, gathered into memory."""
        wanted = np.arange(*numbers.indices(len(self))) if isinstance(numbers, slice) else numbers
        distinct, places = np.unique(wanted, return_inverse=True)
        by_shard = self._by_shard(distinct)
        touched = [shard for shard, some in enumerate(by_shard) if len(some)]
        if not touched:
            return self.blank
        local = [by_shard[shard] for shard in touched]
        matrix = stack(
            self.shards.only(touched).gather(_vectors, local, heartbeat=self.threads.heartbeat)
        )
        if not np.array_equal(distinct, wanted):
            matrix = matrix[places]
        return rows_of(matrix, self.geometry, self.threads, select(self.weights, wanted))

    def measured(self, task: Task) -> Parts:
        if not isinstance(self.shards, LocalParts):
            return self.shards.derive(task)
        arrays = self.joined(self.shards.stream(task, heartbeat=self.threads.heartbeat))
        return LocalParts.holding(*([array[span] for array in arrays] for span in self.spans))

    def joined(self, pieces: Iterable[Sequence[Array]]) -> Sequence[Array]:
        return spool(pieces, self.scratch)

    def without(self, numbers: NDArray[np.int64]) -> Self:
        edges = self.edges - np.searchsorted(numbers, self.edges)
        weights = ones(edges[-1]) if _all_ones(self.weights) else np.delete(self.weights, numbers)
        shards = self.shards.derive(Rows.without, self._by_shard(numbers))
        return replace(
            self, shards=shards, edges=edges, weights=weights, bases=self.bases[: edges[-1]]
        )

    def lengths(self) -> Array:
        return np.concatenate(self.gather(_lengths))

    def vectors(self) -> Matrix:
        return self.take(slice(None)).vectors()

    def pack(self, centroids: Matrix) -> Matrix:
        return centroids  # Each shard's processor packs them for itself.

    def scan(self, packed: Matrix, rule: Rule = NEAREST) -> Nearest:
        task = partial(_nearest, packed, Rule(runners_up=rule.runners_up))
        return Nearest(*self.joined(self.shards.stream(task, heartbeat=self.threads.heartbeat)))

    def tally(self, labels: Array, n_clusters: int) -> Totals:
        return self._total(partial(_tally, n_clusters), [labels[span] for span in self.spans])

    def tally_nearest(self, centroids: Matrix) -> Totals:
        """One pass of Lloyd's, in which no label leaves its shard."""
        return self._total(partial(_tally_nearest, centroids))

    def _total(self, task: Task, *arguments: Sequence[Any]) -> Totals:
        return self.shards.total(task, *arguments, heartbeat=self.threads.heartbeat)

    def _by_shard(self, numbers: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """Ascending rows, as each shard numbers its own."""
        cut = np.split(numbers, np.searchsorted(numbers, self.edges[1:-1]))
        return [some - first for some, first in zip(cut, self.firsts, strict=True)]


def _all_ones(weights: Array) -> bool:
    return bool(weights.strides == (0,) and weights[:1].sum() == 1)


def _enter(enter: Entry, threads: Threads, matrix: Matrix, weights: Array, first: int) -> Rows:
    try:
        return enter(matrix, threads, weights)
    except InvalidRowsError as error:
        raise InvalidRowsError(f"In the shard that starts at row {first}: {error}") from None


def _total_base(rows: Rows) -> float:
    return float(np.abs(rows.bases).sum())


def _vectors(rows: Rows, numbers: NDArray[np.int64]) -> Matrix:
    return rows.take(numbers).vectors().astype(rows.geometry.dtype, copy=False)


def _lengths(rows: Rows) -> Array:
    return rows.lengths()


def _nearest(centroids: Matrix, rule: Rule, rows: Rows) -> Nearest:
    return rows.nearest(centroids, rule)


def _tally(n_clusters: int, rows: Rows, labels: Array) -> Totals:
    return rows.tally(labels, n_clusters)


def _tally_nearest(centroids: Matrix, rows: Rows) -> Totals:
    return _tally(centroids.shape[0], rows, rows.nearest(centroids).labels)
