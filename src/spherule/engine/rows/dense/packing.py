"""Centroids laid out for the dense kernels, with the rounding allowance that keeps bounds true."""

import math
from typing import NamedTuple

import numpy as np

from spherule.engine.arrays import Dense, Floats, Matrix, PerCluster, Vector
from spherule.engine.geometry import Geometry
from spherule.engine.rows.dense.kernels import Targets, dot
from spherule.engine.simd import codes
from spherule.engine.simd.jit import frozen, kernel
from spherule.engine.simd.lanes import aligned_zeros, padded
from spherule.errors import InvalidRowsError

LARGEST_SCORE = 1e37  # Bounds are float32.
UNDERFLOW = 1e-36  # Bounds are float32, which loses its precision below this.
MAX_AVERAGED = 128  # Any centre gives true bounds, so a rough mean of the centroids will do.


class Packed(NamedTuple):
    targets: Targets
    panels: codes.Panels | None  # None where plain float products bound the scores.
    infinite_masses: PerCluster  # With these, a row simply takes its nearest centroid.


def pack_dense(centroids: Matrix, geometry: Geometry) -> Packed:
    (n_clusters, n_columns), dtype = centroids.shape, geometry.dtype
    isa = codes.ISA if n_columns <= codes.MAX_COLUMNS else None
    planes = geometry.planes(centroids)
    vectors = aligned_zeros((n_clusters + 2, padded(n_columns)), dtype)
    normals, row_centre, normal_centre = vectors[:-2], vectors[-2], vectors[-1]
    normals[:, :n_columns] = planes.normals
    biases, shifted = np.empty(n_clusters), np.empty(n_clusters)
    biases[:] = planes.biases
    if isa:
        _average(frozen(normals), normal_centre)
        _average(frozen(np.ascontiguousarray(centroids, dtype)), row_centre)
    mean_bias, offset, spread, longest, centre_length = _shift(
        normals, biases, row_centre, normal_centre, shifted
    )

    if not max(spread, longest * longest) < LARGEST_SCORE:
        raise InvalidRowsError("The rows' values are too far apart for this metric. Rescale them.")

    # A float product of n terms is off by at most n * eps / 2 times the product of the lengths. A
    # score and its bound hold four such products, and the bound is then rounded to float32.
    noise = (2 * n_columns + 16) * float(np.finfo(dtype).eps) * longest
    if isa:
        panels = codes.pack_panels(normals, shifted, normal_centre, n_columns, isa)
        rounding = noise * centre_length + 2.0**-21 * spread + UNDERFLOW, noise
    else:
        panels, offset = None, 0.0
        rounding = 2.0**-22 * (abs(mean_bias) + spread) + UNDERFLOW, noise + 2.0**-22 * longest
    targets = Targets(normals, biases, row_centre, normal_centre, offset, *rounding)
    return Packed(targets, panels, np.full(n_clusters, np.inf))


@kernel
def _average(vectors: Dense, out_mean: Vector) -> None:
    sampled = range(0, len(vectors), 1 + len(vectors) // MAX_AVERAGED)
    share = out_mean.dtype.type(1 / len(sampled))
    for number in sampled:
        for column in range(vectors.shape[1]):
            out_mean[column] += share * vectors[number, column]


@kernel
def _shift(
    normals: Dense, biases: Floats, row_centre: Vector, normal_centre: Vector, out_biases: Floats
) -> tuple[float, ...]:
    """Write the biases of centred scores, less their mean, which joins the offset of every row.

    Returns that mean, the offset, the largest bias left, the longest normal and |row_centre|.
    """
    mean_bias = spread = longest = 0.0
    for cluster in range(len(normals)):
        out_biases[cluster] = dot(normals[cluster], row_centre) + biases[cluster]
        mean_bias += out_biases[cluster] / len(normals)
        longest = max(longest, dot(normals[cluster], normals[cluster]))
    for cluster in range(len(normals)):
        out_biases[cluster] -= mean_bias
        spread = max(spread, abs(out_biases[cluster]))
    offset = mean_bias - dot(row_centre, normal_centre)
    return mean_bias, offset, spread, math.sqrt(longest), math.sqrt(dot(row_centre, row_centre))
