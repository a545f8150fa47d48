import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn import metrics
from tests.service.support import (
    TICKETS,
    assert_problem,
    clusters_of,
    computed,
    corpus_of,
    mixture,
    random_rows,
    unit,
)

from spherule import formats
from spherule.options import ModelOptions
from spherule.service.serving.local import LocalModel

ROWS = mixture(range(4), 250)


@pytest.fixture(scope="module")
def model(service):
    documents = [
        {"vector": row.tolist(), "metadata": {"team": "aab"[n // 250], "tags": ["x"]}}
        for n, row in enumerate(ROWS[:750])
    ]
    return service.fit(documents=documents + ROWS[750:].tolist())


def test_auto_is_the_default_and_shows_its_evidence(service, model):
    found = service.get(model)
    scores = found["n_clusters_scores"]
    assert found["n_clusters"] == found["options"]["n_clusters"] == 4
    assert len(scores) > 4
    assert max(scores, key=scores.get) == "4"


def test_silhouettes_and_nearest_clusters_are_exact(service, model):
    labels = clusters_of(service, model)
    expected = metrics.silhouette_samples(ROWS, labels, metric="cosine")
    assert service.get(model)["silhouette"] == pytest.approx(expected.mean(), abs=1e-4)
    centroids = np.array(service.get(f"{model}/centroids")["centroids"])
    for item in service.items(f"{model}/clusters", limit=3):
        own = item["cluster"]
        assert item["silhouette"] == pytest.approx(expected[labels == own].mean(), abs=1e-4)
        others = np.argsort(-centroids @ centroids[own])[1:]
        assert [near["cluster"] for near in item["nearest"]] == others.tolist()


def test_agreement_counts_the_documents_that_have_the_field(service, model):
    labels, teams = clusters_of(service, model), np.repeat([*"aab"], 250)
    found = service.get(f"{model}/agreement", field="team")
    assert (found["n_documents"], found["purity"]) == (750, 1)
    assert found["nmi"] == pytest.approx(metrics.normalized_mutual_info_score(teams, labels[:750]))
    assert [found["clusters"][at]["value"] for at in labels[::250]] == ["a", "a", "b", None]


def test_ordinary_documents_are_outliers_at_the_rate_asked_for(service, model):
    def share(rows, **options):
        reply = service.post(f"{model}/assign", documents=rows.tolist(), **options)
        return np.mean([one["outlier"] for one in reply["assignments"]])

    ordinary = mixture(range(4), 400, seed=1)
    assert share(ordinary) == pytest.approx(0.05, abs=0.025)
    assert share(ordinary, outlier_rate=0.3, n_nearest=2) == pytest.approx(0.3, abs=0.06)
    assert share(ordinary, outlier_rate=0) == 0
    assert share(mixture([9], 50)) == share(np.zeros((1, 16))) == 1


def test_the_hierarchy_is_a_linkage_that_can_be_cut(service):
    rows = mixture(range(4), 30) + 0.7 * mixture([8, 9], 60, seed=1)
    model = service.fit(documents=rows.tolist(), n_clusters=4)
    labels, tree = clusters_of(service, model), service.get(f"{model}/hierarchy", n_clusters=2)
    linkage = [[*merge["children"], merge["cost"], 2] for merge in tree["merges"]]
    assert hierarchy.is_valid_linkage(np.array(linkage, float))
    assert [merge["size"] for merge in tree["merges"]] == [60, 60, 120]
    groups = {frozenset(group["clusters"]) for group in tree["groups"]}
    assert groups == {frozenset(labels[:60]), frozenset(labels[60:])}


def test_the_map_has_a_bounded_sample_inside_the_discs(service, model):
    labels, drawn = clusters_of(service, model), service.get(f"{model}/map", n=100)
    assert len(drawn["documents"]) == 100
    for point in drawn["documents"]:
        disc = drawn["clusters"][labels[int(point["id"])]]
        assert point["cluster"] == disc["cluster"]
        assert np.hypot(point["x"] - disc["x"], point["y"] - disc["y"]) <= disc["radius"]


def test_a_cap_flags_the_moved_and_a_sample_is_balanced(service):
    rows = np.vstack([mixture([0], 90), mixture([1], 10)]).tolist()
    capped = service.fit(documents=rows, n_clusters=4, max_cluster_size=30)
    listed = list(service.items(f"{capped}/assignments"))
    nearest = service.post(f"{capped}/assign", documents=rows)["assignments"]
    assert max(Counter(item["cluster"] for item in listed).values()) <= 30
    assert [item["moved"] for item in listed] == [
        item["cluster"] != near["cluster"] for item, near in zip(listed, nearest, strict=True)
    ]
    request = {"documents": rows, "n_clusters": 4, "max_cluster_size": 20}
    assert service.http.post("/v1/jobs", json=request).status_code == 422

    path = f"{service.fit(documents=rows, n_clusters=2)}/sample"
    for balance, expected in (("equal", [10, 10]), ("proportional", [2, 18])):
        sample = service.get(path, n=20, balance=balance)["items"]
        assert sorted(Counter(item["cluster"] for item in sample).values()) == expected
        assert list(service.items(path, n=20, balance=balance, limit=7)) == sample
    assert service.get(path, n=20, random_state=1) != service.get(path, n=20)


def test_a_label_can_be_changed_and_brought_back(service):
    model = service.fit(documents=TICKETS, n_clusters=2)

    def routed():
        return service.post(f"{model}/assign", documents=["late parcel"])["assignments"][0]

    before = routed()
    path = f"{model}/clusters/{before['cluster']}"
    assert service.http.patch(path, json={"label": " Shipping "}).json()["label"] == "Shipping"
    assert routed()["label"] == service.get(path)["label"] == "Shipping"
    service.http.patch(path, json={"label": None})
    assert routed() == before


def test_drift_is_quiet_on_more_of_the_same_and_speaks_up_on_a_new_topic(service):
    model = service.fit(documents=mixture([0], 600).tolist(), n_clusters=3)

    def after_adding(rows):
        service.post(f"{corpus_of(service, model)}/documents", documents=rows.tolist())
        return service.get(f"{model}/drift")

    assert service.get(f"{model}/drift")["mean_similarity"] is None
    same = after_adding(mixture([0], 300, seed=1))
    assert (same["drifted"], same["n_documents"]) == (False, 300)
    other = after_adding(later := mixture(range(1, 11), 100, seed=2))
    assert other["drifted"]
    assert {"similarity", "outliers"} <= set(other["signs"])
    results = service.post(f"{model}/search", queries=later[::50].tolist())["results"]
    best = 900 + np.argsort(-later[::50] @ later.T)[:, :10]
    recalls = [
        np.isin(top, [int(hit["id"]) for hit in hits])
        for top, hits in zip(best, results, strict=True)
    ]
    assert np.mean(recalls) >= 0.95
    after_adding(mixture([0], 300, seed=3))
    assert not service.get(f"{model}/drift", last=300)["drifted"]


def test_the_deleted_leave_every_view_at_once(service):
    model = service.fit(documents=[*TICKETS, TICKETS[0] | {"id": "copy"}], n_clusters=2)
    views = [f"{model}/{view}" for view in ("clusters", "map", "sample", "duplicates")]
    computed(service, views[-1])
    assert all('"card-1"' in service.http.get(view).text for view in views)
    service.post(f"{corpus_of(service, model)}/delete", ids=["card-1"])
    assert not any("card-1" in str(service.get(view)) for view in views)
    service.post(f"{corpus_of(service, model)}/delete", ids=["copy", *(t["id"] for t in TICKETS)])
    assert service.get(f"{model}/map")["documents"] == computed(service, views[-1]) == []


@pytest.mark.parametrize("metric", ["cosine", "inner_product", "squared_euclidean", "kl"])
@pytest.mark.parametrize("n_clusters", [1, 3])
def test_every_view_serves_every_metric(service, metric, n_clusters):
    rows = abs(mixture(range(3), 10)).tolist()
    model = service.fit(documents=rows, n_clusters=n_clusters, metric=metric)
    assert all(item["exemplars"] for item in service.items(f"{model}/clusters"))
    assert (service.get(model)["silhouette"] is None) == (n_clusters == 1)
    assert len(service.get(f"{model}/map")["documents"]) == 30
    assert len(service.get(f"{model}/hierarchy")["merges"]) == n_clusters - 1
    assert not service.get(f"{model}/drift")["drifted"]


@pytest.mark.parametrize(
    ("path", "status", "code", "mentioning"),
    [
        ("clusters/4", 404, "not_found", "no cluster 4"),
        ("assignments?cluster=4", 404, "not_found", "no cluster 4"),
        ("agreement?field=tem", 422, "invalid_filter", "'team'"),
        ("agreement?field=tags", 422, "invalid_option", "lists"),
        ("hierarchy?n_clusters=5", 422, "invalid_option", "1 to 4"),
        ("duplicates?threshold=95", 422, "invalid_option", "threshold"),
        ("sample?balance=fair", 422, "invalid_option", "proportional"),
    ],
)
def test_refusals_name_their_cause(service, model, path, status, code, mentioning):
    assert_problem(service.http.get(f"{model}/{path}"), status, code, mentioning)


@pytest.mark.parametrize(
    "documents", [[*TICKETS, TICKETS[0]["text"], "!!!"], unit(random_rows(6, 3)).tolist() * 2]
)
def test_a_local_model_gives_the_replies_of_the_service(service, documents):
    served = service.fit(documents=documents, n_clusters=2)
    local = LocalModel.fit([formats.from_objects(documents)], ModelOptions.of(n_clusters=2))
    own = dict.fromkeys(["id", "corpus", "created_at", "timings"])
    assert local.info() | own == service.get(served) | own
    assert local.map() | {"model": None} == service.get(f"{served}/map") | {"model": None}
    assert local.clusters() == computed(service, f"{served}/clusters")
    assert local.duplicates() == computed(service, f"{served}/duplicates") != []
    assert local.sample(3).to_pylist() == computed(service, f"{served}/sample", n=3)
    survivors = computed(service, f"{served}/assignments", dedup=0.95)
    assert local.table(dedup=0.95).to_pylist() == survivors


def test_a_local_model_loads_no_server_library():
    code = "import sys, spherule.service.serving.local; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"redis", "rq", "fastapi", "sklearn"} & set(loaded)
