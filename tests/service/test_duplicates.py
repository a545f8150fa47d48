import csv
import io

import numpy as np
from tests.service.support import NPY, assert_problem, computed, corpus_of, npy, random_rows, unit


def groups(service, model, **query):
    found = computed(service, f"{model}/duplicates", **query)
    return {group["keep"]: [copy["id"] for copy in group["duplicates"]] for group in found}


def test_three_equal_rows_are_one_group_that_follows_the_corpus(service):
    model = service.fit(documents=[[1, 0], [0, 1], [1, 0], [1, 0]], n_clusters=2)
    corpus, path = corpus_of(service, model), f"{model}/duplicates"
    queued = service.http.get(path)
    assert (queued.status_code, queued.json()["kind"]) == (202, "duplicates")
    assert groups(service, model) == {"0": ["2", "3"]}

    service.post(f"{corpus}/delete", ids=[0])
    [group] = service.get(path)["items"]
    assert group == {"keep": "2", "duplicates": [{"id": "3", "similarity": 1}]}

    service.post(f"{corpus}/documents", documents=[[0, 2]])
    assert service.get(path, revision=queued.json()["revision"])["items"] == [group]
    assert groups(service, model, limit=1) == {"1": ["4"], "2": ["3"]}


def test_pairs_and_groups_agree_with_an_exact_search_across_clusters(service):
    rows = random_rows(400, 4)
    model = service.fit(documents=rows.tolist(), n_clusters=30)
    cosines = unit(rows) @ unit(rows).T
    pairs = computed(service, f"{model}/duplicates", threshold=0.98, pairs=True, limit=100)
    expected = np.argwhere(np.triu(cosines >= 0.98, 1))
    assert [list(map(int, pair["ids"])) for pair in pairs] == expected.tolist()

    found = groups(service, model, threshold=0.98, limit=20)
    assert all(cosines[int(kept), int(copy)] >= 0.98 for kept in found for copy in found[kept])
    kept = [int(item["id"]) for item in computed(service, f"{model}/assignments", dedup=0.98)]
    assert len(kept) == 400 - sum(map(len, found.values()))
    assert np.triu(cosines[np.ix_(kept, kept)], 1).max() < 0.98
    sample = computed(service, f"{model}/sample", n=400, dedup=0.98)
    assert [int(item["id"]) for item in sample] == kept


def test_the_survivors_of_texts_can_be_exported(service):
    texts = ["Apple cake", "apple cake!", "car", "!!!"]
    model = service.fit(documents=texts, n_clusters=2)
    [group] = computed(service, f"{model}/duplicates", include="text")
    assert [group["text"], group["duplicates"][0]["text"]] == texts[:2]
    path = f"{model}/assignments?dedup=0.95&include=text"
    table = service.http.get(path, headers={"Accept": "text/csv"}).text
    assert [row["text"] for row in csv.DictReader(io.StringIO(table))] == [texts[0], *texts[2:]]


def test_a_crowd_of_copies_is_one_group_but_too_many_pairs(service):
    corpus = service.upload(npy(np.ones((30_000, 2), np.float32)), NPY)
    model = service.fit(corpus=corpus["id"], n_clusters=1)
    assert len(groups(service, model)["0"]) == 29_999
    path = f"{model}/duplicates?pairs=true"
    assert service.wait(service.http.get(path).json())["error"]["code"] == "limit_exceeded"
    assert_problem(service.http.get(path), 422, "limit_exceeded", "groups instead")


def test_texts_are_judged_by_every_word_before_and_after_a_delete(service):
    form = "Tell us what went wrong with the parcel and what we should do about it. " * 20
    answers = ["please cancel", "please do not cancel", "Please, cancel!", "please cancle"]
    texts = [*(form + answer for answer in answers), "it is", "It is.", "invoice 1", "invoice 2"]
    model = service.fit(documents=texts, n_clusters=2)
    assert groups(service, model) == {"0": ["2", "3"], "4": ["5"]}

    service.post(f"{corpus_of(service, model)}/delete", ids=[0])
    regrouped = service.get(f"{model}/duplicates")["items"]
    assert regrouped == computed(service, f"{model}/duplicates", threshold=0.951)
    assert groups(service, model) == {"2": ["3"], "4": ["5"]}


def test_texts_that_came_with_vectors_are_compared_by_those(service):
    texts, vectors = ["tea", "tea", "coffee"], [[1, 0], [0, 1], [1, 0]]
    documents = [{"text": text, "vector": row} for text, row in zip(texts, vectors, strict=True)]
    assert groups(service, service.fit(documents=documents, n_clusters=2)) == {"0": ["2"]}


def test_a_threshold_that_unrelated_vectors_reach_is_refused_once_and_for_all(service):
    rows = 1 + np.random.default_rng(0).normal(0, 0.176, (300, 128)).astype(np.float32)
    model = service.fit(corpus=service.upload(npy(rows), NPY)["id"], n_clusters=2)
    path = f"{model}/assignments?dedup=0.95"
    assert service.wait(service.http.get(path).json())["status"] == "failed"
    assert_problem(service.http.get(path), 422, "limit_exceeded", "is 0.970")
    assert groups(service, model, threshold=0.998) == {}


def test_a_group_whose_kept_vector_is_deleted_is_not_taken_for_a_narrow_cone(service):
    rng = np.random.default_rng(0)
    rows = np.vstack([1 + rng.normal(0, 0.15, (40, 512)), rng.normal(size=(40, 512))])
    model = service.fit(corpus=service.upload(npy(rows), NPY)["id"], n_clusters=2)
    assert len(groups(service, model, threshold=0.96)["0"]) == 39
    service.post(f"{corpus_of(service, model)}/delete", ids=[0])
    assert len(groups(service, model, threshold=0.96)["1"]) == 38
