"""Each cluster's size, its most typical rows and its nearest clusters; and samples across them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from spherule.engine.arrays import Floats, Integers, Labels, Matrix, PerRow, RowNumbers
from spherule.engine.centroids import BLOCK_VALUES, Centroids
from spherule.engine.matrices import row_products
from spherule.engine.merging import products
from spherule.engine.neighbours.cells import members_of
from spherule.engine.simd.threads import one_blas_thread
from spherule.errors import InvalidOptionError, InvalidRowsError

Balance = Literal["equal", "proportional"]

COPY_SHARE = 0.3  # Two rows are copies if they differ by less than this share of the mean cost.
FIRST_CANDIDATES, MAX_CANDIDATES = 16, 4096


def cluster_sizes(labels: Labels, n_clusters: int = 0) -> NDArray[np.int64]:
    return np.bincount(labels + 1, minlength=n_clusters + 1)[1:]


def cohesions(labels: Labels, values: PerRow, n_clusters: int) -> NDArray[np.float64]:
    """The mean of each cluster's values, such as its similarities. NaN for an empty cluster."""
    sizes = cluster_sizes(labels, n_clusters)
    return np.bincount(labels + 1, values, n_clusters + 1)[1:] / np.where(sizes, sizes, np.nan)


def rounding_error(similarity: float, dtype: DTypeLike) -> float:
    """How far apart equal rows' similarities may lie. Near 1, float64 has digits to spare."""
    cost = min(abs(similarity), abs(1 - similarity))
    single, own = float(np.finfo(np.float32).eps), float(np.spacing(np.ones((), dtype)))
    return 4 * max(single * cost, own * abs(similarity))


def require_one_each(labels: Labels, n_rows: int) -> None:
    if len(labels) != n_rows:
        raise InvalidRowsError(
            f"There are {n_rows} rows but {len(labels)} labels. Give the rows that were labelled."
        )


