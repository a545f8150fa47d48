"""Indexes, compaction, erasure, expiry and limits, on a service whose settings make them quick."""

import numpy as np
import pytest
from bench.service import Service, wait_until
from tests.service.support import (
    NPY,
    TICKETS,
    assert_problem,
    corpus_of,
    found_ids,
    npy,
    random_rows,
    settled,
    sparse_documents,
)

from spherule.service.corpus.compaction import GROWTH, tiers

SETTINGS = {
    "erase_after_seconds": 0,
    "job_retention_seconds": 2,
    "max_top_k": 5000,
    "max_queries": 50,
    "max_clusters": 100,
    "max_columns": 64,
    "max_queued_jobs": 1,
    "max_fit_bytes": 2_000_000,
    "api_key": "a-key-that-may-do-anything",
    "query_key": "a-key-that-may-only-query",
}


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    environment = {f"SPHERULE_{name.upper()}": value for name, value in SETTINGS.items()}
    with Service(tmp_path_factory.mktemp("strict"), **environment) as service:
        service.http.headers["Authorization"] = f"Bearer {SETTINGS['api_key']}"
        yield service


def folders(service, model, prefix):
    return set(service.data_dir.glob(f"corpora/{service.get(model)['corpus']}/{prefix}_*"))


def is_on_disk(service, content):
    try:
        files = [path for path in service.data_dir.glob("corpora/**/*") if path.is_file()]
        return any(content in path.read_bytes() for path in files)
    except FileNotFoundError:
        return True  # Upkeep is at work, so ask again.


def test_tiers_cover_every_segment_and_shrink_quickly():
    sizes = np.random.default_rng(0).integers(0, 3, 1000).tolist()
    groups = tiers([100_000, *sizes])
    assert [n for group in groups for n in range(1001)[group]] == list(range(1001))
    totals = [sum([100_000, *sizes][group]) for group in groups]
    assert totals[0] == 100_000
    assert (np.array(totals[:-1]) > GROWTH * np.array(totals[1:])).all()


def test_models_share_an_index_until_sample_queries_recalibrate_it(strict):
    corpus = strict.upload(npy(random_rows(3000, 8)), NPY)["id"]
    first = strict.fit(corpus=corpus, n_clusters=2)
    settled(strict, first)
    [index] = folders(strict, first, "index")
    second = strict.fit(corpus=corpus, n_clusters=3)
    assert (strict.get(second)["index"], folders(strict, second, "index")) == ("ready", {index})

    third = strict.fit(corpus=corpus, n_clusters=3, sample_queries=random_rows(99, 8, 1).tolist())
    assert "sample_queries" not in settled(strict, third)["options"]
    wait_until(lambda: not index.exists())
    assert len(folders(strict, third, "index")) == 1
    for model in (first, second, third):
        strict.http.delete(model)
    assert [path.name[:7] for path in index.parent.glob("*_*")] == ["segment"]


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_many_writes_are_merged_and_every_search_in_between_is_right(strict, kind):
    def documents(ids):
        rows = rng.integers(-99, 99, (len(ids), 6)).astype(float)
        known.update(zip(ids, rows, strict=True))
        contents = sparse_documents(rows) if kind == "sparse" else [{"vector": [*r]} for r in rows]
        return [one | {"id": id_} for one, id_ in zip(contents, ids, strict=True)]

    rng, known = np.random.default_rng(0), {}
    model = strict.fit(documents=documents([f"d{n}" for n in range(1200)]), n_clusters=3)
    corpus, [query] = corpus_of(strict, model), documents(["query"])
    vector, marked = known.pop(query.pop("id")), set()
    for step in range(60):
        id_ = str(rng.choice(list(known)))
        if step % 4 == 0:
            strict.post(f"{corpus}/delete", ids=[id_])
            del known[id_]
        elif step % 4 == 1:
            changes = [{"id": id_, "metadata": {"marked": True}}]
            strict.http.patch(f"{corpus}/documents", json={"documents": changes})
        else:
            added = [f"n{step}-{n}" for n in range(40)]
            strict.post(f"{corpus}/documents", documents=documents([id_, *added]))
        marked = marked | {id_} if step % 4 == 1 else marked - {id_}
        [hits] = strict.post(f"{model}/search", queries=[query], top_k=5000)["results"]
        assert {hit["id"]: hit["score"] for hit in hits} == {
            i: r @ vector for i, r in known.items()
        }
    wait_until(lambda: len(folders(strict, model, "segment")) <= 4)
    assert set(found_ids(strict, model, query, filter={"marked": True}, top_k=99)) == marked
    refit = strict.fit(corpus=corpus.rpartition("/")[2], n_clusters=3)
    for path in (model, refit):
        assert {item["id"] for item in strict.items(f"{path}/assignments")} == set(known)


def test_small_appends_alone_are_merged(strict):
    model = strict.fit(documents=TICKETS, n_clusters=2)
    for n in range(40):
        strict.post(f"{corpus_of(strict, model)}/documents", documents=[f"late parcel {n}"])
    wait_until(lambda: len(folders(strict, model, "segment")) < 12)
    assert len(found_ids(strict, model, "parcel", top_k=99)) == 46


