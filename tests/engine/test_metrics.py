"""The Bregman divergences, the inner product, and the concept decomposition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tests.engine import oracles
from tests.engine.oracles import DIVERGENCES, KINDS, assert_nearest, dense, documents, mixture

from spherule.engine.centroids import Centroids
from spherule.engine.fit.driver import fit
from spherule.engine.options import FitOptions
from spherule.errors import InvalidRowsError

kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
INSIDE = 1 / (1 + np.exp(-4 * mixture(1200, 11, 6, noise=1)[0]))  # In every domain.


@kinds
@pytest.mark.parametrize("metric", DIVERGENCES)
def test_lloyd_follows_the_divergence(kind, metric):
    options = FitOptions(metric=metric, algorithm="lloyd", max_iter=5, tol=0)
    model = fit(kind(INSIDE), options, start=INSIDE[:7])
    expected = oracles.lloyd(INSIDE, INSIDE[:7], 5, metric)
    table = oracles.costs(INSIDE, expected, metric)
    assert_allclose(dense(model.centroids.vectors), expected, rtol=1e-6)
    assert_allclose(model.centroids.costs(INSIDE), table, atol=1e-5)
    assert model.cost == pytest.approx(table.min(axis=1).sum(), rel=1e-5)


@kinds
@pytest.mark.parametrize("metric", DIVERGENCES)
@pytest.mark.parametrize("options", [{}, {"batch_size": 200}, {"coreset_size": 600}], ids=str)
def test_every_refinement_comes_near_lloyd(kind, metric, options):
    model = fit(kind(INSIDE), FitOptions(n_clusters=6, metric=metric, n_init=3, **options))
    plain = fit(kind(INSIDE), FitOptions(n_clusters=6, metric=metric, algorithm="lloyd"))
    assert_nearest(INSIDE, model.centroids.vectors, model.labels, metric)
    assert model.cost < 1.1 * plain.cost


@kinds
@pytest.mark.parametrize("metric", ["kl", "generalized_i", "logistic"])
def test_zeros_in_centroids_give_finite_costs(kind, metric):
    matrix = np.minimum(dense(documents(300, n_terms=400)[0]), 1)
    matrix[0] = 0
    model = fit(kind(matrix), FitOptions(n_clusters=8, metric=metric))
    assert (dense(model.centroids.vectors) == 0).any()
    assert np.isfinite(model.centroids.costs(np.ones((1, 400)))).all()
    assert np.isfinite(model.similarities).all()
    assert model.labels.min() == 0


@kinds
@pytest.mark.parametrize(
    ("metric", "value"),
    [("kl", -1), ("generalized_i", -1), ("itakura_saito", 0), ("logistic", 1.5)],
)
def test_a_value_outside_the_domain_is_refused_by_row_and_column(kind, metric, value):
    matrix = INSIDE[:9].copy()
    matrix[4, 2] = value
    with pytest.raises(
        InvalidRowsError, match=f"Row 4 has {value:g} in column 2, but metric='{metric}'"
    ):
        fit(kind(matrix), FitOptions(n_clusters=2, metric=metric))


@kinds
def test_padding_makes_a_querys_cosines_rank_rows_as_its_inner_products_do(kind):
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(60, 7)) * rng.uniform(0.1, 5, (60, 1))).astype(np.float32)
    model = fit(kind(matrix), FitOptions(n_clusters=60, metric="inner_product"))
    centroids = Centroids.from_arrays(model.centroids.to_arrays())
    queries = rng.normal(size=(20, 7))
    clusters, _ = centroids.rank(queries, 5, queries=True)
    assert_array_equal(clusters, model.labels[np.argsort(-queries @ matrix.T)[:, :5]])
    assert_array_equal(centroids.assign(matrix).labels, model.labels)


def test_a_row_longer_than_any_fitted_one_lies_in_the_first_probe_of_its_own_direction():
    matrix, _ = mixture(900, 10, 8, noise=1)
    centroids = fit(matrix, FitOptions(metric="inner_product")).centroids
    assert len(centroids) == 30
    longer = 50 * matrix[:40]
    assert_array_equal(
        centroids.assign(longer).labels, centroids.rank(longer, 1, queries=True)[0][:, 0]
    )


@kinds
@pytest.mark.parametrize("n_clusters", [4, 12])  # Twelve centroids of 9 columns are dependent.
def test_coordinates_are_the_least_squares_solution(kind, n_clusters):
    matrix, _ = mixture(300, 9, 12)
    centroids = fit(kind(matrix), FitOptions(n_clusters=n_clusters)).centroids
    expected = np.linalg.lstsq(dense(centroids.vectors).T, dense(matrix).T)[0].T
    assert_allclose(centroids.coordinates(kind(matrix)), expected, atol=1e-6)


@kinds
def test_rank_orders_the_clusters_and_marks_rows_with_no_direction(kind):
    matrix, _ = mixture(200, 9, 12, noise=1)
    centroids = fit(kind(matrix), FitOptions(n_clusters=7)).centroids
    clusters, similarities = centroids.rank(np.vstack([matrix, np.zeros(9)]), 3)
    table = oracles.costs(matrix, centroids.vectors)
    assert_array_equal(clusters, np.vstack([np.argsort(table)[:, :3], [-1, -1, -1]]))
    assert_allclose(similarities[:-1], 1 - np.sort(table)[:, :3], atol=1e-6)
