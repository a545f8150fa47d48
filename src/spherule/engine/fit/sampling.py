"""Draws rows with chances that depend on their cost, wherever the rows lie."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.matrices import Array, Matrix
from spherule.engine.rows.interface import Rows

Floats = NDArray[np.float64]
_Measured = Sequence[Array]  # A shard's labels, weights and costs.


class Draws(NamedTuple):
    numbers: NDArray[np.int64]
    chances: Floats  # That one draw gives this row, for each unit of its weight.


def draw(masses: Array, n_draws: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Row numbers drawn with replacement, each in proportion to its mass."""
    if masses.strides == (0,):
        return rng.integers(len(masses), size=n_draws)
    bounds = masses.cumsum(0)
    targets = rng.random(n_draws) * bounds[-1]
    return np.searchsorted(bounds[:-1], targets, side="right")


def draw_from_spans(
    spans: list[slice], masses: Callable[[slice], Array], n_draws: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """As `draw`, with the masses of one span in memory at a time."""
    if len(spans) == 1:
        return draw(masses(spans[0]), n_draws, rng)
    totals = np.array([masses(span).sum() for span in spans])
    owners, numbers = draw(totals, n_draws, rng), np.empty(n_draws, np.int64)
    for owner, count in zip(*np.unique(owners, return_counts=True), strict=True):
        numbers[owners == owner] = spans[owner].start + draw(masses(spans[owner]), count, rng)
    return numbers


def appeal_of(rows: Rows, costs: Array, alpha: float) -> Floats:
    """The rows' costs plus `alpha - 1`. A copy of a seed has no cost, whatever rounding says."""
    costs *= costs > rows.geometry.resolution * abs(rows.bases)
    return costs if alpha == 1 else costs + (alpha - 1)


def weigh_clusters(n_clusters: int, labels: Array, weights: Array, costs: Array) -> Floats:
    """Two rows: each cluster's weight, and its weighted cost. The label -1 counts nowhere."""
    bins = np.add(labels, 1, dtype=np.intp)
    sums = [np.bincount(bins, terms, n_clusters + 1) for terms in (weights, weights * costs)]
    return np.array(sums, np.float64)[:, 1:]


def draw_by_cost(
    rows: Rows,
    centroids: Matrix,
    allowances: Callable[[Floats], Floats],
    n_draws: int,
    rng: np.random.Generator,
    alpha: float = 1.0,
) -> Draws:
    """Draw with replacement. A row's mass is its share of the total cost, plus its share by weight
    of its cluster's allowance. `allowances` gives those, from each cluster's share of the cost."""
    n_clusters, heartbeat = centroids.shape[0], rows.threads.heartbeat
    measured = rows.measured(partial(_measure, centroids, alpha))
    weights, costs = np.stack(
        measured.gather(partial(_sum, n_clusters), heartbeat=heartbeat), axis=1
    )
    cost, cluster_weights = costs.sum() or 1.0, weights.sum(axis=0)
    floors = allowances(costs.sum(axis=0) / cost) / np.where(
        cluster_weights, cluster_weights, np.inf
    )

    masses = (costs / cost + weights * floors).sum(axis=1)
    counts, seeds = (
        rng.multinomial(n_draws, masses / masses.sum()),
        rng.integers(2**63, size=len(masses)),
    )
    drawn = measured.gather(
        partial(_draw, cost, floors),
        counts.tolist(),
        seeds.tolist(),
        rows.firsts,
        heartbeat=heartbeat,
    )
    order = rng.permutation(n_draws)
    numbers, densities = (np.concatenate(arrays)[order] for arrays in zip(*drawn, strict=True))
    return Draws(numbers, densities / masses.sum())


def _measure(centroids: Matrix, alpha: float, rows: Rows) -> _Measured:
    labels, costs, _ = rows.nearest(centroids)
    return labels, rows.weights, appeal_of(rows, costs, alpha)


def _sum(n_clusters: int, measured: _Measured) -> Floats:
    return weigh_clusters(n_clusters, *measured)


def _draw(
    cost: float, floors: Floats, measured: _Measured, n_draws: int, seed: int, first: int
) -> Draws:
    if not n_draws:
        return Draws(np.zeros(0, np.int64), np.zeros(0))
    labels, weights, costs = measured
    densities = costs / cost + floors[labels]
    numbers = draw(weights * densities, n_draws, np.random.default_rng(seed))
    return Draws(first + numbers, densities[numbers])
