"""Seeds are distinct rows, drawn with the chances that the paper gives."""

import numpy as np
import pytest
from tests.engine import oracles
from tests.engine.oracles import KINDS, mixture, unit
from tests.engine.test_nearest import rows_from

from spherule import choose_seeds
from spherule.engine.fit.driver import fit
from spherule.engine.fit.seeding import SEEDERS
from spherule.engine.options import FitOptions

ROW_SEEDERS = [name for name, seeder in SEEDERS.items() if seeder.row_numbers]
ANGLES = np.array([0, 0.1, 0.2, 0.8, 0.9, 2.5])
CIRCLE = np.float32([np.cos(ANGLES), np.sin(ANGLES)]).T
WEIGHTS = np.array([5.0, 1, 2, 1, 1, 0.3])


def third_seed_chances(alpha):
    """The exact distribution of the third SPKM++ seed."""
    distances, chances = alpha - unit(CIRCLE) @ unit(CIRCLE).T, np.zeros(6)
    np.fill_diagonal(distances, 0)
    for first, second in np.ndindex(6, 6):
        reach = (
            WEIGHTS[first]
            * WEIGHTS[second]
            * distances[first, second]
            / (WEIGHTS @ distances[first])
        )
        masses = WEIGHTS * np.minimum(distances[first], distances[second])
        chances += reach * masses / masses.sum()
    return chances / chances.sum()


def distance_from_spkmpp(init, **options):
    rows, rng = rows_from(CIRCLE, weights=WEIGHTS), np.random.default_rng(0)
    options = FitOptions(**options)
    thirds = [SEEDERS[init].row_numbers(rows, 3, options, rng)[2] for _ in range(1500)]
    return (
        np.abs(np.bincount(thirds, minlength=6) / 1500 - third_seed_chances(options.alpha)).sum()
        / 2
    )


@pytest.mark.parametrize("alpha", [1.0, 1.5])
def test_kmeanspp_draws_by_weight_times_cost(alpha):
    assert distance_from_spkmpp("k-means++", alpha=alpha) < 0.04


def test_the_chains_draws_approach_kmeanspp_as_it_grows():
    short, middling, long = (distance_from_spkmpp("mcmc", chain_length=m) for m in (1, 4, 200))
    assert short > middling > long
    assert long < 0.04 < short / 2


@pytest.mark.parametrize("init", ROW_SEEDERS)
def test_the_first_draw_is_in_proportion_to_weight(init):
    rows, rng = rows_from(CIRCLE, weights=WEIGHTS), np.random.default_rng(0)
    firsts = [SEEDERS[init].row_numbers(rows, 1, FitOptions(), rng)[0] for _ in range(1000)]
    np.testing.assert_allclose(np.bincount(firsts) / 1000, WEIGHTS / WEIGHTS.sum(), atol=0.04)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("init", ROW_SEEDERS)
@pytest.mark.parametrize("alpha", [1.0, 1.5])
def test_no_row_is_drawn_twice_and_none_without_direction_or_weight(kind, init, alpha):
    matrix = np.float32([[1, 0]] * 20 + [[0, 1]] * 20 + [[0, 0], [1, 1]])
    weights = [1] * 41 + [0]
    seeds = choose_seeds(
        kind(matrix), 40, init=init, alpha=alpha, sample_weight=weights, random_state=0
    )
    assert sorted(seeds) == list(range(40))


def test_a_long_chain_finds_the_rare_groups_that_random_seeds_miss():
    shares = 1 / np.arange(1, 21) ** 2
    matrix, _ = mixture(10_000, 30, 20, noise=0.05, shares=shares / shares.sum())

    def cost(**options):
        draws = (choose_seeds(matrix, 20, random_state=seed, **options) for seed in range(5))
        return sum(oracles.costs(matrix, unit(matrix[seeds])).min(axis=1).sum() for seeds in draws)

    assert (
        cost(init="mcmc", chain_length=1000)
        < 1.3 * cost(init="k-means++")
        < cost(init="random") / 5
    )


def test_epsilon_gives_the_chain_length_of_the_theorem():
    options = fit(mixture(200, 5, 3)[0], FitOptions(n_clusters=10, epsilon=0.1)).options
    assert (options.init, options.chain_length) == ("mcmc", 241)  # 1 + 40 ln(400), rounded up


def test_chain_seeding_reads_the_rows_once(monkeypatch):
    rows, n_read = rows_from(mixture(200_000, 4, 3)[0]), []
    block = type(rows)._block

    def counted(self, part):
        n_read.append(len(self.weights[part]))
        return block(self, part)

    monkeypatch.setattr(type(rows), "_block", counted)
    SEEDERS["mcmc"].row_numbers(rows, 50, FitOptions(), np.random.default_rng(0))
    assert len(rows) < sum(n_read) < 1.5 * len(rows)
