"""Ward's tree over clusters: each merge joins the two whose union adds least to the cost."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.geometry import Geometry
from spherule.engine.jit import kernel
from spherule.engine.matrices import Matrix

COMMON_SHARE = 1 / 16  # A column that more rows use than this is faster to multiply densely.


class Merges(NamedTuple):
    """Cheapest first. A group is named by one of its clusters, and `kept` names the union."""

    kept: NDArray[np.int64]
    gone: NDArray[np.int64]
    prices: NDArray[np.float64]

    def cut(self, n_groups: int) -> NDArray[np.int32]:
        """Each cluster's group, numbered from 0, once all but `n_groups` are merged away."""
        groups = np.arange(len(self.prices) + 1)
        for kept, gone in zip(self.kept[: len(groups) - n_groups], self.gone, strict=False):
            groups[groups == groups[gone]] = groups[kept]
        return np.unique(groups, return_inverse=True)[1].astype(np.int32)


def products(left: Matrix, right: Matrix) -> NDArray[Any]:
    """`left @ right.T` as a dense table. Sparse centroids have many columns that are not sparse."""
    if not sparse.issparse(left):
        return left @ right.T
    common = np.bincount(right.indices, minlength=right.shape[1]) > COMMON_SHARE * right.shape[0]
    table = left[:, common].toarray() @ right[:, common].toarray().T
    return table + (left[:, ~common] @ right[:, ~common].T).toarray()


def separations(points: Matrix, geometry: Geometry) -> NDArray[Any]:
    """The cost between every two points, averaged over both directions.

    That is half the squared distance under the cosine, and the symmetrised divergence otherwise.
    """
    points = points.astype(np.float64, copy=False)
    table = products(points, geometry.planes(points).normals)
    table = table.diagonal()[:, None] - table
    return ((table + table.T) / 2).clip(min=0)


def merge_all(points: Matrix, weights: NDArray[Any], geometry: Geometry) -> Merges:
    """Merge weighted points down to one group, in time and memory quadratic in their number."""
    return merge_by(separations(points, geometry), weights)


def merge_by(separation: NDArray[Any], weights: NDArray[Any]) -> Merges:
    """As `merge_all`, given the cost between every two points."""
    weights = np.maximum(weights, 1e-9 * (weights.max() or 1), dtype=np.float64)
    prices = separation / (1 / weights[:, None] + 1 / weights)
    np.fill_diagonal(prices, np.inf)
    n_merges = len(weights) - 1
    merges = Merges(np.empty(n_merges, np.int64), np.empty(n_merges, np.int64), np.empty(n_merges))
    _follow_chains(prices, weights, np.zeros(len(weights), np.int64), merges)
    order = np.argsort(merges.prices, kind="stable")
    return Merges(merges.kept[order], merges.gone[order], merges.prices[order])


@kernel
def _follow_chains(prices: Any, weights: Any, chain: Any, out: Merges) -> None:
    """Walk from neighbour to nearest neighbour, and merge where two choose each other.

    Invariant: a union is no cheaper to join than the cheaper of its parts, so the rest of the chain
    stays valid and sorting the merges gives the greedy order. Group 0 is never the one to go.
    """
    length = 1
    for merge in range(len(out.prices)):
        while True:
            tip = chain[length - 1]
            nearest = before = chain[max(length - 2, 0)]
            for other in range(len(weights)):
                if prices[tip, other] < prices[tip, nearest]:
                    nearest = other
            if nearest == before:
                break
            chain[length] = nearest
            length += 1
        kept, gone, price = min(tip, nearest), max(tip, nearest), prices[tip, nearest]
        out.kept[merge], out.gone[merge], out.prices[merge] = kept, gone, price
        for other in range(len(weights)):  # The update of Lance and Williams.
            joined = (
                (weights[kept] + weights[other]) * prices[kept, other]
                + (weights[gone] + weights[other]) * prices[gone, other]
                - weights[other] * price
            ) / (weights[kept] + weights[gone] + weights[other])
            prices[kept, other] = prices[other, kept] = max(joined, price)
            prices[other, gone] = np.inf
        weights[kept] += weights[gone]
        length = max(length - 2, 1)
        chain[0] = 0
