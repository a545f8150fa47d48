"""Ways to choose the rows that a fit starts from. Each gives distinct row numbers.

`k-means++` and `mcmc` follow Pratap, Deshmukh, Nair and Dutt, "A Faster Sampling Algorithm for
Spherical k-means" (2018), with each draw also in proportion to the row's weight.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spherule.engine.fit.sampling import Floats, appeal_of, draw, draw_by_cost
from spherule.engine.matrices import Matrix, stack
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Rows
from spherule.errors import LimitExceededError

Seeds = NDArray[np.int64]
Seeder = Callable[[Rows, int, FitOptions, np.random.Generator], Seeds]

DEFAULT_CHAIN_LENGTH = 30
MOST_PROPOSALS = 2**25
GREEDY_TRIALS = 8
CHAIN_ROWS = 2**9  # Proposals that are measured against the earlier seeds in one call.


def seed_randomly(
    rows: Rows, n_seeds: int, _options: FitOptions, rng: np.random.Generator
) -> Seeds:
    weights = rows.weights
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
    weights = rows.weights
    seeds: list[int] = []
    appeal = np.full(len(rows), np.inf)
    trials = draw(weights, 1, rng)
    while len(seeds) < n_seeds:
        rows.threads.heartbeat()
        outcomes = np.minimum(
            appeal_of(rows, rows.costs_at(_vectors(rows, trials)), options.alpha), appeal
        )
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
    length = chain_length(options, n_seeds)
    seeds = draw(rows.weights, 1, rng).tolist()
    # Proposals are drawn half by their cost at the first seed, and half by weight alone.
    proposals = draw_by_cost(
        rows, _vectors(rows, seeds), np.ones_like, (n_seeds - 1) * length, rng, options.alpha
    )
    taken = set(seeds)
    vectors, size = _vectors(rows, seeds), length * (1 + CHAIN_ROWS // length)
    for first in range(0, len(proposals.numbers), size):
        some = slice(first, first + size)
        numbers, chances = proposals.numbers[some], proposals.chances[some]
        candidates, n_known = rows.take(numbers), len(seeds)
        appeal = appeal_of(candidates, candidates.nearest(vectors).costs, options.alpha)
        appeal[[number in taken for number in numbers.tolist()]] = 0
        for place in _walk_chains(candidates, numbers, appeal, chances, length, options.alpha, rng):
            seed = int(numbers[place])
            seeds.append(int(_any_other(rows, seeds, rng)[0]) if seed in taken else seed)
            taken.add(seeds[-1])
        vectors = stack([vectors, _vectors(rows, seeds[n_known:])])
    return np.array(seeds)


def _walk_chains(
    candidates: Rows,
    numbers: Seeds,
    appeal: Floats,
    chances: Floats,
    length: int,
    alpha: float,
    rng: np.random.Generator,
) -> Iterator[int]:
    """Where each chain ends, given that the ends of those before it have become seeds."""
    luck, firsts = rng.random(len(numbers)), range(0, len(numbers), length)

    def end_of(first: int) -> int:
        chain = slice(first, first + length)
        densities, state = (appeal[chain] / chances[chain]).tolist(), 0
        for proposed, chance in enumerate(luck[chain].tolist()):
            if densities[proposed] > chance * densities[state]:
                state = proposed
        return first + state

    def measure(places: list[int]) -> dict[int, Floats]:
        costs = candidates.costs_at(_vectors(candidates, places))
        return dict(zip(places, appeal_of(candidates, costs, alpha), strict=True))

    # One more seed seldom changes where a chain ends, so all the likely ends are measured at once.
    known = measure([end_of(first) for first in firsts[:-1]]) if len(firsts) > 1 else {}
    for first in firsts:
        yield (end := end_of(first))
        if first != firsts[-1]:
            np.minimum(appeal, (known if end in known else measure([end]))[end], out=appeal)
            appeal[numbers == numbers[end]] = 0


def chain_length(options: FitOptions, n_seeds: int) -> int:
    length = options.chain_length or DEFAULT_CHAIN_LENGTH
    if options.epsilon and not options.chain_length:  # Theorem 1
        length = math.ceil(1 + 4 / options.epsilon * math.log(4 * n_seeds / options.epsilon))
    if length * n_seeds > MOST_PROPOSALS:
        raise LimitExceededError(
            f"{n_seeds:,} chains of {length:,} steps are over {MOST_PROPOSALS:,} proposals. Lower "
            "chain_length or raise epsilon, or use init='k-means++', which is exact."
        )
    return length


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
