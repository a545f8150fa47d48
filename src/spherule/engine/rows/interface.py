"""What an algorithm may ask of its rows. Each kind of rows answers with its own kernels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spherule.engine.geometry import Geometry, Totals
from spherule.engine.matrices import Array, Matrix
from spherule.engine.rows.parts import LocalParts, Parts, Task
from spherule.engine.simd.threads import Threads

Numbers = NDArray[np.int64] | slice
UNASSIGNED = -1


class Nearest(NamedTuple):
    labels: Array  # int32; UNASSIGNED for a row with no direction
    costs: Array  # float64; NaN for a row that is not finite
    runners_up: Array  # If asked for: no other centroid costs the row less than this.


class Rule(NamedTuple):
    """How rows choose. By default each takes its nearest centroid, and the lowest on a tie."""

    held: Array = None  # The rows' labels so far. They speed the search up.
    masses: Array = None  # If given, a row leaves its cluster by Hartigan's rule.
    hasty: bool = False  # Allows a rare miss among centroids that are nearly as near.
    must_leave: bool = False  # Each row takes the nearest centroid other than its held one.
    runners_up: bool = False


NEAREST = Rule()


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """Weighted rows under a geometry. Centroids are matrices of the same kind."""

    geometry: Geometry
    threads: Threads
    weights: Array
    bases: Array

    is_sharded: ClassVar[bool] = False

    def __len__(self) -> int:
        return len(self.weights)

    def __sizeof__(self) -> int:
        return 4 * self.n_values  # Dask asks, to decide whether to move a task or its rows.

    @property
    def is_sparse(self) -> bool:
        return False

    @property
    def parts(self) -> Parts:
        """The rows, shard by shard. Those in one memory are one shard."""
        return LocalParts.holding(self)

    @property
    def firsts(self) -> list[int]:
        return [span.start for span in self.spans]

    @property
    def spans(self) -> list[slice]:
        """Each shard's rows. Work on a value for every row goes span by span, to save memory."""
        return [slice(0, len(self))]

    @property
    @abstractmethod
    def n_columns(self) -> int: ...

    @property
    @abstractmethod
    def n_values(self) -> int:
        """How many values a pass reads."""

    def least_batch(self, n_clusters: int) -> int:
        """On fewer rows than this, the overhead of a step outweighs its products."""
        return 2048

    @abstractmethod
    def take(self, numbers: Numbers) -> Self: ...

    def like(self, vectors: Matrix) -> "Rows":
        """Centroids as rows of this kind. Only kinds that `progressive` runs on need it."""
        raise NotImplementedError

    @abstractmethod
    def lengths(self) -> Array:
        """The Euclidean length of each row as it was given."""

    @abstractmethod
    def vectors(self) -> Matrix:
        """The rows as float64 centroids. Meant for few rows."""

    @abstractmethod
    def pack(self, centroids: Matrix) -> Any:
        """Lay centroids out for `scan`. The result serves any rows of this kind."""

    @abstractmethod
    def scan(self, packed: Any, rule: Rule = NEAREST) -> Nearest: ...

    @abstractmethod
    def tally(self, labels: Array, n_clusters: int) -> Totals:
        """Sum each cluster's rows, in an order that no thread count changes."""

    def retally(self, totals: Totals, labels: Array, part: slice, before: Array) -> Totals:
        """The totals of `labels`, given those from when `labels[part]` was `before`."""
        return self.tally(labels, len(totals.tallies))

    def nearest(self, centroids: Matrix, rule: Rule = NEAREST) -> Nearest:
        return self.scan(self.pack(centroids), rule)

    def costs_at(self, vectors: Matrix) -> Array:
        """The cost of every row at each of a few centroids, as one array row for each centroid."""
        each = [self.nearest(vectors[at : at + 1]).costs for at in range(vectors.shape[0])]
        return np.stack(each)

    def entries(self) -> Any:
        """The rows' non-zeros, for Hartigan's moves. Only kinds that lie in memory have them."""
        raise NotImplementedError

    def gather(self, task: Task, *arguments: Sequence[Any]) -> list[Any]:
        return self.parts.gather(task, *arguments, heartbeat=self.threads.heartbeat)

    def measured(self, task: Task) -> Parts:
        """The task's arrays, each with a value a row, made once and kept beside their shards."""
        return self.parts.derive(task)

    def joined(self, pieces: Iterable[Sequence[Array]]) -> Sequence[Array]:
        """Arrays with a value for each row, given those of each span."""
        [whole] = pieces
        return whole

    def without(self, numbers: NDArray[np.int64]) -> Self:
        """All but these ascending rows. The others stay where they are."""
        return self.take(np.delete(np.arange(len(self)), numbers)) if len(numbers) else self

    def weighted(self, weights: Array) -> Self:
        return replace(self, weights=weights)


def select(values: NDArray[Any], numbers: Numbers) -> NDArray[Any]:
    """`values[numbers]`, where one value that stands for every row stays one value."""
    if values.strides == (0,) and len(values) and not isinstance(numbers, slice):
        return np.broadcast_to(values[0], len(numbers))
    return values[numbers]
