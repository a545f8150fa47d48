"""Draws rows at random by weight or by cost, from memory or from shards."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from spherule.engine.arrays import Floats, Labels, Matrix, PerRow, RowArrays, RowNumbers
from spherule.engine.rows.interface import Rows


class Draws(NamedTuple):
    numbers: RowNumbers
    chances: Floats  # The probability that one draw gives this row, divided by the row's weight.


def draw(masses: Floats, n_draws: int, rng: np.random.Generator) -> RowNumbers:
    """Row numbers drawn with replacement, each in proportion to its mass."""
    if masses.strides == (0,):
        return rng.integers(len(masses), size=n_draws)
    bounds = masses.cumsum(0)
    targets = rng.random(n_draws) * bounds[-1]
    return np.searchsorted(bounds[:-1], targets, side="right")


def draw_from_spans(
    spans: list[slice], masses: Callable[[slice], Floats], n_draws: int, rng: np.random.Generator
) -> RowNumbers:
    """As `draw`, with the masses of one span in memory at a time."""
    if len(spans) == 1:
        return draw(masses(spans[0]), n_draws, rng)
    totals = np.array([masses(span).sum() for span in spans])
    owners, numbers = draw(totals, n_draws, rng), np.empty(n_draws, np.int64)
    for owner, count in zip(*np.unique(owners, return_counts=True), strict=True):
        numbers[owners == owner] = spans[owner].start + draw(masses(spans[owner]), count, rng)
    return numbers


def draw_unchosen(n_rows: int, chosen: list[int], rng: np.random.Generator) -> RowNumbers:
    """One row that is not among `chosen`, for when every candidate is a copy of a seed."""
    numbers = rng.choice(n_rows, len(chosen) + 1, replace=False)
    return numbers[~np.isin(numbers, chosen)][:1]


def seeding_weights(rows: Rows, costs: Floats, alpha: float) -> Floats:
    """The costs plus `alpha - 1`. Rounding noise is zeroed in place, so a seed's copy costs 0."""
    costs *= costs > rows.geometry.resolution * abs(rows.bases)
    return costs if alpha == 1 else costs + (alpha - 1)


def weigh_clusters(n_clusters: int, labels: Labels, weights: PerRow, costs: PerRow) -> Floats:
    """Each cluster's weight and weighted cost, as 2 x n_clusters. The label -1 is ignored."""
    bins = np.add(labels, 1, dtype=np.intp)
    sums = [np.bincount(bins, terms, n_clusters + 1) for terms in (weights, weights * costs)]
    return np.array(sums, np.float64)[:, 1:]


def draw_by_cost(
    rows: Rows,
    centroids: Matrix,
    cluster_masses: Callable[[Floats], Floats],
    n_draws: int,
    rng: np.random.Generator,
    alpha: float = 1.0,
) -> Draws:
    """Draw with replacement, each row by its share of the total cost plus a share by weight.

    `cluster_masses` maps each cluster's share of the cost to the mass that its rows divide among
    them by weight. Shards are drawn first, and then each shard draws its own rows.
    """
    n_clusters, heartbeat = centroids.shape[0], rows.threads.heartbeat
    measured = rows.measure(partial(_measure, centroids, alpha))
    sums = measured.gather(partial(_sum, n_clusters), heartbeat=heartbeat)
    weights, costs = np.stack(sums, axis=1)  # Each is shards x clusters.
    cost, cluster_weights = costs.sum() or 1.0, weights.sum(axis=0)
    divisors = np.where(cluster_weights, cluster_weights, np.inf)
    floors = cluster_masses(costs.sum(axis=0) / cost) / divisors

    masses = (costs / cost + weights * floors).sum(axis=1)
    counts = rng.multinomial(n_draws, masses / masses.sum()).tolist()
    seeds = rng.integers(2**63, size=len(masses)).tolist()
    firsts = [span.start for span in rows.spans]
    drawn = measured.gather(
        partial(_draw, cost, floors), counts, seeds, firsts, heartbeat=heartbeat
    )
    order = rng.permutation(n_draws)
    numbers, densities = (np.concatenate(arrays)[order] for arrays in zip(*drawn, strict=True))
    return Draws(numbers, densities / masses.sum())


def _measure(centroids: Matrix, alpha: float, rows: Rows) -> RowArrays:
    labels, costs, _ = rows.nearest(centroids)
    return labels, rows.weights, seeding_weights(rows, costs, alpha)


def _sum(n_clusters: int, measured: RowArrays) -> Floats:
    return weigh_clusters(n_clusters, *measured)


def _draw(
    cost: float, floors: Floats, measured: RowArrays, n_draws: int, seed: int, first: int
) -> Draws:
    if not n_draws:
        return Draws(np.zeros(0, np.int64), np.zeros(0))
    labels, weights, costs = measured
    densities = costs / cost + floors[labels]
    numbers = draw(weights * densities, n_draws, np.random.default_rng(seed))
    return Draws(first + numbers, densities[numbers])
