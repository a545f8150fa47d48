"""Filters, exclusions and stored ids as queries, on a corpus that has an index and later rows."""

import numpy as np
import orjson
import pytest
from tests.service.support import (
    NPY,
    TICKETS,
    assert_problem,
    corpus_of,
    found_ids,
    npy,
    random_rows,
    settled,
)

N_FITTED = 12_000
ROWS, QUERIES = random_rows(N_FITTED + 50, 8), random_rows(100, 8, seed=1)
NUMBERS = np.arange(len(ROWS))
FAR = np.argsort(ROWS @ QUERIES[0])[:5]


def document(n):
    metadata = {"n": n, "half": n / 2, "even": n % 2 == 0, "tags": [f"t{n % 3}", "all"]}
    return {"vector": ROWS[n].tolist(), "metadata": metadata | ({"far": "yes"} if n in FAR else {})}


@pytest.fixture(scope="module")
def model(service):
    lines = b"\n".join(orjson.dumps(document(n)) for n in range(N_FITTED))
    corpus = service.upload(lines, "application/x-ndjson")["id"]
    model = service.fit(corpus=corpus, n_clusters=20)
    assert settled(service, model)["curve"]
    later = list(map(document, range(N_FITTED, len(ROWS))))
    service.post(f"/v1/corpora/{corpus}/documents", documents=later)
    return model


def best(query, allowed=NUMBERS):
    return list(map(str, allowed[np.argsort(-ROWS[allowed] @ query)[:10]]))


