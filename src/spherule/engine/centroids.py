"""A fitted set of centroids, and what can be asked of it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import linalg, sparse

from spherule.engine.arrays import Floats, Labels, Matrix, PerCluster, PerRow
from spherule.engine.matrices import densify, is_sparse
from spherule.engine.rows.inputs import check_weights, require_finite
from spherule.engine.rows.interface import NEAREST, UNASSIGNED, Nearest, Rows
from spherule.engine.rows.sharded.shards import RowsLike, check_rows_like, parts_of
from spherule.engine.simd.jit import frozen
from spherule.engine.simd.threads import Threads
from spherule.engine.space import Space

BLOCK_VALUES = 2**22  # The most similarities that `rank` holds at once.


class Assignment(NamedTuple):
    labels: Labels  # -1 for a row with no direction
    similarities: PerRow  # The cosine, or minus the divergence.


@dataclass(frozen=True, eq=False)
class Centroids:
    space: Space
    inner: Matrix  # The centroids in `space`.
    support: PerCluster  # A centroid times this is the sum of its cluster's rows.
    _packed: dict[str, object] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return int(self.inner.shape[0])

    def __reduce__(self) -> tuple[type[Self], tuple[Space, Matrix, PerCluster]]:
        # The packed centroids are not pickled, because their layout suits only this processor.
        return type(self), (self.space, self.inner, self.support)

    @cached_property
    def vectors(self) -> Matrix:
        """One centroid a row, in the columns of the fitted rows: CSR if those were sparse."""
        vectors = self.space.outward(self.inner)
        return vectors if is_sparse(vectors) else frozen(vectors)

    def assign(self, matrix: RowsLike, n_threads: int | None = None) -> Assignment:
        """Each row's nearest centroid, and the lowest on a tie."""
        rows = self.rows(matrix, n_threads)
        if rows.kind not in self._packed:
            self._packed[rows.kind] = rows.pack(self.inner)
        nearest = rows.scan(self._packed[rows.kind], NEAREST)
        require_finite(nearest.costs)
        return self.assignment(rows, nearest)

    def assignment(self, rows: Rows, nearest: Nearest) -> Assignment:
        geometry = self.space.geometry
        [similarities] = rows.join(
            [geometry.similarities(nearest.costs[span].clip(min=0)).astype(geometry.dtype)]
            for span in rows.spans
        )
        return Assignment(nearest.labels, similarities)

    def summarise(self, assignment: Assignment, weights: ArrayLike | None) -> tuple[float, float]:
        """The total cost and the mean similarity of the rows that have a cluster."""
        counts = check_weights(weights, len(assignment.labels)), assignment.labels != UNASSIGNED
        # A sum of cosines near 1 would round away the digits in which they differ.
        similarities = self.space.geometry.similarities
        costs = np.subtract(similarities(0.0), assignment.similarities, dtype=np.float64)
        cost, weight = float(np.einsum("i,i,i", *counts, costs)), float(np.einsum("i,i", *counts))
        return cost, similarities(cost / weight) if weight else 0.0

    def costs(self, matrix: RowsLike) -> Floats:
        """The cost of every row at every centroid."""
        return np.concatenate(list(self._cost_blocks(self.rows(matrix))))

    def rank(
        self, matrix: RowsLike, n_nearest: int, *, queries: bool = False
    ) -> tuple[NDArray[np.int32], Floats]:
        """Each row's nearest clusters, best first, and their similarities.

        Set `queries` for search queries, which `inner_product` treats differently from documents.
        """
        rows, clusters, costs = self.rows(matrix, queries=queries), [], []
        for block in self._cost_blocks(rows):
            order = np.argsort(block, axis=1, kind="stable")[:, :n_nearest]
            clusters.append(order.astype(np.int32))
            costs.append(np.take_along_axis(block, order, axis=1))
        ranked = np.concatenate(clusters)
        if self.space.geometry.unit_rows:
            ranked[rows.lengths() == 0] = UNASSIGNED
        return ranked, self.space.geometry.similarities(np.concatenate(costs))

    def coordinates(self, matrix: RowsLike) -> NDArray[np.float64]:
        """The combination of centroids that comes closest to each row, by least squares.

        This is the concept decomposition of Dhillon and Modha (2001). Rows keep their length.
        """
        matrix = check_rows_like(matrix, self.inner, threads := Threads())
        require_finite(self.space.rows(matrix, threads).lengths())
        project = partial(_products, self.vectors.astype(np.float64).T)
        products = parts_of(matrix).gather(project, heartbeat=threads.heartbeat)
        return np.concatenate(products) @ self._inverse_gram

    def rows(
        self, matrix: RowsLike, n_threads: int | None = None, *, queries: bool = False
    ) -> Rows:
        """A caller's matrix as rows in the space of these centroids."""
        threads = Threads(n_threads)
        matrix = check_rows_like(matrix, self.inner, threads)
        return self.space.rows(matrix, threads, queries=queries)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Plain arrays, from which `from_arrays` makes the same centroids."""
        arrays = {name: value for name, value in vars(self.space).items() if value is not None}
        arrays["support"] = self.support
        if is_sparse(self.inner):
            arrays |= {name: getattr(self.inner, name) for name in ("data", "indices", "indptr")}
            arrays["shape"] = self.inner.shape
        else:
            arrays["data"] = self.inner
        return {name: np.asarray(value) for name, value in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        scalars = "metric", "n_columns", "scale"
        metric, n_columns, scale = (arrays[name].item() for name in scalars)
        inner = arrays["data"]
        if "indptr" in arrays:
            parts = inner, arrays["indices"], arrays["indptr"]
            inner = sparse.csr_array(parts, shape=tuple(arrays["shape"]))
        dtype = str(arrays.get("dtype", Space.dtype))
        space = Space(metric, n_columns, scale, arrays.get("columns"), arrays.get("origin"), dtype)
        return cls(space, inner, arrays["support"])

    def _cost_blocks(self, rows: Rows) -> Iterator[Floats]:
        require_finite(rows.lengths())
        dtype = self.space.geometry.dtype
        size = 1 + BLOCK_VALUES // max(len(self), rows.n_values // max(len(rows), 1))
        for first in range(0, max(len(rows), 1), size):
            block = rows.take(slice(first, first + size))
            scores = densify(block.vectors().astype(dtype) @ self._planes[0]) + self._planes[1]
            yield (block.bases[:, None] - scores).clip(min=0).astype(dtype)

    @cached_property
    def _planes(self) -> tuple[Matrix, PerCluster | float]:
        normals, biases = self.space.geometry.planes(self.inner)
        return normals.T.tocsr() if is_sparse(normals) else normals.T, biases

    @cached_property
    def _inverse_gram(self) -> Floats:
        vectors = self.vectors.astype(np.float64)
        return linalg.pinvh(densify(vectors @ vectors.T), rtol=1e-10)


def _products(columns: Matrix, matrix: Matrix) -> Floats:
    return densify(matrix @ columns)
