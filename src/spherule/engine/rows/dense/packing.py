"""Centroids laid out for the dense kernels, with the rounding allowance that keeps bounds true."""

import math
from typing import Any, NamedTuple

import numpy as np

from spherule.engine.geometry import Geometry
from spherule.engine.matrices import Matrix
from spherule.engine.rows.dense.kernels import Targets, dot
from spherule.engine.simd import codes
from spherule.engine.simd.jit import frozen, kernel
from spherule.engine.simd.lanes import aligned_zeros, padded
from spherule.errors import InvalidRowsError

LARGEST_SCORE = 1e37  # Bounds are float32.
UNDERFLOW = 1e-36  # Bounds are float32, which loses its precision below this.
MOST_AVERAGED = 128  # Any centre is right, and one near the centroids is faster.


class Packed(NamedTuple):
    targets: Targets
    panels: codes.Panels | None  # None where plain float products bound the scores.
    immovable: Any  # The masses under which a row simply takes its nearest centroid.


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
    middle, offset, spread, longest, reach = _shift(
        normals, biases, row_centre, normal_centre, shifted
    )

    if not max(spread, longest * longest) < LARGEST_SCORE:
        raise InvalidRowsError("The rows' values are too far apart for this metric. Rescale them.")

    # A float product of n terms is off by at most n * eps / 2 times the product of the lengths. A
    # score and its bound hold four such products, and the bound is then rounded to float32.
    noise = (2 * n_columns + 16) * float(np.finfo(dtype).eps) * longest
    immovable = np.full(n_clusters, np.inf)
    if not isa:
        rounding = 2.0**-22 * (abs(middle) + spread) + UNDERFLOW, noise + 2.0**-22 * longest
        return Packed(
            Targets(normals, biases, row_centre, normal_centre, 0.0, *rounding), None, immovable
        )
    rounding = noise * reach + 2.0**-21 * spread + UNDERFLOW, noise
    panels = codes.pack_panels(normals, shifted, normal_centre, n_columns, isa)
    return Packed(
        Targets(normals, biases, row_centre, normal_centre, offset, *rounding), panels, immovable
    )


@kernel
def _average(vectors: Any, out_mean: Any) -> None:
    some = range(0, len(vectors), 1 + len(vectors) // MOST_AVERAGED)
    share = out_mean.dtype.type(1 / len(some))
    for number in some:
        for column in range(vectors.shape[1]):
            out_mean[column] += share * vectors[number, column]


@kernel
def _shift(
    normals: Any, biases: Any, row_centre: Any, normal_centre: Any, out_biases: Any
) -> tuple[float, ...]:
    """Write the biases of centred scores, less their mean, which joins the offset of every row."""
    middle = spread = longest = 0.0
    for cluster in range(len(normals)):
        out_biases[cluster] = dot(normals[cluster], row_centre) + biases[cluster]
        middle += out_biases[cluster] / len(normals)
        longest = max(longest, dot(normals[cluster], normals[cluster]))
    for cluster in range(len(normals)):
        out_biases[cluster] -= middle
        spread = max(spread, abs(out_biases[cluster]))
    offset = middle - dot(row_centre, normal_centre)
    return middle, offset, spread, math.sqrt(longest), math.sqrt(dot(row_centre, row_centre))
