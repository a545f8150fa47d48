from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tests.service.support import (
    NPY,
    TICKETS,
    assert_problem,
    clusters_of,
    corpus_of,
    mixture,
    npy,
    random_rows,
    sparse_documents,
)


def refit(service, model, **request):
    return service.fit(from_model=model.rpartition("/")[2], **request)


def test_a_fourth_group_is_new_and_the_options_are_inherited(service):
    options = {"algorithm": "lloyd", "outlier_rate": 0.2, "random_state": 7}
    first = service.fit(documents=mixture(range(3), 40).tolist(), **options)
    before = clusters_of(service, first)
    service.post(f"{corpus_of(service, first)}/documents", documents=mixture([3], 40).tolist())
    second = refit(service, first, n_clusters=4)
    assert clusters_of(service, second).tolist() == [*before, *[3] * 40]
    found = service.get(second)
    assert found["changes"] == {"kept": [0, 1, 2], "new": [3], "gone": []}
    assert found["parent"] == found["options"]["from_model"] == service.get(first)["id"]
    assert options.items() <= found["options"].items()


def test_every_route_speaks_of_lasting_ids_and_none_is_used_again(service):
    first = service.fit(documents=mixture(range(3), 40).tolist())
    gone, *kept = clusters_of(service, first)[::40].tolist()
    for cluster in (gone, kept[0]):
        service.http.patch(f"{first}/clusters/{cluster}", json={"label": f"Team {cluster}"})
    second = refit(service, first, documents=mixture([1, 2], 40).tolist(), n_clusters=2)
    assert service.get(second)["changes"] == {"kept": sorted(kept), "new": [], "gone": [gone]}
    rows = mixture([1, 2, 0], 40)
    third = refit(service, second, documents=rows.tolist(), n_clusters=3)
    model = (
        "/v1/models/"
        + service.wait(service.post(f"{third}/updates", documents=[rows[0].tolist()]))["model"]
    )

    ids, probes = [*kept, 3], rows[::40].tolist()
    assert clusters_of(service, model)[:120:40].tolist() == ids
    assigned = service.post(f"{model}/assign", documents=probes, n_nearest=3)["assignments"]
    assert [one["cluster"] for one in assigned] == ids
    assert [one["label"] for one in assigned] == [
        f"Team {ids[0]}",
        f"cluster {ids[1]}",
        "cluster 3",
    ]
    hits = service.post(f"{model}/search", queries=probes, top_k=1)["results"]
    assert [hit["cluster"] for [hit] in hits] == ids
    visited = service.post(f"{model}/candidates", queries=probes)["results"]
    assert [one["clusters"] for one in visited] == [[cluster] for cluster in ids]
    assert set(service.get(f"{model}/centroids")["clusters"]) == set(ids)
    for items in (
        assigned[0]["nearest"],
        service.get(f"{model}/clusters")["items"],
        service.get(f"{model}/sample", n=3)["items"],
        service.get(f"{model}/map")["documents"],
        *(service.get(f"{model}/{view}")["clusters"] for view in ("map", "drift", "hierarchy")),
    ):
        assert {item["cluster"] for item in items} == set(ids)
    assert len(service.get(f"{model}/assignments", cluster=3)["items"]) == 40
    response = service.http.patch(f"{model}/clusters/{gone}", json={"label": "Late"})
    assert_problem(response, 404, "not_found", f"no cluster {gone}")


def test_ids_follow_their_terms_into_another_vocabulary(service):
    first = service.fit(documents=TICKETS, n_clusters=2)
    passwords = ["reset my password", "forgot the password", "password reset link broken"]
    second = refit(service, first, documents=[*passwords, *TICKETS[::-1]], n_clusters=3)
    assert clusters_of(service, second).tolist() == [2, 2, 2, *clusters_of(service, first)[::-1]]


@pytest.mark.parametrize("last_column", [20, 2_000_000_000])
def test_sparse_vectors_may_gain_and_lose_columns(service, last_column):
    documents = sparse_documents(np.repeat(np.eye(2), 3, axis=0))
    wide = {"sparse": {"indices": [last_column], "values": [1]}}
    first = service.fit(documents=documents, n_clusters=2)
    second = refit(service, first, documents=[*documents, wide], n_clusters=3)
    third = refit(service, second, documents=documents, n_clusters=2)
    assert service.get(second)["changes"] == {"kept": [0, 1], "new": [2], "gone": []}
    assert service.get(third)["changes"] == {"kept": [0, 1], "new": [], "gone": [2]}


def test_a_refit_that_cannot_work_is_refused_and_stores_nothing(service):
    model = service.get(service.fit(documents=[[1, 0], [0, 1]], n_clusters=2))["id"]
    n_corpora = len(list(service.items("/v1/corpora")))
    for request, *problem in (
        ({"metric": "kl"}, 422, "invalid_option", "metric"),
        ({"documents": TICKETS}, 422, "invalid_option", "kind of documents"),
        ({"documents": [[1, 0, 0], [0, 1, 0]]}, 422, "invalid_option", "length of vectors"),
        ({"documents": TICKETS, "from_model": "nobody"}, 404, "not_found", "nobody"),
    ):
        response = service.http.post("/v1/jobs", json={"from_model": model} | request)
        assert_problem(response, *problem)
    assert len(list(service.items("/v1/corpora"))) == n_corpora


def test_traffic_moves_to_each_refit_with_no_failed_request(service):
    model = service.fit(documents=TICKETS, n_clusters=2)
    service.http.put("/v1/aliases/routing", json={"model": service.get(model)["id"]})

    def roll_out():
        for _ in range(3):
            new = service.get(service.fit(from_model="routing"))
            service.http.put("/v1/aliases/routing", json={"model": new["id"]}).raise_for_status()
            service.http.delete(f"/v1/models/{new['parent']}").raise_for_status()

    with ThreadPoolExecutor() as pool:
        rolling, replies = pool.submit(roll_out), []
        while not rolling.done():
            replies.append(service.post("/v1/models/routing/assign", documents=["late parcel"]))
        rolling.result()
    assert len({reply["model"] for reply in replies}) > 1
    assert len({reply["assignments"][0]["cluster"] for reply in replies}) == 1


def test_a_model_that_a_job_works_from_is_deleted_only_with_cascade(service):
    corpus = service.upload(npy(random_rows(900, 16)), NPY)["id"]
    model = service.fit(corpus=corpus, n_clusters=3)
    endless = service.post("/v1/jobs", corpus=corpus, n_clusters=20, n_init=1_000_000)
    update = service.post(f"{model}/updates", documents=random_rows(2, 16).tolist())
    refusal, cascaded = (service.http.delete(f"{model}?cascade={it}") for it in ("false", "true"))
    service.post(f"/v1/jobs/{endless['id']}/cancel")
    assert_problem(refusal, 409, "in_use", update["id"])
    assert (cascaded.status_code, service.wait(update)["status"]) == (204, "canceled")
