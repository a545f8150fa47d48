"""Hartigan's rule: a row moves only if that lowers the total cost once both centroids have shifted.

There are two formulas, and neither can replace the other:

- By masses, in `dense/kernels.py`. It needs only the row's cost at each centroid, so it serves
  every geometry. It is exact for the squared Euclidean distance, and otherwise to second order.
- By growth, in `sparse/moves.py`. It is exact, but only for the cosine, where the total cost falls
  by as much as the clusters' sums grow in length.
"""

import math

from spherule.engine.arrays import Floats
from spherule.engine.simd.jit import step
from spherule.engine.simd.lanes import LANES, fill, load, maximum, root, store


@step
def saving_by_leaving(cost: float, weight: float, mass: float) -> float:
    """How far the total cost falls when a row leaves its cluster, for each unit of its weight."""
    return math.inf if mass == 0 else cost / max(1 - weight / mass, 0.1)


@step
def cost_of_joining(cost: float, weight: float, mass: float) -> float:
    """How far the total cost rises when a row joins a cluster, for each unit of its weight."""
    return cost / (1 + weight / mass)


@step
def growth(squared_length: float, product: float, weight: float) -> float:
    """How much longer a sum gets by adding `weight` times a unit row, for each unit of `weight`.

    `product` is the inner product of the row and the sum. A negative weight takes the row out.
    """
    after = math.sqrt(max(squared_length + weight * (2 * product + weight), 0.0))
    return (2 * product + weight) / max(after + math.sqrt(squared_length), 1e-30)


@step
def growths(lengths: Floats, weight: float, out_gains: Floats) -> None:
    """`growth` for every cluster, in vector lanes. `out_gains` holds the products on entry."""
    zero, weights = fill(out_gains, 0), fill(out_gains, weight)
    for at in range(0, len(out_gains), LANES):
        length, rise = load(lengths, at), fill(out_gains, 2) * load(out_gains, at) + weights
        after = root(maximum(length * length + weights * rise, zero))
        store(out_gains, at, rise / (after + length))
