"""The ways to choose a fit's first centroids. `SEEDERS` has one entry for each `init`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from spherule.engine.arrays import Labels, Matrix, RowNumbers
from spherule.engine.fit.coreset import draw_coreset
from spherule.engine.fit.mcmc import chain_length, sample_by_chains
from spherule.engine.fit.partition import centroids_of
from spherule.engine.fit.sampling import draw, draw_unchosen, seeding_weights
from spherule.engine.merging import cut_tree, merge_sums
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import MemoryRows, Rows
from spherule.engine.rows.sparse.moves import Mover

Sampler: TypeAlias = Callable[[Rows, int, FitOptions, Generator], RowNumbers]

GREEDY_TRIALS = 8
MIN_GREEDY_ROWS = 20_000
PASSES_BEFORE_MERGING = 3
MAX_MERGED_CLUSTERS = 1024  # Merging keeps a table of all pairs.


@dataclass(frozen=True)
class Seeder:
    centroids: Callable[[Rows, int, FitOptions, Generator], Matrix]
    row_numbers: Sampler | None = None  # For `choose_seeds`, if the seeds are distinct rows.
    # A better start than the centroids give, for a refinement that starts from labels.
    labels: Callable[[MemoryRows, int, FitOptions, Generator], Labels] | None = None
    chain_length: Callable[[FitOptions, int], int] | None = None  # If it takes that option.
    runs_on_shards: bool = False  # Only if it keeps no value for every row in memory.
    finds_small_groups: bool = False  # If so, a refinement must not lose them by sampling.


def at_rows(sample: Sampler) -> Callable[[Rows, int, FitOptions, Generator], Matrix]:
    """A seeding whose centroids are the rows that `sample` draws."""
    return lambda rows, *arguments: rows.take(sample(rows, *arguments)).vectors()


def sample_randomly(rows: Rows, n_seeds: int, _options: FitOptions, rng: Generator) -> RowNumbers:
    weights = rows.weights
    if weights.min() == weights.max():
        return rng.choice(len(rows), n_seeds, replace=False)
    # The first arrivals in a race of exponential clocks are a weighted draw without replacement.
    arrivals = rng.exponential(size=len(rows)) / weights
    return np.argpartition(arrivals, n_seeds - 1)[:n_seeds]


def sample_kmeanspp(
    rows: Rows, n_seeds: int, options: FitOptions, rng: Generator, n_trials: int = 1
) -> RowNumbers:
    """k-means++, or SPKM++ on the sphere: draw in proportion to the cost at the nearest seed.

    Each seed takes one pass. With several trials, it is the draw that leaves the least cost.
    """
    seeds: list[int] = []
    distances = np.full(len(rows), np.inf)
    trials = draw(rows.weights, 1, rng)
    while True:
        rows.threads.heartbeat()
        costs = rows.costs_at(rows.take(trials).vectors())
        outcomes = np.minimum(seeding_weights(rows, costs, options.alpha), distances)
        best = np.einsum("ij,j->i", outcomes, rows.weights).argmin() if len(trials) > 1 else 0
        seeds.append(trials[best])
        if len(seeds) == n_seeds:
            return np.array(seeds)
        distances = outcomes[best]
        distances[seeds[-1]] = 0
        odds = rows.weights * distances
        trials = draw(odds, n_trials, rng) if odds.any() else draw_unchosen(len(rows), seeds, rng)


sample_greedily = partial(sample_kmeanspp, n_trials=GREEDY_TRIALS)


def seed_greedily(rows: Rows, n_seeds: int, options: FitOptions, rng: Generator) -> Matrix:
    """Greedy k-means++. It makes a pass for each seed, so a coreset stands in for many rows."""
    if (size := max(MIN_GREEDY_ROWS, 16 * n_seeds)) < len(rows):
        rows = draw_coreset(rows, n_seeds, size, rng)
    return rows.take(sample_greedily(rows, n_seeds, options, rng)).vectors()


def seed_by_partition(rows: Rows, n_seeds: int, _options: FitOptions, rng: Generator) -> Matrix:
    """The centroids of a random partition into clusters of equal size."""
    return centroids_of(rows.tally(_random_labels(rows, n_seeds, rng), n_seeds), rows)


def merged_partition(
    rows: MemoryRows, n_clusters: int, options: FitOptions, rng: Generator
) -> Labels:
    """Partition into too many clusters, refine them briefly, and merge them by Ward's rule.

    With just enough clusters, two topics often fall into one cluster while a third is split. On
    tf-idf rows, one merged start ends at a lower cost than the best of six plain ones.
    """
    is_cheap = rows.n_values * n_clusters <= 2**24
    n_wanted = 3 * n_clusters if is_cheap else n_clusters * 3 // 2
    n_initial = min(n_wanted, len(rows) // 2, MAX_MERGED_CLUSTERS)
    if n_clusters == 1 or n_initial <= n_clusters:
        return _random_labels(rows, n_clusters, rng)
    mover = Mover(rows, _random_labels(rows, n_initial, rng), n_initial, float(options.tol))
    for _ in range(PASSES_BEFORE_MERGING):
        mover.sweep()
    groups = cut_tree(merge_sums(mover.gram()).tree(), n_clusters)
    return groups.astype(np.int32)[mover.labels]


def _random_labels(rows: Rows, n_clusters: int, rng: Generator) -> Labels:
    return (rng.permutation(len(rows)) % n_clusters).astype(np.int32)


SEEDERS: dict[str, Seeder] = {
    "random": Seeder(at_rows(sample_randomly), sample_randomly, runs_on_shards=True),
    "k-means++": Seeder(at_rows(sample_kmeanspp), sample_kmeanspp),
    "greedy": Seeder(seed_greedily, sample_greedily, finds_small_groups=True),
    "mcmc": Seeder(
        at_rows(sample_by_chains), sample_by_chains, chain_length=chain_length, runs_on_shards=True
    ),
    "partition": Seeder(seed_by_partition, labels=merged_partition),
}
