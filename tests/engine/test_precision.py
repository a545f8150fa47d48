"""Float64 rows keep their precision under the cosine, and long float32 sums do not drift."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from tests.engine.oracles import KINDS, dense, unit

from spherule import Index, Shards, SphericalKMeans
from spherule.engine.centroids import Centroids
from spherule.insights import Insights

EARTH_RADIUS = 6_371_000
FORMS = KINDS | {"shards": lambda rows: Shards.of(np.array_split(rows, 3))}
NOISE = 1e-15  # Of a float64 cosine. Float32's is 1e-7.


def places(metres, n_rows=1800, scatter=0.005, seed=0):
    """GPS fixes as unit vectors, around 9 spots in a square of this side, and each fix's spot."""
    rng = np.random.default_rng(seed)
    spots = rng.integers(9, size=n_rows)
    offsets = np.c_[spots // 3, spots % 3] / 2 + rng.normal(0, scatter, (n_rows, 2))
    lat, lon = (np.radians([-33.9, 151.2]) + offsets * metres / EARTH_RADIUS).T
    return np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], spots


def costs(rows, model):
    """1 - cosine as half the squared chord, in which nothing cancels."""
    return ((unit(rows)[:, None] - unit(model.cluster_centers_)) ** 2).sum(axis=2) / 2


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("metric", ["cosine", "inner_product"])
@pytest.mark.parametrize("metres", [2000, 200])
def test_nearby_places_are_found_labelled_and_scored(form, metric, metres):
    rows, spots = places(metres)
    model = SphericalKMeans(9, metric=metric, random_state=0).fit(form(rows))
    table = costs(rows, model)
    assert adjusted_rand_score(spots, model.labels_) == 1
    assert_array_equal(model.labels_, table.argmin(axis=1))
    assert_array_equal(model.predict(form(rows)), model.labels_)
    assert_allclose(model.transform(form(rows)), table, rtol=0, atol=2 * NOISE)
    for cost in (model.inertia_, -model.score(form(rows)), model.history_[-1]):
        assert abs(cost - table.min(axis=1).sum()) < 2 * NOISE * len(rows)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize(
    "options",
    [{"algorithm": name} for name in ("lloyd", "elkan", "hartigan", "minibatch", "coreset")]
    + [{"init": name} for name in ("random", "k-means++", "greedy", "mcmc", "partition")],
    ids=lambda options: next(iter(options.values())),
)
def test_every_method_refines_at_small_angles_until_it_has_converged(kind, options):
    rows, _ = places(200, scatter=0.15)
    model = SphericalKMeans(9, random_state=0, **options).fit(kind(rows))
    table, settled = costs(rows, model), copy.deepcopy(model)
    assert_allclose(table[range(len(rows)), model.labels_], table.min(axis=1), rtol=0, atol=NOISE)
    settled.set_params(decay=0.0).partial_fit(kind(rows))  # One more of Lloyd's passes.
    assert model.n_clusters_ == 9
    assert model.inertia_ < 1.005 * settled.inertia_


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("metres", [200, 50])
def test_auto_counts_nearby_places(form, metres):
    rows, _ = places(metres, scatter=0.02)
    assert SphericalKMeans("auto", random_state=0).fit(form(rows)).n_clusters_ == 9


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_streams_refits_and_stored_centroids_keep_the_precision(kind):
    (rows, _), (later, spots) = places(200), places(200, seed=1)
    model = SphericalKMeans(9, random_state=0).partial_fit(kind(rows)).partial_fit(kind(later))
    heir = model.refit(kind(later))
    assert adjusted_rand_score(spots, model.labels_) == 1
    assert_array_equal(heir.lineage_.ids[heir.labels_], model.labels_)
    for stored in (
        pickle.loads(pickle.dumps(model.centroids_)),
        Centroids.from_arrays(model.centroids_.to_arrays()),
    ):
        assert_array_equal(stored.assign(kind(later)).similarities, model.similarities_)


