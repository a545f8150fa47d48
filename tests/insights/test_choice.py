import numpy as np
import pytest
from tests.engine.oracles import KINDS, assert_nearest, costs, mixture

from spherule import BregmanKMeans, SphericalKMeans, TextVectorizer
from spherule.errors import InvalidOptionError


def auto(rows, **options):
    return SphericalKMeans("auto", random_state=0, **options).fit(rows)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_groups", [3, 12, 13, 48, 100])
def test_auto_finds_the_groups_of_a_mixture_and_shows_why(n_groups, kind):
    model = auto(KINDS[kind](mixture(3000, 32, n_groups)[0]))
    scores = model.n_clusters_scores_
    assert model.n_clusters_ == model.options_.n_clusters == n_groups
    assert max(scores, key=scores.get) == n_groups
    assert {n_groups - 1, n_groups + 1} <= scores.keys()


def test_auto_finds_small_groups_beside_a_large_one():
    assert auto(mixture(4000, 32, 5, shares=[0.7, 0.2, 0.05, 0.03, 0.02])[0]).n_clusters_ == 5


@pytest.mark.parametrize("metric", ["squared_euclidean", "kl"])
def test_auto_works_under_a_divergence(metric):
    rows = np.exp(3 * mixture(2000, 16, 7, noise=0.1)[0])
    assert BregmanKMeans("auto", metric=metric, random_state=0).fit(rows).n_clusters_ == 7


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ("red apple pie|green apple pie|apple tart|fast car engine|car engine oil|old car", 2),
        ("apple pie|apple pie tart|car engine|car engine oil|violin music|violin music bow", 3),
    ],
)
def test_auto_on_six_documents(texts, expected):
    assert auto(TextVectorizer().fit_transform(texts.split("|"))).n_clusters_ == expected


@pytest.mark.parametrize("n_distinct", [1, 2, 5, 16, 20])
def test_auto_gives_each_distinct_row_a_cluster_if_all_are_repeated(n_distinct):
    assert auto(np.tile(np.eye(20)[:n_distinct], (30, 1))).n_clusters_ == n_distinct


def test_auto_stays_small_without_structure():
    for n_columns in (2, 3, 50):
        assert auto(np.random.default_rng(0).normal(size=(900, n_columns))).n_clusters_ <= 30


def test_inner_product_keeps_the_square_root():
    assert auto(mixture(900, 8, 3)[0], metric="inner_product").n_clusters_ == 30


def test_the_choice_does_not_depend_on_threads():
    rows = mixture(20_000, 48, 30, noise=3)[0]
    one, many = (auto(rows, n_threads=n).n_clusters_scores_ for n in (1, 4))
    assert one == many


def lopsided(noise=0.2):
    return np.vstack([mixture(n, 8, 1, noise, seed)[0] for seed, n in enumerate((90, 10))])


@pytest.mark.parametrize("kind", KINDS)
def test_the_cap_holds_and_flags_exactly_the_moved_rows(kind):
    rows = np.vstack([lopsided(), np.zeros((1, 8))])
    with pytest.warns(UserWarning, match="all zeros"):
        model = SphericalKMeans(4, max_cluster_size=30, random_state=0).fit(KINDS[kind](rows))
    labels, moved = model.labels_[:-1], model.moved_[:-1]
    assert sorted(np.bincount(labels)) == [10, 30, 30, 30]
    assert model.labels_[-1] == -1
    np.testing.assert_array_equal(model.moved_, model.labels_ != model.predict(rows))
    assert_nearest(rows[:-1][~moved], model.cluster_centers_, labels[~moved])
    own = costs(rows[:-1], model.cluster_centers_)[np.arange(100), labels]
    np.testing.assert_allclose(model.similarities_[:-1], 1 - own, atol=1e-6)
    assert model.inertia_ == pytest.approx(own.sum(), rel=1e-4)


@pytest.mark.filterwarnings("ignore:.*all zeros")
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_rows_of_zeros_need_no_room_under_a_cap_but_rows_without_weight_do(kind):
    rows, weights = kind(np.pad(lopsided(), [(20, 0), (0, 0)])), np.arange(120) % 2
    model = SphericalKMeans(4, max_cluster_size=25, random_state=0).fit(rows, sample_weight=weights)
    assert np.bincount(model.labels_ + 1).tolist() == [20, 25, 25, 25, 25]
    with pytest.raises(InvalidOptionError, match="there are 100"):
        SphericalKMeans(4, max_cluster_size=24).fit(rows, sample_weight=weights)


def test_a_cap_that_cannot_hold_the_rows_is_refused():
    with pytest.raises(InvalidOptionError, match="Raise it to 25"):
        SphericalKMeans(4, max_cluster_size=20).fit(lopsided())
    with pytest.raises(InvalidOptionError, match="stream"):
        SphericalKMeans(4, max_cluster_size=30).partial_fit(lopsided())


@pytest.mark.parametrize("estimator", [SphericalKMeans, BregmanKMeans])
def test_the_cap_holds_on_equal_rows_on_weightless_rows_and_with_no_room_to_spare(estimator):
    equal = estimator(4, max_cluster_size=30, random_state=0).fit(lopsided(noise=0))
    assert sorted(np.bincount(equal.labels_)) == [10, 30, 30, 30]
    weights = np.arange(100) % 3
    tight = estimator(10, max_cluster_size=10, random_state=0).fit(
        lopsided(), sample_weight=weights
    )
    assert np.bincount(tight.labels_).tolist() == [10] * 10


def test_auto_makes_room_under_the_cap_and_a_loose_cap_changes_nothing():
    assert np.bincount(auto(lopsided(), max_cluster_size=12).labels_).max() <= 12
    loose = auto(lopsided(), max_cluster_size=100)
    np.testing.assert_array_equal(loose.labels_, auto(lopsided()).labels_)
    assert not loose.moved_.any()