def test_what_is_deleted_or_replaced_leaves_the_disk(strict):
    secret = {"id": "ida@example.com", "text": "my diagnosis", "vector": [1.2345, 6.789]}
    other = {"id": "5", "text": "kept", "vector": [1, 0], "metadata": {"note": "a first draft"}}
    model = strict.fit(documents=[secret, other, {"id": "0", "vector": [0, 1]}], n_clusters=1)
    corpus = corpus_of(strict, model)
    traces = [b"ida@", b"my diagnosis", np.float32(secret["vector"]).tobytes(), b"a first draft"]
    assert all(is_on_disk(strict, trace) for trace in traces)
    strict.post(f"{corpus}/delete", ids=[secret["id"], "0"])
    changes = [{"id": "5", "metadata": {"note": "final"}}]
    strict.http.patch(f"{corpus}/documents", json={"documents": changes})
    wait_until(lambda: not any(is_on_disk(strict, trace) for trace in traces))
    assert strict.get(f"{corpus}/documents/5") == other | {"metadata": {"note": "final"}}
    assert strict.post(f"{corpus}/documents", documents=[[2, 0]])["ids"] == ["1"]
    assert found_ids(strict, model, [1, 1]) == ["1", "5"]


def test_a_corpus_of_texts_works_after_all_its_rows_are_erased(strict):
    model = strict.fit(documents=TICKETS, n_clusters=2)
    corpus, [rows] = corpus_of(strict, model), folders(strict, model, "rows")
    strict.post(f"{corpus}/delete", ids=[ticket["id"] for ticket in TICKETS])
    wait_until(lambda: not rows.exists())
    assert found_ids(strict, model, "card", filter={"hour": 9}) == []
    strict.post(f"{corpus}/documents", documents=TICKETS[:1])
    assert found_ids(strict, model, "card", filter={"hour": 9}) == ["card-1"]


def test_a_finished_job_expires_and_its_model_stays(strict):
    job = strict.wait(strict.post("/v1/jobs", documents=[[1]], n_clusters=1))
    wait_until(lambda: strict.http.get(f"/v1/jobs/{job['id']}").status_code == 404)
    assert strict.get(f"/v1/models/{job['model']}")["n_clusters"] == 1


def test_each_limit_is_named(strict):
    model = strict.fit(documents=[[1, 0]], n_clusters=1)
    large = strict.upload(npy(random_rows(10_000, 64)), NPY)["id"]
    for setting, path, body in (
        ("max_top_k", f"{model}/search", {"queries": [[1, 0]], "top_k": 5001}),
        ("max_queries", f"{model}/assign", {"documents": [[1, 0]] * 51}),
        ("max_clusters", "/v1/jobs", {"corpus": large, "n_clusters": 101}),
        ("max_columns", "/v1/corpora", {"documents": [[1] * 65]}),
        ("max_fit_bytes", "/v1/jobs", {"corpus": large}),
    ):
        assert_problem(strict.http.post(path, json=body), 422, "limit_exceeded", setting)


def test_a_running_job_shows_its_costs_and_a_full_queue_refuses_another(strict):
    corpus = strict.upload(npy(random_rows(5000, 16)), NPY)["id"]
    endless = {"corpus": corpus, "n_clusters": 20, "n_init": 1_000_000}
    running = f"/v1/jobs/{strict.post('/v1/jobs', **endless)['id']}"
    wait_until(lambda: len(strict.get(running)["progress"]["history"]) >= 2)
    strict.post("/v1/jobs", **endless)
    assert_problem(strict.http.post("/v1/jobs", json=endless), 429, "queue_full", "max_queued_jobs")
    strict.http.delete(f"/v1/corpora/{corpus}?cascade=true")


def test_the_query_key_learns_no_text_or_metadata(strict):
    def search(**body):
        headers = {"Authorization": f"Bearer {SETTINGS['query_key']}"}
        return strict.http.post(f"{model}/search", json=body, headers=headers)

    model = strict.fit(documents=TICKETS, n_clusters=2)
    assert len(search(queries=[{"text": "card", "exclude": ["card-1"]}]).json()["results"][0]) == 5
    for response in (
        search(queries=["card"], include=["text"]),
        search(queries=["card"], filter={"hour": 9}),
        search(queries=[{"text": "card", "filter": {"unknown": 9}}]),
    ):
        assert_problem(response, 403, "forbidden")


def test_a_model_that_is_first_read_after_an_erasure_does_not_quote_the_erased(strict):
    documents = [*TICKETS, {"id": "hers", "text": "quokka adoption papers"}]
    model = strict.fit(documents=documents, n_clusters=3)
    assert "quokka" in (strict.data_dir / model.removeprefix("/v1/") / "manifest.json").read_text()
    strict.post(f"{corpus_of(strict, model)}/delete", ids=["hers"])
    wait_until(lambda: not is_on_disk(strict, b"quokka adoption papers"))
    for route in ("clusters", "centroids"):
        reply = str(strict.get(f"{model}/{route}"))
        assert ("parcel" in reply, "quokka" in reply) == (True, False)


def test_the_query_key_gets_only_the_labels_that_users_gave(strict):
    model = strict.fit(documents=TICKETS, n_clusters=2)
    strict.http.patch(f"{model}/clusters/0", json={"label": "ours"}).raise_for_status()
    headers = {"Authorization": f"Bearer {SETTINGS['query_key']}"}
    body = {"documents": ["card", "parcel"], "n_nearest": 2}
    assigned = strict.http.post(f"{model}/assign", json=body, headers=headers).json()["assignments"]
    assert {one["label"] for one in assigned} == {"ours", "cluster 1"}
    assert {one["label"] for one in assigned[0]["nearest"]} == {"ours", "cluster 1"}
