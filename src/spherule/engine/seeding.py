"""Ways to choose the rows that a fit starts from. Each gives distinct row numbers.

`k-means++` and `mcmc` follow Pratap, Deshmukh, Nair and Dutt, "A Faster Sampling Algorithm for
Spherical k-means" (2018), with each draw also in proportion to the row's weight.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spherule.engine.matrices import Array, Matrix, to_host
from spherule.engine.options import FitOptions
from spherule.engine.rows import Rows

Seeds = NDArray[np.int64]
Seeder = Callable[[Rows, int, FitOptions, np.random.Generator], Seeds]

DEFAULT_CHAIN_LENGTH = 30
GREEDY_TRIALS = 8
CHAIN_ROWS = 2**10  # Proposals that are measured against the earlier seeds in one call.


def draw(masses: NDArray[Any], n_draws: int, rng: np.random.Generator) -> Seeds:
    """Row numbers drawn with replacement, each in proportion to its mass."""
    if masses.strides == (0,):
        return rng.integers(len(masses), size=n_draws)
    bounds = np.cumsum(masses)
    return np.searchsorted(bounds[:-1], rng.random(n_draws) * bounds[-1], side="right")


def seed_randomly(
    rows: Rows, n_seeds: int, _options: FitOptions, rng: np.random.Generator
) -> Seeds:
    weights = to_host(rows.weights)
    if weights.min() == weights.max():
        return rng.choice(len(rows), n_seeds, replace=False)
    # The first arrivals of a race of exponential clocks are a weighted draw without replacement.
    arrivals = rng.exponential(size=len(rows)) / weights
    return np.argpartition(arrivals, n_seeds - 1)[:n_seeds]


def seed_kmeanspp(
    rows: Rows, n_seeds: int, options: FitOptions, rng: np.random.Generator, n_trials: int = 1
) -> Seeds:
    """SPKM++: one pass a seed, drawing in proportion to the cost at the nearest seed so far.

    With several trials, each seed is the draw that leaves the least cost.
    """
    weights = to_host(rows.weights)
    seeds: list[int] = []
    appeal = np.full(len(rows), np.inf)
    trials = draw(weights, 1, rng)
    while len(seeds) < n_seeds:
        outcomes = np.minimum(_appeal(rows, rows.costs_at(_vectors(rows, trials)), options), appeal)
        best = np.einsum("ij,j->i", outcomes, weights).argmin() if len(trials) > 1 else 0
        seeds.append(trials[best])
        appeal = outcomes[best]
        appeal[seeds[-1]] = 0
        masses = weights * appeal
        if len(seeds) < n_seeds:
            trials = draw(masses, n_trials, rng) if masses.any() else _any_other(rows, seeds, rng)
    return np.array(seeds)


def seed_by_chains(
    rows: Rows, n_seeds: int, options: FitOptions, rng: np.random.Generator
) -> Seeds:
    """Algorithm 1: one pass in all, then a Metropolis-Hastings chain for each SPKM++ draw."""
    weights, length = to_host(rows.weights), chain_length(options, n_seeds)
    seeds = list(draw(weights, 1, rng))
    first_appeal = _appeal(rows, rows.costs_at(_vectors(rows, seeds))[0], options)
    # The proposal distribution, for each unit of weight: half by cost at the first seed, half flat.
    proposal = first_appeal / ((weights * first_appeal).sum() or 1) + 1 / weights.sum()
    bounds = np.cumsum(weights * proposal)

    while len(seeds) < n_seeds:
        n_chains = min(1 + CHAIN_ROWS // length, n_seeds - len(seeds))
        targets = rng.random(n_chains * length) * bounds[-1]
        numbers = np.searchsorted(bounds[:-1], targets, side="right")
        candidates = rows.take(numbers)
        appeal = _appeal(candidates, candidates.nearest(_vectors(rows, seeds)).costs, options)
        appeal[np.isin(numbers, seeds)] = 0
        for first in range(0, len(numbers), length):
            chain = slice(first, first + length)
            ratios = appeal[chain] / proposal[numbers[chain]]
            seed = numbers[first + _walk(ratios, rng)]
            seeds.append(seed if seed not in seeds else _any_other(rows, seeds, rng)[0])
            if chain.stop < len(numbers):
                costs = candidates.costs_at(_vectors(rows, seeds[-1:]))[0]
                latest = _appeal(candidates, costs, options)
                appeal = np.where(numbers == seeds[-1], 0, np.minimum(appeal, latest))
    return np.array(seeds)


def chain_length(options: FitOptions, n_seeds: int) -> int:
    if options.chain_length or not options.epsilon:
        return options.chain_length or DEFAULT_CHAIN_LENGTH
    return math.ceil(1 + 4 / options.epsilon * math.log(4 * n_seeds / options.epsilon))  # Theorem 1


def _walk(ratios: NDArray[Any], rng: np.random.Generator) -> int:
    """Where a chain ends, given each proposal's target density over its proposal density."""
    state, densities = 0, ratios.tolist()
    for proposed, chance in enumerate(rng.random(len(densities)).tolist()):
        if densities[proposed] > chance * densities[state]:
            state = proposed
    return state


def _appeal(rows: Rows, costs: Array, options: FitOptions) -> NDArray[np.float64]:
    """The rows' costs plus `alpha - 1`. A copy of a seed has no cost, whatever rounding says."""
    costs *= costs > rows.geometry.resolution * abs(rows.bases)
    return to_host(costs if options.alpha == 1 else costs + (options.alpha - 1))


def _vectors(rows: Rows, numbers: Any) -> Matrix:
    return rows.take(np.array(numbers)).vectors()


def _any_other(rows: Rows, seeds: list[Any], rng: np.random.Generator) -> Seeds:
    """A row that is no seed yet, for when every candidate is a copy of one."""
    numbers = rng.choice(len(rows), len(seeds) + 1, replace=False)
    return numbers[~np.isin(numbers, seeds)][:1]


SEEDERS: dict[str, Seeder] = {
    "random": seed_randomly,
    "k-means++": seed_kmeanspp,
    "greedy": partial(seed_kmeanspp, n_trials=GREEDY_TRIALS),
    "mcmc": seed_by_chains,
}
