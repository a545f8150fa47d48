"""Seeding by Markov chains, which approximates k-means++ with one pass over the rows.

This is Algorithm 1 of Pratap, Deshmukh, Nair and Dutt, "A Faster Sampling Algorithm for Spherical
k-means" (2018), with each draw also in proportion to the row's weight.
"""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np

from spherule.engine.arrays import Floats, RowNumbers
from spherule.engine.fit.sampling import Draws, draw, draw_by_cost, draw_unchosen, seeding_weights
from spherule.engine.matrices import stack
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Rows
from spherule.errors import LimitExceededError

DEFAULT_CHAIN_LENGTH = 30
MAX_PROPOSALS = 2**25
BATCH_PROPOSALS = 2**9  # About this many proposals are measured against the seeds in one call.

# For each step of a chain: the row y that q proposes, d(y, C) / q(y), and a draw from Unif(0, 1).
Chain = tuple[RowNumbers, list[float], list[float]]


def sample_by_chains(
    rows: Rows, n_seeds: int, options: FitOptions, rng: np.random.Generator
) -> RowNumbers:
    """Algorithm 1. The comments give the paper's line numbers."""
    length = chain_length(options, n_seeds)
    seeds = _Seeds(rows, int(draw(rows.weights, 1, rng)[0]), options.alpha, rng)  # 2, 7
    # 3 to 5: q draws a row half by its cost at the first seed, and half by its weight alone.
    n_proposals = (n_seeds - 1) * length
    proposals = draw_by_cost(rows, seeds.vectors, np.ones_like, n_proposals, rng, options.alpha)
    for chain, ratio, uniform in seeds.chains(proposals, length):  # 8
        x = 0  # 9, 10
        for y in range(1, length):  # 11 to 13
            if ratio[y] > uniform[y] * ratio[x]:  # 14: d(y) q(x) / (d(x) q(y)) > Unif(0, 1)
                x = y  # 15
        seeds.add(int(chain[x]))  # 18
    return np.array(seeds.numbers)


def chain_length(options: FitOptions, n_seeds: int) -> int:
    length = options.chain_length or DEFAULT_CHAIN_LENGTH
    if options.epsilon and not options.chain_length:  # Theorem 1
        length = math.ceil(1 + 4 / options.epsilon * math.log(4 * n_seeds / options.epsilon))
    if length * n_seeds > MAX_PROPOSALS:
        raise LimitExceededError(
            f"{n_seeds:,} chains of {length:,} steps are over {MAX_PROPOSALS:,} proposals. Lower "
            "chain_length or raise epsilon, or use init='k-means++', which is exact."
        )
    return length


class _Seeds:
    """The paper's set C, and the speed-up: d(y, C) is measured for many chains at once."""

    def __init__(self, rows: Rows, first: int, alpha: float, rng: np.random.Generator) -> None:
        self.rows, self.alpha, self.rng = rows, alpha, rng
        self.numbers, self.chosen, self.latest = [first], {first}, first
        self.vectors = rows.take(np.array([first])).vectors()  # Updated after each batch.

    def add(self, number: int) -> None:
        """Add the row at which a chain ended, or a random one if that row is a seed already."""
        self.latest = number
        if number in self.chosen:
            number = int(draw_unchosen(len(self.rows), self.numbers, self.rng)[0])
        self.numbers.append(number)
        self.chosen.add(number)

    def chains(self, proposals: Draws, length: int) -> Iterator[Chain]:
        """Cut the proposals into chains. Call `add` once after each chain."""
        size = length * (1 + BATCH_PROPOSALS // length)
        for first in range(0, len(proposals.numbers), size):
            batch, n_before = slice(first, first + size), len(self.numbers)
            yield from self._batch(proposals.numbers[batch], proposals.chances[batch], length)
            added = self.rows.take(np.array(self.numbers[n_before:]))
            self.vectors = stack([self.vectors, added.vectors()])

    def _batch(self, numbers: RowNumbers, chances: Floats, length: int) -> Iterator[Chain]:
        proposed = self.rows.take(numbers)
        distances = seeding_weights(proposed, proposed.nearest(self.vectors).costs, self.alpha)
        distances[[number in self.chosen for number in numbers.tolist()]] = 0
        uniforms = self.rng.random(len(numbers))

        def chain(span: slice) -> Chain:
            ratios = distances[span] / chances[span]
            return numbers[span], ratios.tolist(), uniforms[span].tolist()

        def distances_to(ends: list[int]) -> dict[int, Floats]:
            places = (numbers == np.array(ends)[:, None]).argmax(axis=1)
            costs = proposed.costs_at(proposed.take(places).vectors())
            return dict(zip(ends, seeding_weights(proposed, costs, self.alpha), strict=True))

        # One more seed seldom changes where a chain ends, so a dry run predicts the batch's seeds,
        # and the distances to all of them are measured in one call.
        *spans, last = (slice(at, at + length) for at in range(0, len(numbers), length))
        predicted = distances_to([_predict_end(*chain(span)) for span in spans]) if spans else {}
        for span in spans:
            yield chain(span)
            end = self.latest
            measured = predicted if end in predicted else distances_to([end])
            np.minimum(distances, measured[end], out=distances)
            distances[numbers == end] = 0
        yield chain(last)


def _predict_end(chain: RowNumbers, ratio: list[float], uniform: list[float]) -> int:
    """Where a chain would end now. A wrong prediction costs time, and changes no seed."""
    steps = range(len(chain))
    return int(chain[reduce(lambda x, y: y if ratio[y] > uniform[y] * ratio[x] else x, steps)])
