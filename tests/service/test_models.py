import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet
from scipy import sparse
from tests.service.support import (
    NPY,
    TICKETS,
    assert_problem,
    corpus_of,
    found_ids,
    npy,
    random_rows,
    unit,
)


def download(service, path, media_type):
    response = service.http.get(path, headers={"Accept": media_type})
    assert response.headers["content-type"].startswith(media_type)
    return io.BytesIO(response.content)


def sizes(service, model):
    return sorted(cluster["size"] for cluster in service.items(f"{model}/clusters"))


def test_texts_become_named_clusters_that_take_in_new_texts(service):
    model = service.fit(documents=TICKETS, n_clusters=2)
    clusters = list(service.items(f"{model}/clusters", limit=1))
    [parcels] = [cluster for cluster in clusters if "parcel" in cluster["terms"][:3]]
    assert [cluster["size"] for cluster in clusters] == [3, 3]
    # The third has just the terms of the first.
    assert {one["id"] for one in parcels["exemplars"]} == {"parcel-1", "parcel-2"}

    reply = service.post(f"{model}/assign", documents=["Where is my parcel?", "zebra"])
    known, unknown = reply["assignments"]
    assert (known["cluster"], known["label"]) == (parcels["cluster"], parcels["label"])
    assert unknown["cluster"] is None
    assert found_ids(service, model, "zebra", score="cosine") == []


def test_vectors_are_clustered_and_their_texts_give_the_terms(service):
    documents = [ticket | {"vector": [n % 3 * 9, 1]} for n, ticket in enumerate(TICKETS)]
    model = service.fit(documents=documents, n_clusters=2)
    assert sizes(service, model) == [2, 4]
    assert all(cluster["terms"] for cluster in service.items(f"{model}/clusters"))
    response = service.http.post(f"{model}/assign", json={"documents": ["a text"]})
    assert_problem(response, 422, "invalid_document", "2 numbers")


def test_assignments_centroids_and_clusters_agree_with_numpy(service):
    rows = random_rows(500, 9)
    model = service.fit(corpus=service.upload(npy(rows), NPY)["id"], n_clusters=7)
    centroids = np.load(download(service, f"{model}/centroids", NPY))
    assert_allclose(service.get(f"{model}/centroids")["centroids"], centroids, rtol=1e-6)
    cosines = unit(rows) @ centroids.T
    labels, best = cosines.argmax(axis=1), cosines.max(axis=1)

    listed = list(service.items(f"{model}/assignments", limit=200))
    assigned = service.upload(npy(rows), NPY, f"{model}/assign", n_nearest=3)["assignments"]
    for items in (listed, assigned):
        assert [item["cluster"] for item in items] == labels.tolist()
        assert_allclose([item["similarity"] for item in items], best, atol=1e-5)
    assert [n["cluster"] for n in assigned[0]["nearest"]] == np.argsort(-cosines[0])[:3].tolist()
    assert service.get(model)["mean_similarity"] == pytest.approx(best.mean(), abs=1e-5)
    for cluster in service.items(f"{model}/clusters"):
        members = np.flatnonzero(labels == cluster["cluster"])
        assert cluster["size"] == len(members)
        assert cluster["cohesion"] == pytest.approx(best[members].mean(), abs=1e-5)
        assert cluster["exemplars"][0]["id"] == str(members[best[members].argmax()])
        listed = service.items(f"{model}/assignments", cluster=cluster["cluster"])
        assert [int(item["id"]) for item in listed] == members.tolist()


def test_the_assignments_table_is_the_same_in_every_format(service):
    path = f"{service.fit(documents=TICKETS, n_clusters=2)}/assignments?include=text,metadata"
    items = service.http.get(path).json()["items"]
    assert [item["metadata"] for item in items] == [t.get("metadata", {}) for t in TICKETS]
    expected = [(item["id"], item["cluster"], item["text"]) for item in items]
    for table in (
        csv.DictReader(io.TextIOWrapper(download(service, path, "text/csv"))),
        parquet.read_table(download(service, path, "application/vnd.apache.parquet")).to_pylist(),
    ):
        assert [(row["id"], int(row["cluster"]), row["text"]) for row in table] == expected


