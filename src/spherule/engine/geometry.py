"""What "near" means. Each geometry turns its cost into an inner product plus a bias:

    cost(x, c)  =  base(x)  -  (<x, normal(c)> + bias(c))

so one kernel, an argmax over centroids, serves them all. `GEOMETRIES` has one for each `metric`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from spherule.engine.arrays import Floats, Mask, Matrix, PerCluster, PerRow
from spherule.engine.matrices import map_values, row_products, scale_rows

TINY = 1e-300
FLOOR = 1e-12  # A zero in a centroid counts as this under a logarithm, so costs stay finite.


class Planes(NamedTuple):
    """The `normal(c)` and `bias(c)` of each centroid."""

    normals: Matrix
    biases: PerCluster | float


@dataclass(frozen=True, eq=False)
class Totals:
    """Each cluster's weighted sum of rows, and those rows' number, weight and weighted bases."""

    sums: Matrix
    tallies: Floats  # n_clusters x 3

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(self.sums + other.sums, self.tallies + other.tallies)

    def __sub__(self, other: "Totals") -> "Totals":
        return Totals(self.sums - other.sums, self.tallies - other.tallies)

    @cached_property
    def lengths(self) -> PerCluster:
        return row_products(self.sums, self.sums) ** 0.5

    @property
    def sizes(self) -> PerCluster:
        return self.tallies[:, 0]

    @property
    def weights(self) -> PerCluster:
        return self.tallies[:, 1]

    @property
    def bases(self) -> PerCluster:
        return self.tallies[:, 2]


Elementwise = Callable[[Floats], Floats]
Costs = TypeVar("Costs", Floats, float)


class Domain(NamedTuple):
    description: str  # Completes "defined only for values ...".
    contains: Callable[[Floats], Mask]


@dataclass(frozen=True, eq=False, kw_only=True)
class Geometry(ABC):
    unit_rows: ClassVar[bool]  # Whether a row counts by its direction alone.

    dtype: type[np.floating] = np.float64  # What scores are computed in.
    resolution: float = 1e-12  # Costs below this share of a row's base are rounding noise.
    small_angles: bool = False  # Whether fits must work where every cost is tiny beside its base.
    distance: Elementwise | None = None  # Turns costs into a true metric, where one exists.
    domain: Domain | None = None  # The values allowed, if not all finite ones.
    default_n_clusters: Callable[[int], int] | None = None  # From the number of rows, for `auto`.

    # How `Space` prepares the rows:
    pads_rows: bool = False  # Add a column that makes all rows equally long.
    rows_sum_to_one: bool = False  # Scale each row to a probability distribution.
    shift_invariant: bool = False  # Rows far from zero may be moved nearer, to keep precision.
    needs_values_above_floor: bool = False  # Refuse rows whose values all lie near `FLOOR`.

    @abstractmethod
    def bases(self, matrix: Matrix) -> PerRow | float: ...

    @abstractmethod
    def planes(self, centroids: Matrix) -> Planes: ...

    @abstractmethod
    def divisors(self, totals: Totals) -> PerCluster:
        """What each cluster's sum is divided by to give its centroid."""

    @abstractmethod
    def costs(self, totals: Totals) -> PerCluster:
        """The total cost of each cluster's rows at the best centroid for that cluster."""

    @abstractmethod
    def similarities(self, costs: Costs) -> Costs: ...

    def for_dtype(self, dtype: DTypeLike) -> "Geometry":
        """This geometry, at a precision that loses nothing of rows of this type."""
        return self

    def centroids(self, totals: Totals) -> Matrix:
        divisors = self.divisors(totals)
        return scale_rows(totals.sums, (divisors > 0) / divisors.clip(min=TINY))

    def project(self, vectors: Matrix) -> Matrix:
        """Make mixtures of centroids valid centroids, which on the sphere have unit length."""
        if not self.unit_rows:
            return vectors
        return scale_rows(vectors, (row_products(vectors, vectors) + self.resolution**2) ** -0.5)

    def masses(self, totals: Totals) -> PerCluster:
        """How hard each centroid is to move. See `rows/hartigan_rule.py` for the formulas."""
        divisors, weights = self.divisors(totals), totals.weights
        return 2 * divisors * weights / (divisors + weights).clip(min=TINY)

    def between(self, points: Matrix, centroids: Matrix) -> PerRow:
        """The cost of each point at the centroid in the same position."""
        planes = self.planes(centroids)
        costs = self.bases(points) - row_products(points, planes.normals) - planes.biases
        return costs.clip(min=0)

    def drifts(self, before: Matrix, after: Matrix) -> PerCluster:
        """How far each centroid has moved, as a `distance`."""
        shift = after - before
        chords = row_products(shift, shift) ** 0.5
        return 2 * np.asin((chords / 2).clip(max=1)) if self.unit_rows else chords


