import numpy as np
import pytest
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.spatial import distance
from sklearn import metrics
from tests.engine.oracles import KINDS, costs, dense, documents, mixture, unit

from spherule import BregmanKMeans, SphericalKMeans
from spherule.engine import insights
from spherule.engine.centroids import Centroids
from spherule.engine.space import Space
from spherule.errors import InvalidOptionError, InvalidRowsError, LimitExceededError
from spherule.insights import Insights


def fitted(rows, n_clusters, metric="cosine"):
    estimator = SphericalKMeans if metric in ("cosine", "inner_product") else BregmanKMeans
    return Insights(estimator(n_clusters, metric=metric, random_state=0).fit(rows), rows)


@pytest.mark.parametrize("kind", KINDS)
def test_the_silhouette_is_scikit_learns_for_any_labels(kind):
    rows, labels = mixture(400, 20, 6, noise=1.5)
    labels[:60] = np.random.default_rng(0).integers(6, size=60)
    labels[60], labels[61], rows[62] = 7, -1, 0  # A lone row, an empty cluster, two left out.
    found = insights.silhouette(KINDS[kind](rows), labels, 8)
    counted = np.delete(np.arange(400), [61, 62])
    expected = metrics.silhouette_samples(dense(rows)[counted], labels[counted], metric="cosine")
    np.testing.assert_allclose(found.by_row[counted], expected, atol=1e-5)
    assert found.mean == pytest.approx(expected.mean(), abs=1e-6)
    assert found.by_cluster[2] == pytest.approx(expected[labels[counted] == 2].mean(), abs=1e-6)
    assert np.isnan([found.by_cluster[6], *found.by_row[61:63]]).all()


def test_the_silhouette_of_200_000_rows_is_exact():
    rows, labels = mixture(200_000, 8, 5, noise=1)
    found, rows = insights.silhouette(rows, labels, 5), unit(rows)
    for row in (0, 77_777, 199_999):
        sizes = np.bincount(labels) - (np.arange(5) == labels[row])
        means = np.bincount(labels, 1 - rows @ rows[row]) / sizes
        inside, outside = means[labels[row]], np.delete(means, labels[row]).min()
        assert found.by_row[row] == pytest.approx(
            (outside - inside) / max(inside, outside), abs=1e-5
        )


def test_one_cluster_has_no_silhouette():
    assert fitted(mixture(20, 4, 1)[0], 1).silhouette.mean is None


def test_agreement_is_scikit_learns_and_skips_unknown_classes():
    rows, groups = mixture(300, 8, 5, noise=1.5)
    found = fitted(rows, 4)
    result = found.agreement([None] * 10 + [f"class {group}" for group in groups[10:]])
    labels = found.model.labels_[10:]
    table = metrics.cluster.contingency_matrix(labels, groups[10:])
    assert result.nmi == pytest.approx(metrics.normalized_mutual_info_score(groups[10:], labels))
    assert result.purity == pytest.approx(table.max(axis=1).sum() / 290)
    assert result.top_classes.tolist() == [f"class {group}" for group in table.argmax(axis=1)]


@pytest.mark.parametrize("kind", KINDS)
def test_exemplars_look_past_a_crowd_of_copies(kind):
    rows = mixture(200, 30, 1, noise=0.8)[0]
    copies = unit(rows).mean(axis=0) + np.random.default_rng(0).normal(0, 0.003, (150, 30))
    rows = np.vstack([rows, copies])
    found = fitted(KINDS[kind](rows), 1)
    first, *others = found.clusters[0].exemplars
    assert first == found.model.similarities_.argmax() >= 200
    assert others[0] == found.model.similarities_[:200].argmax()
    assert len(set(others)) == 2
    assert max(others) < 200
    assert fitted(KINDS[kind](np.ones((40, 3))), 1).clusters[0].exemplars == [0]


@pytest.mark.parametrize("metric", ["cosine", "squared_euclidean", "generalized_i"])
def test_sizes_cohesion_and_nearest_clusters(metric):
    found = fitted(np.exp(mixture(500, 12, 8)[0]), 8, metric)
    model = found.model
    table = costs(model.cluster_centers_, model.cluster_centers_, metric)
    for cluster in found.clusters:
        members = model.labels_ == cluster.id
        assert cluster.size == members.sum()
        assert cluster.cohesion == pytest.approx(model.similarities_[members].mean())
        assert list(cluster.nearest) == np.argsort(table[cluster.id])[1:4].tolist()