@pytest.mark.parametrize(
    ("condition", "mask"),
    [
        ({}, NUMBERS >= 0),
        ({"even": True}, NUMBERS % 2 == 0),
        ({"n": {"in": [3, 12_001.0, 4.5]}}, np.isin(NUMBERS, [3, 12_001])),
        ({"n": {"gte": 11_990, "lt": 12_010.5}}, (NUMBERS >= 11_990) & (NUMBERS <= 12_010)),
        ({"half": {"gt": 2, "lte": 4}, "even": False}, np.isin(NUMBERS, [5, 7])),
        ({"tags": "t1"}, NUMBERS % 3 == 1),
        ({"tags": {"not_in": ["t0", "t1"]}}, NUMBERS % 3 == 2),
        ({"far": "yes"}, np.isin(NUMBERS, FAR)),
        ({"far": None}, ~np.isin(NUMBERS, FAR)),
        ({"far": "no"}, NUMBERS < 0),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_filter_keeps_the_recall_at_any_selectivity(service, model, condition, mask):
    def search(**options):
        text = orjson.dumps(condition).decode()
        reply = service.upload(npy(QUERIES), NPY, f"{model}/search", filter=text, **options)
        return [[hit["id"] for hit in hits] for hits in reply["results"]]

    expected = [best(query, NUMBERS[mask]) for query in QUERIES]
    assert search(recall=1) == expected
    by_index, by_probes = search(), search(n_probes=1)
    for found in (by_index, by_probes):
        assert list(map(len, found)) == list(map(len, expected))
        assert all(mask[int(id_)] for ids in found for id_ in ids)
    n_right = sum(len(set(a) & set(b)) for a, b in zip(by_index, expected, strict=True))
    assert n_right >= 0.93 * sum(map(len, expected))


@pytest.mark.parametrize("options", [{"recall": 1}, {"n_probes": 20}])
def test_each_query_has_its_own_content_exclusions_and_filter(service, model, options):
    seen = best(QUERIES[0])[:4]
    queries = [
        {"vector": QUERIES[0].tolist(), "exclude": [*seen, "unknown"]},
        {"id": 12_020, "exclude": ["12020"]},
        {"id": "7", "filter": {"n": {"lt": 6}}, "exclude": [0]},
        QUERIES[1].tolist(),
    ]
    results = service.post(f"{model}/search", queries=queries, **options)["results"]
    assert [[hit["id"] for hit in hits] for hits in results] == [
        best(QUERIES[0], np.delete(NUMBERS, list(map(int, seen)))),
        best(ROWS[12_020], np.delete(NUMBERS, 12_020)),
        best(ROWS[7], NUMBERS[1:6]),
        best(QUERIES[1]),
    ]


def test_candidates_keep_to_a_querys_restrictions(service, model):
    query = {"id": "4", "exclude": ["2"], "filter": {"n": {"lt": 5}}}
    [found] = service.post(f"{model}/candidates", queries=[query], n_probes=20)["results"]
    assert sorted(found["ids"]) == list("0134")


@pytest.mark.parametrize(
    ("query", "status", "code", "mentioning"),
    [
        ({"id": "nobody"}, 404, "not_found", "nobody"),
        ({"id": 1, "filtre": {}}, 422, "invalid_document", "filtre"),
        ({"id": 1, "exclude": "2"}, 422, "invalid_document", "exclude"),
        ({"id": 1, "filter": {"colour": 1}}, 422, "invalid_filter", "colour"),
        ({"id": 1, "filter": {"n": "3"}}, 422, "invalid_filter", "int64"),
        ({"id": 1, "filter": {"n": True}}, 422, "invalid_filter", "int64"),
        ({"id": 1, "filter": {"n": [1, 2]}}, 422, "invalid_filter", "int64"),
        ({"id": 1, "filter": {"n": {"gte": None}}}, 422, "invalid_filter", "int64"),
        ({"id": 1, "filter": {"n": {"in": 3}}}, 422, "invalid_filter", "list"),
        ({"id": 1, "filter": {"n": {"like": 3}}}, 422, "invalid_filter", "not_in"),
    ],
)
def test_a_bad_query_is_refused_by_name(service, model, query, status, code, mentioning):
    response = service.http.post(f"{model}/search", json={"queries": [[0] * 8, query]})
    assert_problem(response, status, code, mentioning)


def test_patched_metadata_is_merged_and_decides_what_a_filter_finds_and_deletes(service):
    model = service.fit(documents=TICKETS, n_clusters=2)
    corpus = corpus_of(service, model)
    assert found_ids(service, model, "card", filter={"city": "Oslo"}) == ["parcel-1"]
    changes = [
        {"id": "card-1", "metadata": {"city": "Oslo", "urgent": True}},
        {"id": "parcel-1", "metadata": {"city": None}},
    ]
    reply = service.http.patch(f"{corpus}/documents", json={"documents": changes})
    assert reply.json() == {"n_changed": 2}
    metadata = {"hour": 9, "city": "Oslo", "urgent": True}
    assert service.get(f"{corpus}/documents/card-1") == TICKETS[0] | {"metadata": metadata}
    assert found_ids(service, model, "card", filter={"city": "Oslo"}) == ["card-1"]
    assert service.post(f"{corpus}/delete", filter={"hour": {"lt": 99}}) == {"n_deleted": 2}
    assert found_ids(service, model, "card", filter={"city": "Oslo"}) == []


def test_a_bound_on_dates_refuses_those_that_do_not_sort_as_texts(service):
    days = ["2024-03-15", "2023-12-01T09:30", "last March"]
    documents = [{"text": "card", "metadata": {"day": day}} for day in days]
    corpus = f"/v1/corpora/{service.post('/v1/corpora', documents=documents)['id']}"
    old = {"filter": {"day": {"lt": "2024-01-01"}}}
    assert_problem(service.http.post(f"{corpus}/delete", json=old), 422, "invalid_filter", days[2])
    service.http.delete(f"{corpus}/documents/2")
    assert service.post(f"{corpus}/delete", **old) == {"n_deleted": 1}


def test_a_change_that_cannot_be_made_whole_changes_nothing(service):
    corpus = f"/v1/corpora/{service.post('/v1/corpora', documents=TICKETS)['id']}"
    for change, status, code in (
        ({"id": "nobody", "metadata": {}}, 404, "not_found"),
        ({"id": "card-2", "metadata": {"hour": "ten"}}, 422, "invalid_document"),
    ):
        body = {"documents": [{"id": "card-3", "metadata": {"new": 1}}, change]}
        assert_problem(service.http.patch(f"{corpus}/documents", json=body), status, code)
    for body in ({"filter": {}}, {}):
        assert_problem(service.http.post(f"{corpus}/delete", json=body), 422, "invalid_option")
    assert service.get(corpus)["revision"] == 1
