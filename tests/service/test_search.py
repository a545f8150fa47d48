from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest
from numpy.testing import assert_allclose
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

ROWS, QUERIES = random_rows(100, 8), random_rows(5, 8, seed=1)


@pytest.fixture(scope="module")
def model(service):
    """Fitted on the first 80 rows. The others come later, in a segment of their own."""
    model = service.fit(documents=ROWS[:80].tolist(), n_clusters=50)
    service.upload(npy(ROWS[80:]), NPY, f"{corpus_of(service, model)}/documents")
    return model


@pytest.mark.parametrize("score", ["inner_product", "cosine"])
def test_search_agrees_with_numpy(service, model, score):
    scores = QUERIES @ ROWS.T if score == "inner_product" else unit(QUERIES) @ unit(ROWS).T
    reply = service.post(f"{model}/search", queries=QUERIES.tolist(), score=score, top_k=20)
    assert reply == service.upload(npy(QUERIES), NPY, f"{model}/search", score=score, top_k=20)
    for hits, expected in zip(reply["results"], scores, strict=True):
        best = np.argsort(-expected)[:20]
        assert [int(hit["id"]) for hit in hits] == best.tolist()
        assert_allclose([hit["score"] for hit in hits], expected[best], atol=1e-5)


def test_one_probe_goes_on_until_top_k_match(service, model):
    query = QUERIES[0].tolist()
    assert len(set(found_ids(service, model, query, n_probes=1))) == 10
    assert sorted(map(int, found_ids(service, model, query, n_probes=1, top_k=500))) == [
        *range(100)
    ]


def test_candidates_are_the_nearest_clusters_and_a_probed_search_ranks_them(service, model):
    query = QUERIES[0].tolist()
    centroids = np.array(service.get(f"{model}/centroids")["centroids"])
    nearest = np.argsort(-centroids @ query)[:5]
    members = np.flatnonzero(np.isin((ROWS @ centroids.T).argmax(axis=1), nearest))
    [found] = service.post(f"{model}/candidates", queries=[query], n_probes=5)["results"]
    assert found["clusters"] == nearest.tolist()
    assert sorted(map(int, found["ids"])) == members.tolist()
    ranked = found_ids(service, model, query, n_probes=5, top_k=len(members))
    assert list(map(int, ranked)) == members[np.argsort(-ROWS[members] @ query)].tolist()


def test_extreme_queries(service):
    model = service.fit(documents=[[1, 1], [1, 0]], n_clusters=1)
    [hits] = service.post(f"{model}/search", queries=[[1e20, 1e20]], score="cosine")["results"]
    assert_allclose([hit["score"] for hit in hits], [1, 0.5**0.5], rtol=1e-6)
    for body, mentioning in (
        ({"queries": [[3e38, 3e38]]}, "overflow"),
        ({"queries": [[1, 1], [0, 0]], "score": "cosine"}, "query 1"),
    ):
        response = service.http.post(f"{model}/search", json=body)
        assert_problem(response, 422, "invalid_rows", mentioning)


def test_ties_go_to_the_earlier_document_alone_or_in_a_batch(service):
    model = service.fit(documents=[[1, 2]] * 4, n_clusters=1)
    service.post(f"{corpus_of(service, model)}/documents", documents=[[1, 2]] * 16)
    assert found_ids(service, model, [1, 1], top_k=5) == list("01234")
    batch = service.post(f"{model}/search", queries=[[0, 1], [1, 1]])["results"]
    assert [hit["id"] for hit in batch[1]] == list("0123456789")


def test_an_id_sent_twice_then_replaced_then_deleted(service):
    def hits():
        [found] = service.post(f"{model}/search", queries=[[1, 0]])["results"]
        return [(hit["id"], hit["score"]) for hit in found]

    a = {"id": "a", "vector": [1, 0]}
    model = service.fit(documents=[a, a], n_clusters=1)
    corpus = corpus_of(service, model)
    assert hits() == [("a", 1)]
    added = service.post(f"{corpus}/documents", documents=[a | {"vector": [-5, 0]}])
    assert (added["n_added"], added["n_replaced"], hits()) == (0, 1, [("a", -5)])
    service.http.delete(f"{corpus}/documents/a")
    assert hits() == []


def test_hits_bring_their_text_and_metadata_only_on_request(service):
    model = service.fit(documents=TICKETS, n_clusters=2)
    [[bare]] = service.post(f"{model}/search", queries=["card"], top_k=1)["results"]
    assert set(bare) == {"id", "score", "cluster"}
    [hits] = service.post(f"{model}/search", queries=["late"], include=["text", "metadata"])[
        "results"
    ]
    assert {hit["id"]: (hit["text"], hit["metadata"]) for hit in hits} == {
        ticket["id"]: (ticket["text"], ticket.get("metadata", {})) for ticket in TICKETS
    }


def test_searches_see_whole_batches_while_another_client_writes(service):
    model = service.fit(documents=[[1, 0], [0, 1]], n_clusters=2)
    corpus, done = corpus_of(service, model), Event()
    batch = [{"id": f"new-{n}", "vector": [n, 1]} for n in range(5)]

    def search():
        counts = set()
        while not done.is_set():
            counts.add(len(found_ids(service, model, [1, 1])))
        return counts

    with ThreadPoolExecutor(4) as pool:
        searches = [pool.submit(search) for _ in range(4)]
        try:
            for _ in range(10):
                service.post(f"{corpus}/documents", documents=batch)
                assert len(found_ids(service, model, [1, 1])) == 7
                service.post(f"{corpus}/delete", ids=[document["id"] for document in batch])
                assert len(found_ids(service, model, [1, 1])) == 2
        finally:
            done.set()
    assert set().union(*(search.result() for search in searches)) == {2, 7}
    service.fit(corpus=corpus.rpartition("/")[2], n_clusters=2)  # Threads here harm no later job.


@pytest.mark.parametrize(
    ("body", "status", "code", "mentioning"),
    [
        (npy(np.full((2, 8), [[0], [np.nan]])), 422, "invalid_rows", "row 1"),
        (npy(ROWS[:, :3]), 422, "invalid_document", "8 numbers"),
        (npy(ROWS[:0]), 422, "invalid_rows", "shape"),
        (npy(ROWS)[:200], 422, "unreadable_file", ".npy"),
        (npy(np.array([{}])), 422, "unreadable_file", ".npy"),
        (npy(random_rows(20_000, 8)), 422, "limit_exceeded", "max_reply_values"),
        (npy(random_rows(40_000, 8)), 413, "body_too_large", "max_json_bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_binary_query_is_refused_by_name(service, model, body, status, code, mentioning):
    response = service.http.post(f"{model}/search", content=body, headers={"Content-Type": NPY})
    assert_problem(response, status, code, mentioning)