@pytest.mark.parametrize("n_clusters", [1, 2, 6])
@pytest.mark.parametrize("metric", ["cosine", "inner_product", "squared_euclidean", "kl"])
@pytest.mark.parametrize("kind", [*KINDS, "wide"])
def test_every_insight_answers_under_every_metric(kind, metric, n_clusters):
    rows = documents(300, 60, 6)[0]
    wide = sparse.csr_array((rows.data, rows.indices * 2**14, rows.indptr), (300, 2**20))
    rows = wide if kind == "wide" else KINDS[kind](dense(rows))
    found = fitted(rows, n_clusters, metric)
    assert sum(cluster.size for cluster in found.clusters) == 300
    assert all(found.ids[c.exemplars].tolist() == [c.id] * 3 for c in found.clusters)
    assert found.outliers(rows).mean() < 0.1
    assert not found.drift(rows[:0]).drifted
    assert found.cut(n_clusters).tolist() == list(range(n_clusters))
    assert abs(found.map().positions).max() <= 1
    assert np.mean(found.refit(rows).ids == found.ids) > 0.95
    grown = found.refit(rows, n_clusters=n_clusters + 1).model.lineage_
    assert len(grown.new) - len(grown.gone) == 1


def test_other_rows_than_the_fitted_are_refused():
    found = fitted(mixture(50, 4, 2)[0], 2)
    with pytest.raises(InvalidRowsError, match="49 rows but 50 labels"):
        Insights(found.model, found.rows[1:])


def test_samples_are_balanced_or_proportional_and_seeded():
    labels = np.random.default_rng(0).permutation(np.repeat([-1, 0, 1, 3], [50, 700, 295, 5]))
    equal = insights.draw_sample(labels, 105)
    assert np.bincount(labels[equal]).tolist() == [50, 50, 0, 5]
    assert len(set(equal)) == 105
    proportional = insights.draw_sample(labels, 200, "proportional")
    assert np.bincount(labels[proportional]).tolist() == [140, 59, 0, 1]
    assert insights.draw_sample(labels, 105).tolist() == equal.tolist()
    assert insights.draw_sample(labels, 105, random_state=1).tolist() != equal.tolist()
    assert insights.draw_sample(labels, 10**6).tolist() == np.flatnonzero(labels >= 0).tolist()
    with pytest.raises(InvalidOptionError, match="equal or proportional"):
        insights.draw_sample(labels, 5, "fair")


def test_the_tree_is_scipys_ward_tree_of_centroids_repeated_by_size():
    found = fitted(mixture(300, 6, 25, noise=0.5)[0], 25)
    labels = found.model.labels_
    expected = hierarchy.linkage(dense(found.model.cluster_centers_)[labels], "ward")
    assert hierarchy.is_valid_linkage(found.hierarchy)
    np.testing.assert_allclose(found.hierarchy[:, 2], expected[-24:, 2] ** 2 / 4, rtol=1e-6)
    for n_groups in (1, 4, 24):
        groups = hierarchy.fcluster(expected, n_groups, "maxclust")
        assert metrics.adjusted_rand_score(found.cut(n_groups)[labels], groups) == 1
    with pytest.raises(InvalidOptionError, match="1 to 25"):
        found.cut(26)


def test_no_table_of_50_000_clusters_is_made():
    centroids = Centroids(Space("cosine", 8), mixture(50_000, 8, 3)[0], np.ones(50_000))
    with pytest.raises(LimitExceededError, match="4,096"):
        insights.merge_tree(centroids, centroids.support)


def test_the_map_keeps_families_together_and_rows_in_their_discs():
    centres, families = mixture(60, 40, 5, noise=0.6)
    rows = np.repeat(centres, 30, axis=0) + np.random.default_rng(1).normal(0, 0.02, (1800, 40))
    found = Insights(SphericalKMeans(60, init=centres).fit(rows), rows)
    drawn = found.map(500)
    apart = distance.squareform(distance.pdist(drawn.centres)) + np.diag(np.full(60, np.inf))
    assert (families[apart.argmin(axis=1)] == families).all()
    assert (apart >= drawn.radii[:, None] + drawn.radii).all()
    own = found.model.labels_[drawn.rows]
    assert len(own) == 500
    assert (np.hypot(*(drawn.positions - drawn.centres[own]).T) <= drawn.radii[own]).all()