def test_a_zero_row_is_named_and_left_unassigned(service):
    model = service.fit(
        documents=[[1, 0], {"id": "nothing", "vector": [0, 0]}, [0, 1]], n_clusters=2
    )
    assert any("'nothing'" in warning for warning in service.get(model)["warnings"])
    first, zero, last = (item["cluster"] for item in service.items(f"{model}/assignments"))
    assert (zero, {first, last}) == (None, {0, 1})


def test_weights_pull_the_centroid(service):
    model = service.fit(documents=[{"vector": [1, 0], "weight": 3}, [0, 1]], n_clusters=1)
    assert_allclose(service.get(f"{model}/centroids")["centroids"], unit([[3, 1]]), atol=1e-6)


def test_sparse_vectors_may_bring_new_columns(service):
    def vector(**entries):
        return {"sparse": {"indices": [int(i[1:]) for i in entries], "values": [*entries.values()]}}

    model = service.fit(documents=[vector(_0=1), vector(_5=2)], n_clusters=2)
    centroids = sparse.load_npz(download(service, f"{model}/centroids", "application/x-npz"))
    assert sorted(centroids.indices) == [0, 5]
    wide = vector(_5=3, _2000000000=4)
    [narrower] = service.post(f"{model}/assign", documents=[vector(_0=7)])["assignments"]
    [wider] = service.post(f"{model}/assign", documents=[wide])["assignments"]
    assert_allclose([narrower["similarity"], wider["similarity"]], [1, 0.6], atol=1e-6)

    service.post(f"{corpus_of(service, model)}/documents", documents=[wide])
    [hits] = service.post(f"{model}/search", queries=[wide], top_k=2)["results"]
    assert [(hit["id"], hit["score"]) for hit in hits] == [("2", 25), ("1", 6)]


def test_membership_follows_the_corpus_and_a_refit_leaves_out_the_deleted(service):
    model = service.fit(documents=TICKETS, n_clusters=2)
    corpus = corpus_of(service, model)
    changes = [{"id": "new", "text": "parcel"}, {"id": "card-2", "text": "parcel delivery"}]
    service.post(f"{corpus}/documents", documents=changes)
    service.http.delete(f"{corpus}/documents/parcel-1")
    refit = service.fit(corpus=corpus.rpartition("/")[2], n_clusters=2)
    for path in (model, refit):
        assert sizes(service, path) == [2, 4]
        nearest = found_ids(service, path, "parcel", top_k=4)
        assert set(nearest) == {"new", "card-2", "parcel-2", "parcel-3"}
        assert "parcel-1" not in service.http.get(f"{path}/clusters").text


def test_a_corpus_may_be_emptied(service):
    model = service.fit(documents=[[1, 0], [0, 1]], n_clusters=2)
    service.post(f"{corpus_of(service, model)}/delete", ids=[0, 1])
    assert sizes(service, model) == [0, 0]
    assert found_ids(service, model, [1, 0]) == []
    assert service.get(f"{model}/assignments", include="text")["items"] == []
    response = service.http.post("/v1/jobs", json={"corpus": service.get(model)["corpus"]})
    assert_problem(response, 422, "too_few_rows")


def test_an_alias_moves_requests_to_another_model(service):
    for n_clusters in (1, 2):
        model = service.get(service.fit(documents=[[1, 0], [0, 1]], n_clusters=n_clusters))
        service.http.put("/v1/aliases/live", json={"model": model["id"]})
        assert service.post("/v1/models/live/assign", documents=[[1, 0]])["model"] == model["id"]
        assert service.get("/v1/corpora/live")["id"] == model["corpus"]
    assert service.http.delete("/v1/aliases/live").status_code == 204
    assert_problem(service.http.get("/v1/models/live/clusters"), 404, "not_found", "live")


def test_a_later_row_outside_the_metric_is_left_unassigned(service):
    model = service.fit(documents=[[9, 1], [1, 9]], n_clusters=2, metric="kl")
    service.post(f"{corpus_of(service, model)}/documents", documents=[[8, 1], [-1, 1], [1, 8]])
    first, second, *later = (item["cluster"] for item in service.items(f"{model}/assignments"))
    assert later == [first, None, second]


def test_a_deleted_model_leaves_its_corpus(service):
    model = service.fit(documents=TICKETS, n_clusters=2)
    corpus = corpus_of(service, model)
    assert sizes(service, model) == [3, 3]
    assert service.http.delete(model).status_code == 204
    assert_problem(service.http.get(f"{model}/clusters"), 404, "not_found")
    assert service.get(corpus)["n_documents"] == 6
