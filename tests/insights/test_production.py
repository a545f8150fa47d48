import numpy as np
import pytest
from tests.engine.oracles import KINDS, documents, mixture

from spherule import BregmanKMeans, SphericalKMeans, TextVectorizer
from spherule.engine import insights
from spherule.errors import InvalidOptionError, InvalidRowsError
from spherule.insights import Insights


def fitted(rows, n_clusters, estimator=SphericalKMeans):
    return Insights(estimator(n_clusters, random_state=0).fit(rows), rows)


@pytest.mark.parametrize("estimator", [SphericalKMeans, BregmanKMeans])
@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_the_outlier_rate_holds_on_new_rows_and_strangers_are_flagged(rate, estimator):
    rows, groups = mixture(24_000, 32, 9, noise=0.6)
    ordinary = rows[groups > 0]
    found = fitted(ordinary[:8000], 8, estimator)
    assert found.outliers(ordinary[8000:], rate).mean() == pytest.approx(rate, rel=0.25)
    assert found.outliers(rows[groups == 0], rate).mean() > 0.99


def test_calibration_allows_for_a_fitted_rows_part_in_its_own_centroid():
    rows = documents(5000, 20_000, 60, length=30)[0].sign()
    found = fitted(rows[:1000], 60)
    _, similarities = found.model.centroids_.assign(rows[1000:])
    assert np.mean(similarities < np.quantile(found.model.similarities_, 0.05)) > 0.15
    assert found.outliers(rows[1000:]).mean() == pytest.approx(0.05, abs=0.02)


def test_outliers_of_tiny_models_and_rows_without_a_direction():
    found = fitted(np.ones((1, 3)), 1)
    assert found.outliers([[2, 2, 2], [1, 0, 0], [0, 0, 0]]).tolist() == [False, True, True]
    assert found.outliers([[1, 0, 0]], 0).tolist() == [False]
    with pytest.raises(InvalidOptionError, match="outlier_rate"):
        found.outliers([[1, 0, 0]], 5)


@pytest.mark.parametrize("kind", KINDS)
def test_drift_is_quiet_on_more_of_the_same_and_names_what_changed(kind):
    rows, groups = mixture(30_000, 32, 7, noise=0.6)
    ordinary, convert = rows[groups > 0], KINDS[kind]
    found, later = fitted(convert(ordinary[:4000]), 6), ordinary[4000:]
    for size in (1, 10, 300, 20_000):
        assert found.drift(convert(later[:size])).signs == []
    new_topic = found.drift(convert(np.vstack([later[:450], rows[groups == 0][:50]])))
    assert "outliers" in new_topic.signs
    assert new_topic.outlier_share == pytest.approx(0.145, abs=0.03)
    surging = rows[groups == 3][-200:]
    surge = found.drift(convert(np.vstack([later[:500], surging])))
    assert surge.signs == ["shares"]
    assert surge.grown.tolist() == found.model.predict(surging[:1]).tolist()


def test_ten_other_groups_drift_from_one():
    rows, groups = mixture(2000, 16, 11)
    assert fitted(rows[groups == 0], 1).drift(rows[groups > 0]).signs == ["similarity", "outliers"]


def ids_of(found, groups):
    pairs = set(zip(groups.tolist(), found.ids.tolist(), strict=True))
    assert len(pairs) == len(set(groups))
    return dict(pairs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("estimator", [SphericalKMeans, BregmanKMeans])
@pytest.mark.parametrize("counts", [(4, 3, 4), ("auto",) * 3])
def test_ids_last_through_refits_and_a_retired_one_never_returns(kind, estimator, counts):
    rows, groups = mixture(1500, 24, 5)

    def only(*wanted):
        return KINDS[kind](rows[np.isin(groups, wanted)]), groups[np.isin(groups, wanted)]

    found = fitted(only(0, 1, 2)[0], 3, estimator)
    ids = ids_of(found, only(0, 1, 2)[1]) | {3: 3, 4: 4}
    steps = [((0, 1, 2, 3), [3], []), ((0, 1, 2), [], [3]), ((0, 1, 2, 4), [4], [])]
    for n_clusters, (wanted, new, gone) in zip(counts, steps, strict=True):
        found = found.refit(only(*wanted)[0], n_clusters=n_clusters)
        lineage = found.model.lineage_
        assert ids_of(found, only(*wanted)[1]) == {group: ids[group] for group in wanted}
        assert [ids.tolist() for ids in lineage[2:]] == [[0, 1, 2], new, gone]


@pytest.mark.parametrize("kind", KINDS)
def test_a_group_that_takes_anothers_place_does_not_take_its_id(kind):
    rows, groups = mixture(1500, 64, 5)
    before = fitted(KINDS[kind](rows[groups < 4]), 4)
    after = before.refit(KINDS[kind](rows[groups > 0]))
    ids = ids_of(before, groups[groups < 4])
    assert after.model.lineage_.gone.tolist() == [ids.pop(0)]
    assert ids_of(after, groups[groups > 0]) == ids | {4: 4}


def test_a_refit_follows_terms_into_a_new_vocabulary():
    def read(texts):
        vectorizer = TextVectorizer()
        return vectorizer.fit_transform(texts), vectorizer

    fruit, cars = ["apple pie", "apple tart", "apple jam"], ["car oil", "car tyre", "car door"]
    music = ["violin bow", "violin case", "violin string"]
    rows, vectorizer = read(fruit + cars)
    before = Insights(SphericalKMeans(2, random_state=0).fit(rows), rows, vectorizer=vectorizer)
    rows, vectorizer = read(music + cars + ["car seat"])
    after = before.refit(rows, vectorizer=vectorizer)
    assert after.ids.tolist() == [2] * 3 + [before.ids[3]] * 4
    assert after.model.lineage_.gone.tolist() == [before.ids[0]]
    rows, vectorizer = read(["rain cloud", "snow storm"])
    assert sorted(after.refit(rows, vectorizer=vectorizer).ids) == [3, 4]
    with pytest.raises(InvalidRowsError, match="columns"):
        before.model.refit(rows)


def test_a_refit_on_unrelated_rows_is_as_good_as_a_fresh_fit():
    before, rows = fitted(mixture(2000, 64, 30)[0], 30), mixture(2000, 64, 30, seed=1)[0]
    after = before.refit(rows).model
    assert after.lineage_.kept.size == 0
    assert after.inertia_ <= fitted(rows, 30).model.inertia_


def test_drift_shows_a_topic_that_is_less_similar_though_no_outlier():
    rng, labels = np.random.default_rng(0), np.zeros(2000, np.int32)
    baseline = insights.Baseline(labels, rng.normal(0.5, 0.1, 2000))
    similarities = rng.normal(0.5, 0.1, 500)
    assert insights.measure_drift(baseline, labels[:500], similarities, 1).signs == []
    similarities[:100] = rng.uniform(0.40, 0.41, 100)
    assert insights.measure_drift(baseline, labels[:500], similarities, 1).signs == ["similarity"]
