"""A map: each cluster is a disc near those most like it, and a sample of rows lies in the discs."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, spatial

from spherule.engine.centroids import Centroids
from spherule.engine.insights.hierarchy import require_few_clusters
from spherule.engine.insights.members import (
    Labels,
    cluster_sizes,
    draw_sample,
    members_of,
    require_one_each,
)
from spherule.engine.matrices import Matrix
from spherule.engine.merging import separations
from spherule.engine.simd.threads import one_blas_thread

Points = NDArray[np.floating[Any]]

N_MAPPED_ROWS = 5000
N_NEIGHBOURS = 10
N_EARLY_STEPS, N_STEPS, EXAGGERATION = 50, 200, 4
COVERED_AREA = 0.8  # Of the 4 that the square has.
MOST_NUDGES = 300
N_LEANINGS = 3


class ClusterMap(NamedTuple):
    """Everything lies in the square from -1 to 1."""

    centres: Points  # n_clusters x 2
    radii: Points  # A disc's area is in proportion to its cluster's size.
    rows: NDArray[np.int64]  # The numbers of the sampled rows,
    positions: Points  # and where each lies.


def place_discs(
    centroids: Centroids, sizes: NDArray[Any], random_state: int = 0
) -> tuple[Points, Points]:
    """The centre and radius of each cluster's disc."""
    require_few_clusters(len(centroids), "map")
    rng = np.random.default_rng(random_state)
    radii = np.sqrt(COVERED_AREA / np.pi * sizes / max(sizes.sum(), 1))
    with one_blas_thread():  # These products are too thin to share.
        centres = _embed(separations(centroids.inner, centroids.space.geometry), rng)
    centres = _nudge_apart(centres / (abs(centres).max() or 1), radii)
    centres -= ((centres - radii[:, None]).min(axis=0) + (centres + radii[:, None]).max(axis=0)) / 2
    extent = (abs(centres) + radii[:, None]).max() or 1
    return centres / extent, radii / extent


def draw_map(
    centroids: Centroids,
    matrix: Matrix,
    labels: Labels,
    n_rows: int = N_MAPPED_ROWS,
    random_state: int = 0,
    discs: tuple[Points, Points] | None = None,
) -> ClusterMap:
    """Reads only the sampled rows. A typical row lies near its disc's centre, and each leans
    towards the clusters that it is next most like. `discs` are those of `place_discs`."""
    require_one_each(labels, matrix.shape[0])
    rng, sizes = np.random.default_rng(random_state), cluster_sizes(labels, len(centroids))
    centres, radii = discs or place_discs(centroids, sizes, random_state)
    rows = draw_sample(labels, n_rows, "proportional", random_state)
    if not len(rows):
        return ClusterMap(centres, radii, rows, centres[:0])
    own = labels[rows]
    ranked, similarities = centroids.rank(matrix[rows], 1 + N_LEANINGS)
    leanings = (
        _unit(centres[ranked] - centres[own, None]) / np.arange(1, 1 + ranked.shape[1])[:, None]
    )
    depths = np.empty(len(rows))
    for members in members_of(own):  # The square root spreads them evenly over the disc.
        order = members[np.argsort(-similarities[members, 0], kind="stable")]
        depths[order] = np.sqrt((np.arange(len(order)) + 0.5) / max(len(order), 1))
    headings = _unit(leanings.sum(axis=1) + rng.normal(0, 0.4, (len(rows), 2)))
    return ClusterMap(
        centres, radii, rows, centres[own] + headings * (radii[own] * depths)[:, None]
    )


def _embed(table: Points, rng: np.random.Generator) -> Points:
    """t-SNE (van der Maaten and Hinton, 2008) from the classical scaling of squared distances."""
    n_points = len(table)
    centred = table - table.mean(axis=0) - table.mean(axis=1)[:, None] + table.mean()
    basis = rng.normal(size=(n_points, 2))
    for _ in range(20 if n_points > 2 else 0):
        basis = linalg.qr(centred @ basis, mode="economic")[0]
    points = (basis + rng.normal(0, 1e-3, basis.shape)).astype(np.float32)
    if n_points <= 2:
        return points - points.mean(axis=0, dtype=np.float64)

    # Affinities follow the neighbours' ranks alone, so they suit every metric's scale.
    n_neighbours = min(3 * N_NEIGHBOURS, n_points - 1)
    np.fill_diagonal(table, np.inf)
    neighbours = np.argsort(table, axis=1)[:, :n_neighbours]
    affinities = np.zeros(table.shape, np.float32)
    np.put_along_axis(
        affinities, neighbours, np.exp(-6 * np.arange(n_neighbours) / n_neighbours), 1
    )
    affinities = (affinities + affinities.T) / (2 * affinities.sum())

    velocity, ones = np.zeros_like(points), np.ones((n_points, 1), np.float32)
    for number in range(N_STEPS):
        boost = EXAGGERATION if number < N_EARLY_STEPS else 1
        squares = (points**2).sum(axis=1, keepdims=True)
        closeness = (
            np.hstack([points, squares + 1, ones]) @ np.hstack([-2 * points, ones, squares]).T
        )
        np.reciprocal(closeness, out=closeness)
        forces = closeness * (-1 / (boost * (closeness.sum() - n_points)))
        forces += affinities
        forces *= closeness
        pulls = forces @ np.hstack([points, ones])
        velocity = 0.8 * velocity + n_points * (pulls[:, :2] - pulls[:, 2:] * points)
        points = points + velocity
    return points - points.mean(axis=0, dtype=np.float64)


def _nudge_apart(centres: Points, radii: Points) -> Points:
    """Move overlapping discs away from each other, and the smaller one farther."""
    for _ in range(MOST_NUDGES):
        one, other = spatial.KDTree(centres).query_pairs(2 * radii.max(), output_type="ndarray").T
        offsets, reach = centres[one] - centres[other], radii[one] + radii[other]
        distances = np.hypot(*offsets.T)
        if not (overlapping := distances < reach).any():
            break
        pushes = _unit(offsets) * (overlapping * (1.1 - distances / reach.clip(min=1e-9)))[:, None]
        np.add.at(centres, one, pushes * radii[other, None])
        np.add.at(centres, other, -pushes * radii[one, None])
    return centres


def _unit(offsets: Points) -> Points:
    return offsets / np.linalg.norm(offsets, axis=-1, keepdims=True).clip(min=1e-12)
