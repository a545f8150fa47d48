from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orjson
import pytest
from tests.service.support import NPY, TICKETS, assert_problem, npy, random_rows

JSON, NDJSON = "application/json", "application/x-ndjson"


def create(service, documents):
    return f"/v1/corpora/{service.post('/v1/corpora', documents=documents)['id']}"


def stored(service):
    return list(service.items("/v1/corpora")), sorted(service.data_dir.glob("corpora/*/*"))


@pytest.mark.parametrize(
    "document",
    [
        {"id": "a/b ü", "text": "tidal power", "metadata": {"text": "kept", "year": 2020}},
        {"id": "9007199254740993", "vector": [0.5, -2], "weight": 2, "metadata": {}},
        {
            "id": "s",
            "text": "both",
            "sparse": {"indices": [3, 9], "values": [1, 2]},
            "metadata": {},
        },
    ],
)
def test_a_document_comes_back_as_it_was_sent(service, document):
    assert service.get(f"{create(service, [document])}/documents/{document['id']}") == document


def test_a_file_may_be_the_body_or_part_of_a_form(service):
    lines = b"\n".join(orjson.dumps({"key": n, "body": f"text {n}", "n": n}) for n in range(3))
    options = {"name": "tickets", "text_field": "body", "id_field": "key"}
    form = service.http.post("/v1/corpora", files={"file": ("t.jsonl", lines)}, data=options)
    assert form.status_code == 201
    for corpus in (service.get(form.headers["location"]), service.upload(lines, NDJSON, **options)):
        assert (corpus["name"], corpus["kind"], corpus["n_documents"]) == ("tickets", "text", 3)
        assert corpus["fields"] == {"n": "int64"}
        assert service.get(f"/v1/corpora/{corpus['id']}/documents/2")["text"] == "text 2"


def test_a_file_of_many_batches_is_stored_whole(service):
    rows = random_rows(40_000, 128)
    corpus = service.upload(npy(rows), NPY)
    for row in (0, 20_000, 39_999):
        vector = service.get(f"/v1/corpora/{corpus['id']}/documents/{row}")["vector"]
        np.testing.assert_array_equal(np.float32(vector), rows[row])


def test_a_field_that_changes_type_late_in_a_file_is_kept_as_text(service):
    documents = [{"text": "x" * 100_000, "zip": n} for n in range(100)]
    lines = b"\n".join(map(orjson.dumps, [*documents[:99], {"text": "y", "zip": "N1"}]))
    corpus = f"/v1/corpora/{service.upload(lines, NDJSON)['id']}"
    assert [service.get(f"{corpus}/documents/{n}")["metadata"]["zip"] for n in (1, 99)] == [
        "1",
        "N1",
    ]


def test_the_counter_never_reuses_an_id_or_replaces_a_document(service):
    corpus = create(service, ["first", {"id": "0", "text": "named"}, {"id": 3, "text": "three"}])
    service.http.delete(f"{corpus}/documents/3")
    added = service.post(f"{corpus}/documents", documents=["second", "third"])
    assert (added["ids"], added["n_added"], added["n_replaced"]) == (["2", "4"], 2, 0)
    assert service.get(f"{corpus}/documents/0")["text"] == "named"
    assert service.get(corpus)["n_documents"] == 4


def test_ids_that_one_float_would_merge_stay_apart(service):
    ids = [9007199254740992, 9007199254740993]
    corpus = create(service, [{"id": id_, "text": str(id_)} for id_ in ids])
    assert [service.get(f"{corpus}/documents/{id_}")["id"] for id_ in ids] == list(map(str, ids))


def test_writers_at_once_lose_nothing(service):
    corpus = create(service, ["first"])
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda n: service.post(f"{corpus}/documents", documents=[n]), "ab" * 10)
        ids = [id_ for reply in replies for id_ in reply["ids"]]
    assert len(set(ids)) == 20
    assert service.get(corpus)["n_documents"] == 21