class Cosine(Geometry):
    """The cost is 1 minus the cosine."""

    unit_rows = True

    def for_dtype(self, dtype: DTypeLike) -> Geometry:
        return self._in_float64 if np.dtype(dtype) == np.float64 else self

    @cached_property
    def _in_float64(self) -> Geometry:
        return replace(self, dtype=np.float64, resolution=4e-15, small_angles=True)

    def bases(self, matrix: Matrix) -> float:
        return 1.0

    def planes(self, centroids: Matrix) -> Planes:
        return Planes(centroids, 0.0)

    def divisors(self, totals: Totals) -> PerCluster:
        return totals.lengths

    def costs(self, totals: Totals) -> PerCluster:
        return totals.weights - self.divisors(totals)

    def similarities(self, costs: Costs) -> Costs:
        return 1 - costs


@dataclass(frozen=True, eq=False)
class Bregman(Geometry):
    """The divergence of a convex function summed over the columns (Banerjee and others, 2005)."""

    convex: Elementwise
    gradient: Elementwise

    unit_rows = False

    @property
    def _slope_at_zero(self) -> float:
        # Subtracting this changes no divergence, and keeps the normals of sparse centroids sparse.
        zero = np.zeros(1)
        allows_zero = not self.domain or self.domain.contains(zero)[0]
        return float(self.gradient(zero)[0]) if allows_zero else 0.0

    def bases(self, matrix: Matrix) -> PerRow:
        return map_values(matrix, lambda x: self.convex(x) - self._slope_at_zero * x).sum(axis=1)

    def planes(self, centroids: Matrix) -> Planes:
        normals = map_values(centroids, lambda c: self.gradient(c) - self._slope_at_zero)
        biases = map_values(centroids, lambda c: self.convex(c) - c * self.gradient(c)).sum(axis=1)
        return Planes(normals, biases)

    def divisors(self, totals: Totals) -> PerCluster:
        return totals.weights

    def costs(self, totals: Totals) -> PerCluster:
        return totals.bases - totals.weights * self.bases(self.centroids(totals))

    def similarities(self, costs: Costs) -> Costs:
        return -costs


def _log(x: Floats, floor: float = FLOOR) -> Floats:
    return np.log(x.clip(min=floor))


# A cost is half the squared angle, so float32 resolves 1e-3 radians, and float64 1e-7.
COSINE = Cosine(dtype=np.float32, resolution=1e-6, distance=lambda d: np.acos((1 - d).clip(-1, 1)))
_ENTROPY = Bregman(lambda x: x * _log(x) - x, _log, domain=Domain("0 or more", lambda x: x >= 0))

GEOMETRIES: dict[str, Geometry] = {
    "cosine": COSINE,
    # These clusters serve search, where sqrt(rows) of them balance probing against scanning.
    "inner_product": replace(COSINE, pads_rows=True, default_n_clusters=lambda n: round(n**0.5)),
    "squared_euclidean": Bregman(
        lambda x: x * x,
        lambda x: 2 * x,
        distance=lambda d: d.clip(min=0) ** 0.5,
        shift_invariant=True,
    ),
    "kl": replace(_ENTROPY, rows_sum_to_one=True),
    "generalized_i": replace(_ENTROPY, needs_values_above_floor=True),
    "itakura_saito": Bregman(
        lambda x: -_log(x, TINY),
        lambda x: -1 / x.clip(min=1e-150),
        domain=Domain("above 0", lambda x: x > 0),
    ),
    "logistic": Bregman(
        lambda x: x * _log(x) + (1 - x) * _log(1 - x),
        lambda x: _log(x) - _log(1 - x),
        domain=Domain("from 0 to 1", lambda x: (x >= 0) & (x <= 1)),
        needs_values_above_floor=True,
    ),
}
