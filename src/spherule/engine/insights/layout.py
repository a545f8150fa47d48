"""A map: each cluster is a disc near those most like it, and a sample of rows lies in the discs."""

from typing import Annotated, NamedTuple

import numpy as np
from scipy import linalg, spatial

from spherule.engine.arrays import Floats, Integers, Labels, Matrix, PerCluster, RowNumbers
from spherule.engine.centroids import Centroids
from spherule.engine.insights.hierarchy import require_few_clusters
from spherule.engine.insights.members import cluster_sizes, draw_sample, require_one_each
from spherule.engine.merging import separations
from spherule.engine.neighbours.cells import members_of
from spherule.engine.simd.threads import one_blas_thread

Points = Annotated[Floats, "n_points 2"]

N_MAPPED_ROWS = 5000
N_NEIGHBOURS = 10
N_EARLY_STEPS, N_STEPS, EXAGGERATION = 50, 200, 4
COVERED_AREA = 0.8  # The discs' total area. The square's is 4.
MAX_SEPARATION_STEPS = 300
N_ATTRACTING_CLUSTERS = 3


class ClusterMap(NamedTuple):
    """Everything lies in the square from -1 to 1."""

    centres: Points  # n_clusters x 2
    radii: PerCluster  # A disc's area is in proportion to its cluster's size.
    rows: RowNumbers  # The sampled rows.
    positions: Points  # Where each sampled row lies.


def place_discs(
    centroids: Centroids, sizes: Integers, random_state: int = 0
) -> tuple[Points, PerCluster]:
    """The centre and radius of each cluster's disc."""
    require_few_clusters(len(centroids), "map")
    rng = np.random.default_rng(random_state)
    radii = np.sqrt(COVERED_AREA / np.pi * sizes / max(sizes.sum(), 1))
    with one_blas_thread():  # These products are too small to gain from threads.
        centres = _embed(separations(centroids.inner, centroids.space.geometry), rng)
    centres = _separate(centres / (abs(centres).max() or 1), radii)
    centres -= ((centres - radii[:, None]).min(axis=0) + (centres + radii[:, None]).max(axis=0)) / 2
    extent = (abs(centres) + radii[:, None]).max() or 1
    return centres / extent, radii / extent


def draw_map(
    centroids: Centroids,
    matrix: Matrix,
    labels: Labels,
    n_rows: int = N_MAPPED_ROWS,
    random_state: int = 0,
    discs: tuple[Points, PerCluster] | None = None,
) -> ClusterMap:
    """Place a sample of the rows in their clusters' discs, which `place_discs` may have given.

    A typical row lies near its disc's centre, on the side facing its next nearest clusters.
    """
    require_one_each(labels, matrix.shape[0])
    rng, sizes = np.random.default_rng(random_state), cluster_sizes(labels, len(centroids))
    centres, radii = discs or place_discs(centroids, sizes, random_state)
    rows = draw_sample(labels, n_rows, "proportional", random_state)
    if not len(rows):
        return ClusterMap(centres, radii, rows, centres[:0])
    own = labels[rows]
    ranked, similarities = centroids.rank(matrix[rows], 1 + N_ATTRACTING_CLUSTERS)
    pulls = _unit(centres[ranked] - centres[own, None]) / np.arange(1, 1 + ranked.shape[1])[:, None]
    distances = np.empty(len(rows))
    for members in members_of(own):  # The square root spreads them evenly over the disc.
        order = members[np.argsort(-similarities[members, 0], kind="stable")]
        distances[order] = np.sqrt((np.arange(len(order)) + 0.5) / max(len(order), 1))
    headings = _unit(pulls.sum(axis=1) + rng.normal(0, 0.4, (len(rows), 2)))
    positions = centres[own] + headings * (radii[own] * distances)[:, None]
    return ClusterMap(centres, radii, rows, positions)


def _embed(table: Floats, rng: np.random.Generator) -> Points:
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
    decay = np.exp(-6 * np.arange(n_neighbours) / n_neighbours)
    np.put_along_axis(affinities, neighbours, decay, 1)
    affinities = (affinities + affinities.T) / (2 * affinities.sum())

    velocity, ones = np.zeros_like(points), np.ones((n_points, 1), np.float32)
    for number in range(N_STEPS):
        boost = EXAGGERATION if number < N_EARLY_STEPS else 1
        squares = (points**2).sum(axis=1, keepdims=True)
        left = np.hstack([points, squares + 1, ones])
        closeness = left @ np.hstack([-2 * points, ones, squares]).T  # 1 + the squared distances.
        np.reciprocal(closeness, out=closeness)
        forces = closeness * (-1 / (boost * (closeness.sum() - n_points)))
        forces += affinities
        forces *= closeness
        pulls = forces @ np.hstack([points, ones])
        velocity = 0.8 * velocity + n_points * (pulls[:, :2] - pulls[:, 2:] * points)
        points = points + velocity
    return points - points.mean(axis=0, dtype=np.float64)


def _separate(centres: Points, radii: PerCluster) -> Points:
    """Move overlapping discs away from each other, and the smaller one farther."""
    for _ in range(MAX_SEPARATION_STEPS):
        one, other = spatial.KDTree(centres).query_pairs(2 * radii.max(), output_type="ndarray").T
        offsets, touching = centres[one] - centres[other], radii[one] + radii[other]
        distances = np.hypot(*offsets.T)
        if not (overlapping := distances < touching).any():
            break
        overlaps = overlapping * (1.1 - distances / touching.clip(min=1e-9))
        pushes = _unit(offsets) * overlaps[:, None]
        np.add.at(centres, one, pushes * radii[other, None])
        np.add.at(centres, other, -pushes * radii[one, None])
    return centres


def _unit(offsets: Points) -> Points:
    return offsets / np.linalg.norm(offsets, axis=-1, keepdims=True).clip(min=1e-12)
