"""What an algorithm may ask of its rows: `Rows` of any kind, and `MemoryRows` for more."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from spherule.engine.arrays import Floats, Labels, Matrix, PerCluster, PerRow, RowArrays, RowNumbers
from spherule.engine.geometry import Geometry, Totals
from spherule.engine.rows.parts import LocalParts, Parts
from spherule.engine.simd.jit import frozen
from spherule.engine.simd.threads import Threads

if TYPE_CHECKING:
    from spherule.engine.rows.sparse.table import Csr

Selection = RowNumbers | slice
Kind = Literal["dense", "sparse", "sharded"]
UNASSIGNED = -1


class Nearest(NamedTuple):
    labels: Labels  # UNASSIGNED for a row with no direction.
    costs: PerRow  # NaN for a row that is not finite.
    runners_up: PerRow = np.empty(0)  # If asked for: a lower bound on the second lowest cost.

    def view(self, part: slice) -> "Nearest":
        return Nearest(self.labels[part], self.costs[part], self.runners_up[part])


class Rule(NamedTuple):
    """How rows choose a centroid. By default each takes its nearest, and the lowest on a tie."""

    current: Labels | None = None  # The labels that the rows have now, which speed the search up.
    masses: PerCluster | None = None  # If given, a row leaves its cluster by Hartigan's rule.
    approximate: bool = False  # Allows a rare miss among centroids that are almost equally near.
    must_leave: bool = False  # Each row takes the nearest centroid other than its current one.
    runners_up: bool = False

    def blank_result(self, n_rows: int) -> Nearest:
        """Arrays for a kernel to fill. The labels start as the current ones."""
        current = self.current
        labels = np.full(n_rows, UNASSIGNED, np.int32) if current is None else current.copy()
        return Nearest(labels, np.empty(n_rows), np.empty(n_rows if self.runners_up else 0))


NEAREST = Rule()


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """Weighted rows under a geometry. Sparse rows have CSR centroids, dense rows dense ones."""

    geometry: Geometry
    threads: Threads
    weights: PerRow
    bases: PerRow  # The term of a row's cost that no centroid affects. See `geometry.py`.

    kind: ClassVar[Kind]

    def __len__(self) -> int:
        return len(self.weights)

    @property
    @abstractmethod
    def n_columns(self) -> int: ...

    @property
    @abstractmethod
    def n_values(self) -> int:
        """How many values a pass reads."""

    @property
    def max_sample_size(self) -> int:
        """How many rows `take` can bring into memory within the budget."""
        return len(self)

    @abstractmethod
    def take(self, numbers: Selection) -> "MemoryRows": ...

    @abstractmethod
    def without(self, numbers: RowNumbers) -> Self:
        """All rows but these, which must be ascending."""

    @abstractmethod
    def lengths(self) -> PerRow:
        """The Euclidean length of each row as it was given."""

    @abstractmethod
    def vectors(self) -> Matrix:
        """The rows as float64 centroids. Meant for few rows."""

    @abstractmethod
    def pack(self, centroids: Matrix) -> Any:
        """Lay centroids out for `scan`. The result serves any rows of this kind."""

    @abstractmethod
    def scan(self, packed: Any, rule: Rule) -> Nearest: ...

    def nearest(self, centroids: Matrix, rule: Rule = NEAREST) -> Nearest:
        return self.scan(self.pack(centroids), rule)

    def costs_at(self, centroids: Matrix) -> Floats:
        """The cost of every row at each of a few centroids, as centroids x rows."""
        each = [self.nearest(centroids[at : at + 1]).costs for at in range(centroids.shape[0])]
        return np.stack(each)

    @abstractmethod
    def tally(self, labels: Labels, n_clusters: int) -> Totals:
        """Sum each cluster's rows, in an order that no thread count changes."""

    # The rest lets an algorithm work shard by shard. Rows in memory are a single shard.

    @property
    def parts(self) -> Parts:
        """Each shard, as `MemoryRows`."""
        return LocalParts.holding(self)

    @property
    def spans(self) -> list[slice]:
        """Each shard's row numbers. Work on per-row arrays goes span by span, to save memory."""
        return [slice(0, len(self))]

    def measure(self, task: Callable[["MemoryRows"], RowArrays]) -> Parts:
        """Compute per-row arrays once for each shard, and keep them for later tasks."""
        return self.parts.derive(task)

    def join(self, pieces: Iterable[RowArrays]) -> RowArrays:
        """Per-row arrays for all rows, given those of each span."""
        [whole] = pieces
        return whole


@dataclass(frozen=True, eq=False)
class MemoryRows(Rows):
    """Dense or sparse rows that this process can read in any order."""

    def __sizeof__(self) -> int:
        return 4 * self.n_values  # Dask asks, to decide whether to move a task or its rows.

    @abstractmethod
    def take(self, numbers: Selection) -> Self: ...

    def without(self, numbers: RowNumbers) -> Self:
        return self.take(np.delete(np.arange(len(self)), numbers)) if len(numbers) else self

    @property
    @abstractmethod
    def csr(self) -> "Csr":
        """The rows as the sparse kernels take them."""

    def weights_and_bases(self, part: slice) -> tuple[PerRow, PerRow]:
        """As contiguous, read-only float64 arrays, which is what the kernels compile for."""
        weights = np.ascontiguousarray(self.weights[part], np.float64)
        return frozen(weights), frozen(np.ascontiguousarray(self.bases[part], np.float64))

    def retally(self, totals: Totals, labels: Labels, part: slice, before: Labels) -> Totals:
        """The totals of `labels`, given the totals from when `labels[part]` was `before`."""
        return self.tally(labels, len(totals.tallies))


def select(values: PerRow, numbers: Selection) -> PerRow:
    """`values[numbers]`, except that a broadcast constant stays broadcast and takes no memory."""
    if values.strides == (0,) and len(values) and not isinstance(numbers, slice):
        return np.broadcast_to(values[0], len(numbers))
    return values[numbers]
