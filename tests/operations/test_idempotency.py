import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from bench.parts import redis_of
from tests.service.support import TICKETS, assert_problem

from spherule.service.storage.receipts import receipt_key


@pytest.fixture
def key():
    return uuid.uuid4().hex


@pytest.fixture
def post(service, key):
    return lambda path, **request: service.http.post(
        path, headers={"Idempotency-Key": key}, **request
    )


def count(service, path):
    return len(list(service.items(path)))


def lose_reply(service, key):
    """Leave the receipt as a crash between the write and the reply does."""
    assert redis_of(service).hdel(receipt_key(key.encode()), "status", "location", "body") == 3


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize(
    ("path", "options"), [("/v1/corpora", {}), ("/v1/jobs", {"n_clusters": 2})]
)
def test_a_repeated_request_creates_nothing(service, post, key, path, options, crashes):
    n_corpora = count(service, "/v1/corpora")
    first = post(path, json={"documents": TICKETS, **options})
    if crashes:
        lose_reply(service, key)
    second = post(path, json={"documents": TICKETS, **options})
    assert (second.status_code, second.json()["id"]) == (first.status_code, first.json()["id"])
    assert second.headers["location"] == first.headers["location"]
    assert second.headers["idempotent-replayed"] == "true"
    assert count(service, "/v1/corpora") == n_corpora + 1
    assert redis_of(service).ttl(receipt_key(key.encode())) > 0


def test_documents_are_added_once(service, post, key):
    corpus = f"/v1/corpora/{service.post('/v1/corpora', documents=['one'])['id']}"
    replies = [post(f"{corpus}/documents", json={"documents": ["two"]}).json() for _ in range(2)]
    assert [reply["ids"] for reply in replies] == [["1"], ["1"]]
    lose_reply(service, key)
    assert_problem(post(f"{corpus}/documents", json={"documents": ["two"]}), 409, "already_applied")
    assert service.get(corpus)["n_documents"] == 2


def test_a_form_is_the_same_request_under_a_new_boundary(post):
    files = {"file": ("notes.txt", "a line of text\n" * 50_000)}
    first, second = post("/v1/corpora", files=files), post("/v1/corpora", files=files)
    assert first.request.headers["content-type"] != second.request.headers["content-type"]
    assert (second.status_code, second.json()) == (201, first.json())


def test_a_key_serves_one_request_but_is_not_used_up_by_a_refusal(post):
    assert post("/v1/corpora", json={"documents": []}).status_code == 422
    assert post("/v1/corpora", json={"documents": ["one"]}).status_code == 201
    for path, documents in (("/v1/corpora", ["two"]), ("/v1/corpora?name=other", ["one"])):
        assert_problem(post(path, json={"documents": documents}), 422, "idempotency_key_reused")


def test_of_requests_sent_at_once_only_one_has_an_effect(service, post):
    before = count(service, "/v1/corpora"), count(service, "/v1/jobs")
    folders = {folder.name for folder in service.data_dir.glob("corpora/*")}
    body = {"documents": TICKETS, "n_clusters": 2}
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda _: post("/v1/jobs", json=body), range(6)))
    assert [reply.status_code for reply in replies] == [202] * 6
    named = {corpus["id"] for corpus in service.items("/v1/corpora")}
    assert {folder.name for folder in service.data_dir.glob("corpora/*")} - folders <= named
    assert len({reply.json()["id"] for reply in replies}) == 1
    assert (count(service, "/v1/corpora") - 1, count(service, "/v1/jobs") - 1) == before