def test_a_caller_may_change_the_centroids_that_it_is_given():
    model = SphericalKMeans(1).fit([[3.0, 4.0]])
    np.asarray(model.cluster_centers_, np.float64)[:] = 0
    assert_allclose(model.cluster_centers_, [[0.6, 0.8]])


def test_one_float64_shard_or_batch_makes_the_model_float64():
    rows = np.random.default_rng(0).random((40, 3))
    single = SphericalKMeans(2, random_state=0).fit(np.float32(rows))
    assert single.cluster_centers_.dtype == single.similarities_.dtype == np.float32
    assert single.partial_fit(rows).similarities_.dtype == np.float64
    mixed = SphericalKMeans(2, random_state=0).fit(Shards.of([np.float32(rows), rows]))
    assert mixed.similarities_.dtype == np.float64


def test_centroids_that_were_stored_without_a_precision_answer_in_float32():
    rows = np.random.default_rng(0).random((40, 3), np.float32)
    model = SphericalKMeans(2, random_state=0).fit(rows)
    del vars(model.centroids_.space)["dtype"]
    for stored in (
        pickle.loads(pickle.dumps(model.centroids_)),
        Centroids.from_arrays(model.centroids_.to_arrays()),
    ):
        assert_array_equal(stored.assign(rows).similarities, model.similarities_, strict=True)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("algorithm", ["auto", "lloyd", "minibatch"])
def test_multiples_of_a_row_are_one_direction(kind, algorithm):
    rng = np.random.default_rng(0)
    rows = np.tile(rng.random((3, 50)), (200, 1)) * rng.uniform(1, 9, (600, 1))
    with pytest.warns(ConvergenceWarning, match="only 3 distinct"):
        SphericalKMeans(6, algorithm=algorithm, random_state=0).fit(kind(rows))


def test_insights_tell_nearby_places_apart():
    rows, _ = places(200)
    insights = Insights(SphericalKMeans(9, random_state=0).fit(rows), rows)
    assert insights.silhouette.mean > 0.99
    assert not insights.drift(places(200, seed=1)[0]).drifted
    assert "similarity" in insights.drift(places(200, scatter=0.05, seed=1)[0]).signs
    assert 0.03 < insights.outliers(places(200, seed=1)[0]).mean() < 0.07
    assert insights.outliers(places(400)[0]).mean() > 0.5


def test_centred_rows_keep_small_angles_apart_in_an_index():
    rows, _ = places(200, scatter=0.15)
    found = Index.build(rows - rows.mean(axis=0)).search(rows[:50], top_k=1, recall=1)[1]
    assert np.linalg.norm(rows[found[:, 0]] - rows[:50], axis=1).max() * EARTH_RADIUS < 1


def test_sparse_history_does_not_drift_over_many_rows():
    rows = sparse.csr_array(np.tile(np.float32([[3, 1, 0], [0, 2, 7], [1, 1, 1]]), (200_000, 1)))
    model = SphericalKMeans(2, n_init=1, random_state=0).fit(rows)
    assert model.history_[-1] == pytest.approx(costs(rows, model).min(axis=1).sum(), rel=1e-5)


def test_sparse_moves_do_not_drift_over_many_rows():
    """Two large groups, and between them a few rows that show where the border runs."""
    angles = np.r_[np.tile([0.5, 0.6], 300_000), np.linspace(0.5, 0.6, 10_000)]
    rows = sparse.csr_array(np.float32(np.c_[np.cos(angles), np.sin(angles)]))
    moving = SphericalKMeans(2, init=dense(rows[:2]), algorithm="hartigan", tol=0).fit(rows)
    groups = [unit(rows)[(angles > 0.55) == side].sum(axis=0) for side in (False, True)]
    assert_allclose(moving.cluster_centers_, unit(groups), rtol=0, atol=1e-6)
