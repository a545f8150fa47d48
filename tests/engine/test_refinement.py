"""What each algorithm promises beyond the others."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from tests.engine import oracles
from tests.engine.oracles import KINDS, dense, documents, mixture, unit
from tests.engine.test_nearest import rows_from

from spherule.engine.centroids import Centroids
from spherule.engine.fit.coreset import coreset_size, draw_coreset
from spherule.engine.fit.driver import fit
from spherule.engine.fit.refinement import elkan
from spherule.engine.fit.streaming import update
from spherule.engine.options import FitOptions

kinds = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def run(matrix, start=None, weights=None, **options):
    return fit(matrix, FitOptions(**options), start=start, weights=weights)


@kinds
def test_lloyd_is_the_textbook_iteration(kind):
    matrix, _ = mixture(1500, 25, 6, noise=2)
    model = run(kind(matrix), matrix[:9], algorithm="lloyd", max_iter=7, tol=0)
    assert_allclose(dense(model.centroids.vectors), oracles.lloyd(matrix, matrix[:9], 7), atol=1e-6)
    assert model.history == sorted(model.history, reverse=True)


@kinds
def test_lloyd_treats_a_weight_of_two_as_two_copies(kind):
    matrix, _ = mixture(400, 10, 5, noise=2)
    weights = np.random.default_rng(0).integers(1, 4, 400)
    weighted = run(kind(matrix), matrix[:6], weights, algorithm="lloyd")
    copied = run(kind(np.repeat(matrix, weights, axis=0)), matrix[:6], algorithm="lloyd")
    assert_array_equal(np.repeat(weighted.labels, weights), copied.labels)
    assert weighted.cost == pytest.approx(copied.cost)


@kinds
@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_squared_euclidean_lloyd_matches_scikit_learn(kind, tol):
    matrix = mixture(3000, 6, 5, noise=2)[0].astype(float) + 3
    theirs = KMeans(8, init=matrix[:8], n_init=1, tol=tol).fit(matrix)
    ours = run(kind(matrix), matrix[:8], metric="squared_euclidean", algorithm="lloyd", tol=tol)
    assert_array_equal(ours.labels, theirs.labels_)
    assert_allclose(dense(ours.centroids.vectors), theirs.cluster_centers_)
    assert (ours.cost, ours.n_iter) == (pytest.approx(theirs.inertia_), theirs.n_iter_)


@kinds
@pytest.mark.parametrize("metric", ["cosine", "squared_euclidean"])
@pytest.mark.parametrize(
    ("n_columns", "n_clusters", "noise"), [(3, 20, 2), (40, 30, 0.3), (8, 300, 1)]
)
def test_elkan_gives_lloyds_labels_with_fewer_products(kind, metric, n_columns, n_clusters, noise):
    matrix, _ = mixture(5000, n_columns, 30, noise)
    start = matrix[[0, *range(n_clusters - 1)]]  # One cluster starts empty.
    plain, bounded = (
        run(kind(matrix), start, metric=metric, algorithm=name, tol=0)
        for name in ("lloyd", "elkan")
    )
    assert_array_equal(bounded.labels, plain.labels)
    assert bounded.n_iter == plain.n_iter
    assert 0.1 < bounded.statistics["skipped_products"] < 1


def test_elkan_groups_its_bounds_to_stay_within_the_budget(monkeypatch):
    monkeypatch.setattr(elkan, "BOUNDS_BYTES", 100_000)
    partition = elkan.BoundedPartition(rows_from(mixture(5000, 4, 3)[0]), 4000)
    assert 0 < partition.lower.nbytes <= 100_000


def total_length(matrix, labels, weights):
    members = (labels == np.arange(labels.max() + 1)[:, None]) * weights
    return np.linalg.norm(members @ matrix, axis=1).sum()


@pytest.mark.parametrize("n_clusters", [4, 40])
def test_after_hartigan_no_single_move_helps(n_clusters):
    matrix, _ = documents(120, n_terms=200, length=8)
    weights = np.random.default_rng(0).uniform(0.5, 2, 120)
    model = run(matrix, weights=weights, n_clusters=n_clusters, algorithm="hartigan", tol=0)
    rows, reached = unit(matrix), total_length(unit(matrix), model.labels, weights)
    assert model.history == sorted(model.history, reverse=True)
    assert model.history[-1] == pytest.approx(weights.sum() - reached, rel=1e-5)
    for row in range(120):
        for cluster in range(n_clusters):
            moved = np.where(np.arange(120) == row, cluster, model.labels)
            assert total_length(rows, moved, weights) <= reached + 1e-4


def test_auto_keeps_subjects_with_no_common_term_apart():
    rng = np.random.default_rng(0)
    subjects = rng.integers(48, size=3000)
    matrix = np.zeros((3000, 48 * 50), np.float32)
    matrix[np.arange(3000)[:, None], 50 * subjects[:, None] + rng.integers(50, size=(3000, 12))] = 1
    assert adjusted_rand_score(subjects, run(KINDS["sparse"](matrix), n_clusters=48).labels) > 0.99


def test_hartigan_goes_on_where_lloyd_sticks():
    matrix, _ = documents(2000)
    stuck = run(matrix, n_clusters=60, algorithm="lloyd", tol=0)
    assert run(matrix, stuck.centroids.vectors, algorithm="hartigan").cost < 0.995 * stuck.cost


@pytest.mark.parametrize(("n_rows", "n_groups"), [(300, 5), (3000, 30), (40_000, 100)])
@pytest.mark.parametrize("order", ["shuffled", "by group"])
def test_auto_finds_every_separated_group(n_rows, n_groups, order):
    matrix, groups = mixture(n_rows, 48, n_groups, noise=0.5)
    rows = np.argsort(groups) if order == "by group" else np.arange(n_rows)
    assert adjusted_rand_score(groups[rows], run(matrix[rows], n_clusters=n_groups).labels) > 0.99


def test_auto_is_as_good_as_twenty_passes_of_lloyd_where_groups_overlap():
    matrix, _ = mixture(30_000, 32, 300, noise=2)
    plain = run(matrix, n_clusters=100, algorithm="lloyd", max_iter=20)
    assert run(matrix, n_clusters=100).mean_similarity > plain.mean_similarity - 0.001


def uneven(name):
    rng = np.random.default_rng(0)
    if name == "outliers":
        return rng.normal(size=(30_000, 8)) * np.r_[np.full(10, 300), np.ones(29_990)][:, None], 8
    if name == "copies":
        return np.vstack([np.ones((9000, 8)), mixture(300, 8, 20, noise=0.05)[0]]), 21
    shares = 1 / np.arange(1, 31) ** 2
    return mixture(20_000, 16, 30, noise=0.05, shares=shares / shares.sum())[0], 30


@kinds
@pytest.mark.parametrize("metric", ["cosine", "squared_euclidean"])
@pytest.mark.parametrize("name", ["outliers", "copies", "rare groups"])
def test_auto_keeps_up_with_scikit_learn_on_uneven_rows(kind, metric, name):
    matrix, n_clusters = uneven(name)
    reference = KMeans(n_clusters, random_state=0).fit(oracles.prepared(matrix, metric))
    centres = oracles.prepared(reference.cluster_centers_, metric)
    theirs = oracles.costs(matrix, centres, metric).min(axis=1).sum()
    model = run(kind(matrix), n_clusters=n_clusters, metric=metric)
    # One case is known to end about 10% above scikit-learn. The others end within 1%.
    allowed = 1.12 if (name, metric) == ("rare groups", "squared_euclidean") else 1.02
    assert model.cost < allowed * theirs
    assert_array_equal(fit(kind(matrix), model.options).labels, model.labels)


def test_rows_far_from_zero_keep_their_small_differences():
    times = 1.7e9 + np.array([[0.0], [1], [10], [11]])
    model = run(times, n_clusters=2, metric="squared_euclidean")
    reloaded = Centroids.from_arrays(model.centroids.to_arrays())
    assert model.cost == pytest.approx(1)
    assert_allclose(
        reloaded.vectors[reloaded.assign(times).labels] - 1.7e9, [[0.5]] * 2 + [[10.5]] * 2
    )


def test_a_stream_outlasts_an_empty_batch_and_one_that_cancels_it():
    centroids = run([[1, 0]], n_clusters=1).centroids
    for batch in ([[0, 0]], [[-1, 0]]):
        centroids = update(centroids, batch)
        assert_array_equal(centroids.vectors, [[1, 0]])


def test_more_starts_keep_the_best():
    matrix, _ = mixture(2000, 10, 20)
    one, many = (
        run(matrix, n_clusters=20, algorithm="lloyd", init="random", n_init=n) for n in (1, 8)
    )
    assert many.cost < one.cost


@kinds
@pytest.mark.parametrize(
    "options",
    [{"batch_size": 500}, {"coreset_size": 4000}, {"batch_size": 500, "coreset_size": 4000}],
    ids=str,
)
def test_sampling_keeps_most_of_lloyds_gain(kind, options):
    matrix = kind(mixture(30_000, 16, 10, noise=1)[0])
    start = dense(matrix[:10])
    floor, full = run(matrix, n_clusters=1).cost, run(matrix, start, algorithm="lloyd").cost
    model = run(matrix, start, **options)
    assert floor - model.cost > 0.96 * (floor - full)
    assert model.n_iter < 100


def test_minibatch_refills_a_starved_cluster_as_it_goes():
    matrix = np.abs(mixture(5000, 8, 6)[0])
    model = run(matrix, np.vstack([matrix[:2], -np.ones(8)]), algorithm="minibatch", batch_size=200)
    two = run(matrix, matrix[:2], algorithm="lloyd")
    assert model.history[-1] < 0.85 * two.cost


@pytest.mark.parametrize("epsilon", [0.05, 0.2])
def test_a_coresets_cost_is_within_epsilon_for_many_centroid_sets(epsilon):
    rng = np.random.default_rng(0)
    shares = 0.3 ** np.arange(8)
    matrix, groups = mixture(60_000, 12, 8, noise=0.05, shares=shares / shares.sum())
    rows = rows_from(matrix, weights=rng.uniform(0.1, 3, len(matrix)))
    coreset = draw_coreset(rows, 5, coreset_size(FitOptions(epsilon=epsilon), 5), rng)
    assert len(coreset) < len(rows) / 3
    for _ in range(
        100
    ):  # Centroids on the large groups leave nearly all the cost to the rare ones.
        centroids = unit(
            matrix[[rng.choice(np.flatnonzero(groups == g)) for g in rng.choice(6, 5, False)]]
        )
        full, estimate = (
            (part.weights * part.nearest(centroids).costs).sum() for part in (rows, coreset)
        )
        assert estimate == pytest.approx(full, rel=epsilon)


@kinds
@pytest.mark.parametrize("metric", ["cosine", "squared_euclidean"])
def test_a_stream_without_decay_gives_the_centroids_of_all_its_rows(kind, metric):
    matrix, _ = mixture(900, 10, 3, noise=0.2)
    centroids = run(kind(matrix[:300]), n_clusters=3, metric=metric).centroids
    expected = oracles.lloyd(matrix, centroids.vectors, 1, metric)
    for batch in (matrix[300:301], matrix[301:]):
        centroids = update(centroids, kind(batch))
    assert_allclose(dense(centroids.vectors), expected, atol=1e-6)


@kinds
def test_with_decay_each_cluster_follows_its_own_drifting_group(kind):
    def batch(angle):
        angles = np.repeat([angle, angle + 2], 50) + np.random.default_rng(0).normal(0, 0.05, 100)
        return kind(np.float32([np.cos(angles), np.sin(angles)]).T)

    first = run(batch(0), n_clusters=2)
    centroids = first.centroids
    for angle in np.arange(0.1, 2.05, 0.1):
        centroids = update(centroids, batch(angle), decay=0.3)
    labels, similarities = centroids.assign(batch(2))
    assert_array_equal(labels, first.labels)
    assert similarities.mean() > 0.99


def test_a_stream_of_wide_rows_learns_new_columns():
    def wide(column):
        return KINDS["sparse"](([1.0], [column], [0, 1]), (1, 10**6))

    centroids = update(run(wide(700), n_clusters=1).centroids, wide(3))
    assert_array_equal(centroids.vectors.indices, [3, 700])
    assert_allclose(centroids.vectors.data, 0.5**0.5)
