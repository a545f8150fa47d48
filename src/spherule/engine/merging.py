"""Ward's rule: merge the two clusters whose union adds least to the cost."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Floats, Integers, Matrix, PerCluster
from spherule.engine.geometry import Geometry
from spherule.engine.matrices import is_sparse
from spherule.engine.simd.jit import kernel
from spherule.errors import InvalidOptionError

COMMON_SHARE = 1 / 16  # A column that more rows use than this is faster to multiply densely.


class Merges(NamedTuple):
    """Merges, cheapest first. One of a group's clusters stands for it, and `kept` for the union."""

    kept: NDArray[np.int64]
    gone: NDArray[np.int64]
    prices: Floats  # The cost that each merge adds.

    def tree(self) -> NDArray[np.float64]:
        """A SciPy linkage matrix.

        Row i makes node `n_clusters + i`: its two children, the cost it adds, and its clusters.
        """
        n_clusters = len(self.prices) + 1
        nodes, counts, tree = list(range(n_clusters)), [1] * n_clusters, []
        for kept, gone, price in zip(*(column.tolist() for column in self), strict=True):
            counts[kept] += counts[gone]
            tree.append((*sorted((nodes[kept], nodes[gone])), price, counts[kept]))
            nodes[kept] = n_clusters + len(tree) - 1
        return np.reshape(tree, (-1, 4))


def cut_tree(tree: Floats, n_groups: int) -> NDArray[np.int64]:
    """Each cluster's group, numbered in order of first appearance."""
    n_clusters = len(tree) + 1
    if not 1 <= n_groups <= n_clusters:
        raise InvalidOptionError(
            f"{n_clusters} clusters cannot be cut into {n_groups} groups. Give 1 to {n_clusters}."
        )
    roots = np.arange(2 * n_clusters - 1)
    for number in reversed(range(n_clusters - n_groups)):
        roots[tree[number, :2].astype(np.int64)] = roots[n_clusters + number]
    _, firsts, groups = np.unique(roots[:n_clusters], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[groups]


def products(left: Matrix, right: Matrix) -> Floats:
    """`left @ right.T` as a dense table. The common columns of CSR input are multiplied densely."""
    if not (is_sparse(left) and is_sparse(right)):
        return left @ right.T
    common = np.bincount(right.indices, minlength=right.shape[1]) > COMMON_SHARE * right.shape[0]
    table = left[:, common].toarray() @ right[:, common].toarray().T
    return table + (left[:, ~common] @ right[:, ~common].T).toarray()


def separations(points: Matrix, geometry: Geometry) -> Floats:
    """The cost between every two points, averaged over both directions.

    That is half the squared distance under the cosine, and the symmetrised divergence otherwise.
    """
    points = points.astype(np.float64, copy=False)
    table = products(points, geometry.planes(points).normals)
    table = table.diagonal()[:, None] - table
    return ((table + table.T) / 2).clip(min=0)


def merge_prices(separation: Floats, weights: Floats, other_weights: Floats) -> Floats:
    """Ward's criterion: the cost that merging two clusters adds."""
    return separation / (1 / weights + 1 / other_weights)


def merge_all(points: Matrix, weights: PerCluster, geometry: Geometry) -> Merges:
    """Merge weighted points down to one group, in time and memory quadratic in their number."""
    return _merge(separations(points, geometry), weights)


def merge_sums(gram: Floats) -> Merges:
    """As `merge_all` under the cosine, given the inner products of the clusters' sums."""
    lengths = np.sqrt(gram.diagonal().clip(min=1e-30))
    cosines = (gram + gram.T) / (2 * np.outer(lengths, lengths))
    return _merge((1 - cosines).clip(min=0), lengths)


def _merge(separation: Floats, weights: PerCluster) -> Merges:
    weights = np.maximum(weights, 1e-9 * (weights.max() or 1), dtype=np.float64)
    prices = merge_prices(separation, weights[:, None], weights)
    np.fill_diagonal(prices, np.inf)
    n_merges = len(weights) - 1
    merges = Merges(np.empty(n_merges, np.int64), np.empty(n_merges, np.int64), np.empty(n_merges))
    _follow_chains(prices, weights, np.zeros(len(weights), np.int64), merges)
    order = np.argsort(merges.prices, kind="stable")
    return Merges(merges.kept[order], merges.gone[order], merges.prices[order])


@kernel
def _follow_chains(
    scratch_prices: Floats, scratch_weights: PerCluster, scratch_chain: Integers, out: Merges
) -> None:
    """The nearest-neighbour chain algorithm: merge wherever two groups are each other's nearest.

    Invariant: a union is no cheaper to join than the cheaper of its parts, so the rest of the chain
    stays valid and sorting the merges gives the greedy order. Group 0 is always the one kept.
    """
    prices, weights, chain = scratch_prices, scratch_weights, scratch_chain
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
