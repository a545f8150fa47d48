"""What "near" means. Each geometry turns its cost into an inner product plus a bias:

    cost(x, c)  =  base(x)  -  (<x, normal(c)> + bias(c))

so one kernel, an argmax over centroids, serves them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from spherule.engine.matrices import (
    Array,
    Matrix,
    map_values,
    row_products,
    row_sums,
    scale_rows,
)

TINY = 1e-300
FLOOR = 1e-12  # A zero in a centroid counts as this under a logarithm, so costs stay finite.


class Planes(NamedTuple):
    """Centroids as the kernels see them."""

    normals: Matrix
    biases: Array


@dataclass(frozen=True, eq=False)
class Totals:
    """For each cluster: the weighted sum of its rows, and three sums over them."""

    sums: Matrix
    tallies: Array  # n_clusters x (rows, weights, weighted bases)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums, self.tallies + other.tallies)

    def __sub__(self, other: "Totals") -> "Totals":
        return Totals(self.sums - other.sums, self.tallies - other.tallies)

    @cached_property
    def lengths(self) -> Array:
        return row_products(self.sums, self.sums) ** 0.5

    @property
    def sizes(self) -> Array:
        return self.tallies[:, 0]

    @property
    def weights(self) -> Array:
        return self.tallies[:, 1]

    @property
    def bases(self) -> Array:
        return self.tallies[:, 2]


class Geometry(ABC):
    dtype: type[np.floating[Any]]  # What scores are computed in.
    unit_rows: ClassVar[bool]  # Whether a row counts by its direction alone.
    resolution: float  # Costs below this share of a row's base are rounding noise.
    small_angles = False  # Whether fits must work where every cost is tiny beside its base.
    distance: Callable[[Array], Array] | None  # Turns costs into a metric, where one exists.

    @abstractmethod
    def bases(self, matrix: Matrix) -> Array: ...

    @abstractmethod
    def planes(self, centroids: Matrix) -> Planes: ...

    @abstractmethod
    def divisors(self, totals: Totals) -> Array:
        """What each cluster's sum is divided by to give its centroid."""

    @abstractmethod
    def costs(self, totals: Totals) -> Array:
        """The cost of each cluster's rows, were they all at its best centroid."""

    @abstractmethod
    def similarities(self, costs: Array) -> Array: ...

    def for_dtype(self, dtype: DTypeLike) -> "Geometry":
        """This geometry, at a precision that loses nothing of rows of this type."""
        return self

    def centroids(self, totals: Totals) -> Matrix:
        divisors = self.divisors(totals)
        return scale_rows(totals.sums, (divisors > 0) / divisors.clip(min=TINY))

    def project(self, vectors: Matrix) -> Matrix:
        """Mixtures of centroids, made fit to be centroids."""
        if not self.unit_rows:
            return vectors
        return scale_rows(vectors, (row_products(vectors, vectors) + self.resolution**2) ** -0.5)

    def masses(self, totals: Totals) -> Array:
        """How hard each centroid is to pull.

        A row of weight w and cost d adds d / (1 + w / mass) to the total by joining a cluster, and
        takes off d / (1 - w / mass) by leaving. That is exact for the squared Euclidean distance,
        and holds to second order for the others.
        """
        divisors, weights = self.divisors(totals), totals.weights
        return 2 * divisors * weights / (divisors + weights).clip(min=TINY)

    def between(self, points: Matrix, centroids: Matrix) -> Array:
        """The cost of each point at the centroid in the same position."""
        planes = self.planes(centroids)
        return (self.bases(points) - row_products(points, planes.normals) - planes.biases).clip(
            min=0
        )

    def drifts(self, before: Matrix, after: Matrix) -> Array:
        """How far each centroid has moved, as a `distance`."""
        shift = after - before
        chords = row_products(shift, shift) ** 0.5
        return 2 * np.asin((chords / 2).clip(max=1)) if self.unit_rows else chords


class Cosine(Geometry):
    """The cost is 1 minus the cosine."""

    unit_rows = True

    def __init__(self, dtype: type[np.floating[Any]], resolution: float) -> None:
        self.dtype, self.resolution, self.small_angles = dtype, resolution, dtype is np.float64
        self.distance = lambda costs: np.acos((1 - costs).clip(-1, 1))

    def for_dtype(self, dtype: DTypeLike) -> Geometry:
        return COSINE_64 if np.dtype(dtype) == np.float64 else COSINE

    def bases(self, matrix: Matrix) -> Array:
        return 1.0

    def planes(self, centroids: Matrix) -> Planes:
        return Planes(centroids, 0.0)

    def divisors(self, totals: Totals) -> Array:
        return totals.lengths

    def costs(self, totals: Totals) -> Array:
        return totals.weights - self.divisors(totals)

    def similarities(self, costs: Array) -> Array:
        return 1 - costs


@dataclass(frozen=True)
class Bregman(Geometry):
    """The divergence of a convex function summed over the columns (Banerjee and others, 2005)."""

    convex: Callable[[Array], Array]
    gradient: Callable[[Array], Array]
    domain: str
    allows: Callable[[Array], Array]
    distance: Callable[[Array], Array] | None = None

    dtype, unit_rows, resolution = np.float64, False, 1e-12

    @property
    def _tilt(self) -> float:
        # Taking the gradient at zero off the normals keeps those of sparse centroids sparse.
        zero = np.zeros(1)
        return float(self.gradient(zero)[0]) if self.allows(zero)[0] else 0.0

    def bases(self, matrix: Matrix) -> Array:
        return row_sums(map_values(matrix, lambda x: self.convex(x) - self._tilt * x))

    def planes(self, centroids: Matrix) -> Planes:
        normals = map_values(centroids, lambda c: self.gradient(c) - self._tilt)
        biases = row_sums(map_values(centroids, lambda c: self.convex(c) - c * self.gradient(c)))
        return Planes(normals, biases)

    def divisors(self, totals: Totals) -> Array:
        return totals.weights

    def costs(self, totals: Totals) -> Array:
        return totals.bases - totals.weights * self.bases(self.centroids(totals))

    def similarities(self, costs: Array) -> Array:
        return -costs


def _log(x: Array, floor: float = FLOOR) -> Array:
    return np.log(x.clip(min=floor))


# A cost is half the squared angle, so these tell directions apart from 1e-3 and 1e-7 radians on.
COSINE, COSINE_64 = Cosine(np.float32, 1e-6), Cosine(np.float64, 4e-15)
_RELATIVE_ENTROPY = Bregman(lambda x: x * _log(x) - x, _log, "0 or more", lambda x: x >= 0)

# `inner_product` and `kl` differ from their twins by how `space.py` prepares the rows.
GEOMETRIES: dict[str, Geometry] = {
    "cosine": COSINE,
    "inner_product": COSINE,
    "squared_euclidean": Bregman(
        lambda x: x * x, lambda x: 2 * x, "finite", lambda x: x == x, lambda d: d.clip(min=0) ** 0.5
    ),
    "kl": _RELATIVE_ENTROPY,
    "generalized_i": _RELATIVE_ENTROPY,
    "itakura_saito": Bregman(
        lambda x: -_log(x, TINY), lambda x: -1 / x.clip(min=1e-150), "above 0", lambda x: x > 0
    ),
    "logistic": Bregman(
        lambda x: x * _log(x) + (1 - x) * _log(1 - x),
        lambda x: _log(x) - _log(1 - x),
        "from 0 to 1",
        lambda x: (x >= 0) & (x <= 1),
    ),
}