@pytest.mark.parametrize(
    ("body", "media_type", "status", "code", "mentioning"),
    [
        (b'{"documents": [[1, 0], [NaN, 1]]}', JSON, 422, "invalid_rows", "row 1"),
        (b'{"documents": [[1, 0], ["NaN", 1]]}', JSON, 422, "invalid_rows", "row 1"),
        (b'{"documents": [[1, 0], [Infinity, 1]]}', JSON, 422, "invalid_rows", "row 1"),
        (b'{"documents": [[1, 0], [1e39, 1]]}', JSON, 422, "invalid_rows", "row 1"),
        (b'{"documents": [[1, 0], [1]]}', JSON, 422, "invalid_rows", "row 1"),
        (npy(np.array([[1, 0], [1e39, 1]])), NPY, 422, "invalid_rows", "row 1"),
        (npy(np.eye(2))[:-3], NPY, 422, "unreadable_file", ""),
        (b'{"documents": [[1, 0]', JSON, 422, "unreadable_file", "line 1"),
        (b"\x00\x01\x02", "image/png", 415, "unsupported_format", "JSON Lines"),
        (
            b'[{"id": "a", "vector": [1, 0]}, [1, 1], {"id": "a", "vector": [0, 1]}]',
            *(JSON, 422, "invalid_document", "row 0 and row 2"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_is_named_and_stores_nothing(
    service, body, media_type, status, code, mentioning
):
    corpus = create(service, [[1, 2]])
    before = stored(service)
    for path in ("/v1/corpora", f"{corpus}/documents"):
        response = service.http.post(path, content=body, headers={"Content-Type": media_type})
        assert_problem(response, status, code, mentioning)
    assert stored(service) == before
    assert not list(service.data_dir.glob("staging/*"))


@pytest.mark.parametrize(
    ("document", "mentioning"),
    [
        ([1, 2, 3], "2 numbers"),
        ("a text", "2 numbers"),
        ({"vector": [1, 2], "metadata": {"year": "soon"}}, "year"),
    ],
)
def test_a_document_unlike_its_corpus_is_refused(service, document, mentioning):
    corpus = create(service, [{"vector": [1, 2], "metadata": {"year": 2020}}])
    response = service.http.post(f"{corpus}/documents", json={"documents": [document]})
    assert_problem(response, 422, "invalid_document", mentioning)
    assert service.get(corpus)["revision"] == 1


def test_deleting_counts_the_documents_that_were_there(service):
    corpus = create(service, TICKETS)
    assert service.post(f"{corpus}/delete", ids=["card-1", "card-2", "no"]) == {"n_deleted": 2}
    assert service.get(corpus)["n_documents"] == 4
    for method in ("GET", "DELETE"):
        response = service.http.request(method, f"{corpus}/documents/card-1")
        assert_problem(response, 404, "not_found", "card-1")


def test_what_is_in_use_is_deleted_only_with_cascade(service):
    model = service.fit(documents=TICKETS, n_clusters=2)
    record = service.get(model)
    service.http.put("/v1/aliases/doomed", json={"model": record["id"]})
    assert_problem(service.http.delete(model), 409, "in_use", "doomed")
    assert_problem(service.http.delete("/v1/corpora/doomed"), 409, "in_use", record["id"])
    service.get(f"{model}/clusters")

    assert service.http.delete("/v1/corpora/doomed?cascade=true").status_code == 204
    for path in (f"{model}/clusters", f"/v1/corpora/{record['corpus']}", "/v1/aliases/doomed"):
        assert_problem(service.http.get(path), 404, "not_found")
    assert not [*service.data_dir.rglob(record["id"]), *service.data_dir.rglob(record["corpus"])]


def test_pages_hold_each_item_once_oldest_first(service):
    made = [create(service, ["text"]) for _ in range(5)]
    listed = [f"/v1/corpora/{corpus['id']}" for corpus in service.items("/v1/corpora", limit=2)]
    assert listed[-5:] == made
    assert len(set(listed)) == len(listed)