def exemplars(
    centroids: Centroids,
    matrix: Matrix,
    labels: Labels,
    similarities: PerRow,
    n_exemplars: int = 3,
    clusters: Sequence[int] | None = None,
) -> list[RowNumbers]:
    """For each cluster, the rows nearest its centroid that are not copies of a nearer one.

    Only a few rows of each cluster are read, as `matrix[numbers]`. `clusters` selects clusters.
    """
    require_one_each(labels, matrix.shape[0])
    costs = centroids.space.geometry.similarities(0.0) - similarities
    usual = costs.sum(where=labels >= 0, dtype=np.float64) / max(np.sum(labels >= 0), 1)
    groups = members_of(labels, len(centroids))
    wanted = groups if clusters is None else [groups[cluster] for cluster in clusters]
    waiting = {
        at: members[np.argsort(costs[members], kind="stable")]
        for at, members in enumerate(wanted)
        if len(members)
    }
    chosen, n_candidates = [members[:0] for members in wanted], FIRST_CANDIDATES
    while waiting:  # Only a cluster whose nearest rows are copies needs a second, wider look.
        batches = np.array_split(list(waiting), -(len(waiting) * n_candidates // -MAX_CANDIDATES))
        for batch in batches:
            lists = [np.append(chosen[at], waiting[at][:n_candidates]) for at in batch]
            found = _distinct(centroids, matrix, lists, n_exemplars, COPY_SHARE * usual)
            for at, rows in zip(batch, found, strict=True):
                chosen[at] = rows
        waiting = {
            at: ranked[n_candidates:]
            for at, ranked in waiting.items()
            if len(ranked) > n_candidates and len(chosen[at]) < n_exemplars
        }
        n_candidates = min(4 * n_candidates, MAX_CANDIDATES)
    return chosen


def _distinct(
    centroids: Centroids, matrix: Matrix, lists: list[RowNumbers], n_wanted: int, min_cost: float
) -> list[RowNumbers]:
    """From each list, the first rows that cost more than `min_cost` at every earlier choice."""
    numbers, owners = np.concatenate(lists), np.repeat(range(len(lists)), list(map(len, lists)))
    rows = centroids.rows(matrix[numbers])
    points, cutoffs = rows.vectors(), min_cost + 4 * rows.geometry.resolution * abs(rows.bases)
    is_open, is_chosen = np.ones(len(numbers), bool), np.zeros(len(numbers), bool)
    for _ in range(n_wanted):
        places = np.flatnonzero(is_open)
        if not len(places):
            break
        is_first = np.diff(owners[places], prepend=-1) > 0
        firsts = places[is_first]
        normals, biases = rows.geometry.planes(points[firsts[np.cumsum(is_first) - 1]])
        costs = rows.bases[places] - row_products(points[places], normals) - biases
        is_open[places], is_chosen[firsts] = (costs > cutoffs[places]) & ~is_first, True
    counts = np.bincount(owners[is_chosen], minlength=len(lists))
    return np.split(numbers[is_chosen], np.cumsum(counts)[:-1])


def nearest_clusters(
    centroids: Centroids, n_nearest: int = 3, clusters: Sequence[int] | None = None
) -> tuple[Integers, Floats]:
    """The nearest other clusters, best first, and their similarities. `clusters` says whose."""
    geometry, points = centroids.space.geometry, centroids.inner.astype(np.float64)
    normals, biases = geometry.planes(points)
    n_nearest = max(min(n_nearest, len(centroids) - 1), 0)
    found, costs = [], []
    wanted = np.arange(len(centroids)) if clusters is None else np.array(clusters)
    for own in np.array_split(wanted, 1 + len(wanted) * len(centroids) // BLOCK_VALUES):
        bases = np.reshape(geometry.bases(points[own]), (-1, 1))
        with one_blas_thread():  # These products are too small to gain from threads.
            table = (bases - products(points[own], normals) - biases).clip(min=0)
        table[np.arange(len(own)), own] = np.inf
        unsorted = np.argpartition(table, n_nearest)[:, :n_nearest]
        order = np.lexsort((unsorted, np.take_along_axis(table, unsorted, 1)))
        found.append(np.take_along_axis(unsorted, order, 1))
        costs.append(np.take_along_axis(table, found[-1], 1))
    return np.concatenate(found), geometry.similarities(np.concatenate(costs))


def _equal_quotas(sizes: Integers, n_rows: int, rng: np.random.Generator) -> Integers:
    """Each cluster gives the same number of rows, or all of its rows if it has fewer."""
    quotas = np.zeros_like(sizes)
    for n_served, cluster in enumerate(np.lexsort((rng.random(len(sizes)), sizes))):
        quotas[cluster] = min(sizes[cluster], n_rows // (len(sizes) - n_served))
        n_rows -= quotas[cluster]
    return quotas


def _proportional_quotas(sizes: Integers, n_rows: int, rng: np.random.Generator) -> Integers:
    """Each cluster gives its share, rounded at random so that every row has the same chance."""
    total = max(int(sizes.sum()), 1)
    return np.diff((np.cumsum(sizes) * n_rows + rng.integers(total)) // total, prepend=0)


QUOTAS = {"equal": _equal_quotas, "proportional": _proportional_quotas}


def draw_sample(
    labels: Labels, n_rows: int, balance: Balance = "equal", random_state: int = 0
) -> RowNumbers:
    """`n_rows` distinct rows across the clusters, in order; or all of them if there are fewer."""
    if balance not in QUOTAS:
        raise InvalidOptionError(f"balance={balance!r} is not known. Use {' or '.join(QUOTAS)}.")
    if n_rows < 0:
        raise InvalidOptionError(f"A sample cannot have {n_rows} rows. Ask for 0 or more.")
    rng, sizes = np.random.default_rng(random_state), cluster_sizes(labels, 1)
    quotas = QUOTAS[balance](sizes, min(n_rows, int(sizes.sum())), rng)
    groups = zip(members_of(labels, 1), quotas, strict=True)
    return np.sort(np.concatenate([rng.choice(*group, replace=False) for group in groups]))
