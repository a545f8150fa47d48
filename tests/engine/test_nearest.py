"""The assignment kernels against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from tests.engine import oracles
from tests.engine.oracles import KINDS, assert_nearest, mixture, unit
from tests.engine.test_tile import AWKWARD

from spherule.engine.geometry import COSINE, GEOMETRIES
from spherule.engine.rows.inputs import check_matrix, rows_of
from spherule.engine.rows.interface import Rule
from spherule.engine.simd import codes
from spherule.engine.simd.threads import Threads


@pytest.fixture(params=["tile", "floats", "sparse"], scope="module")
def kind(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "floats":
            patch.setattr(codes, "ISA", None)
        yield KINDS["sparse" if request.param == "sparse" else "dense"]


def rows_from(matrix, geometry=COSINE, weights=None):
    return rows_of(check_matrix(matrix), geometry, Threads(), weights)


def grids(n_columns):
    # Small whole numbers are exact in floats and tie often, so we can demand equality.
    return arrays(
        np.float32, st.tuples(st.integers(1, 40), st.just(n_columns)), elements=st.integers(-3, 3)
    )


@settings(deadline=None, derandomize=True, max_examples=60)
@given(data=st.data(), n_columns=st.integers(1, 35))
def test_ties_go_to_the_lowest_cluster_whatever_label_was_held(kind, data, n_columns):
    matrix, centroids = data.draw(grids(n_columns)), data.draw(grids(n_columns)).astype(float)
    held = data.draw(arrays(np.int32, len(matrix), elements=st.integers(-1, len(centroids) - 1)))
    rows = rows_from(kind(matrix), GEOMETRIES["squared_euclidean"])
    nearest = rows.nearest(kind(centroids), Rule(current=held))
    table = oracles.costs(matrix, centroids, "squared_euclidean")
    assert_array_equal(nearest.labels, table.argmin(axis=1))
    assert_array_equal(nearest.costs, table.min(axis=1))


@pytest.mark.parametrize("matrix", AWKWARD.values(), ids=AWKWARD)
def test_awkward_rows_get_the_float_labels(kind, matrix):
    matrix, centroids = matrix.astype(np.float32), unit(matrix[::2])
    nearest = rows_from(kind(matrix)).nearest(kind(centroids))
    assert_nearest(matrix, centroids, nearest.labels)
    assert_allclose(nearest.costs, oracles.costs(matrix, centroids).min(axis=1), atol=2e-5)


@pytest.mark.parametrize(("n_columns", "offset"), [(3, 0), (50, 0), (384, 0), (384, 1), (1536, 0)])
def test_near_ties_get_the_float_labels(kind, n_columns, offset):
    matrix = mixture(2000, n_columns, 4, noise=2)[0] + np.float32(offset)
    centroids = unit(matrix[:300] + matrix[300:600])
    assert_nearest(matrix, centroids, rows_from(kind(matrix)).nearest(kind(centroids)).labels)


def test_rows_far_from_the_origin_get_the_float_labels(kind):
    matrix = 1e4 + np.random.default_rng(0).normal(size=(500, 9)).astype(np.float32)
    centroids = matrix[:40].astype(float)
    nearest = rows_from(kind(matrix), GEOMETRIES["squared_euclidean"]).nearest(kind(centroids))
    assert_nearest(matrix, centroids, nearest.labels, "squared_euclidean")


def test_rows_with_no_direction_are_unassigned_and_broken_ones_cost_nan(kind):
    matrix = np.float32([[1, 0], [0, 0], [np.nan, 1], [np.inf, 0], [1e-42, 2e-42], [3e38, 1e38]])
    nearest = rows_from(kind(matrix)).nearest(kind(np.eye(2)))
    assert nearest.labels.tolist() == [0, -1, -1, -1, 1, 0]
    assert np.isnan(nearest.costs).tolist() == [False, False, True, True, False, False]


def test_no_other_centroid_is_nearer_than_the_runner_up(kind):
    matrix, _ = mixture(1000, 40, 30, noise=1)
    centroids = unit(matrix[:50])
    nearest = rows_from(kind(matrix)).nearest(kind(centroids), Rule(runners_up=True))
    second = np.sort(oracles.costs(matrix, centroids), axis=1)[:, 1]
    assert (nearest.runners_up <= second + 1e-6).all()
    assert (nearest.runners_up > second - 0.1).all()


def test_totals_are_the_weighted_sums_before_and_after_moves(kind):
    rng = np.random.default_rng(0)
    matrix, weights = mixture(5000, 70, 5)[0], rng.random(5000)
    rows = rows_from(kind(matrix), weights=weights)
    before = rng.integers(12, size=5000, dtype=np.int32)
    after = np.where(rng.random(5000) < 0.5, before, 3).astype(np.int32)
    totals = rows.retally(rows.tally(before, 13), after, slice(None), before)
    members = (after == np.arange(13)[:, None]) * weights
    assert_allclose(oracles.dense(totals.sums), members @ unit(matrix), atol=1e-4)
    assert_allclose(totals.weights, members.sum(axis=1), atol=1e-9)
    assert_array_equal(totals.sizes, np.bincount(after, minlength=13))


def test_by_hartigans_rule_a_row_leaves_if_the_total_cost_falls():
    # Row 1 is nearer its own centroid (at 1) than the other (at 3.5), yet leaving saves 2 - 1.5.
    matrix = np.float32([[0], [2], [3.5], [3.5]])
    rows, held = rows_from(matrix, GEOMETRIES["squared_euclidean"]), np.int32([0, 0, 1, 1])
    centroids = np.array([[1], [3.5]])
    assert rows.nearest(centroids, Rule(held)).labels.tolist() == [0, 0, 1, 1]
    assert rows.nearest(centroids, Rule(held, np.array([2.0, 2.0]))).labels.tolist() == [0, 1, 1, 1]
