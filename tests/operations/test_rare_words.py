"""Rare and unknown words in a tf-idf model, be it fitted whole or as shards."""

import numpy as np
import orjson
import pytest
from tests.operations.test_erasure import purge
from tests.service.support import corpus_of, found_ids, settled
from tests.text.test_unknown_words import off_topic, tickets

INVOICES = [
    {"id": "A", "text": "s0w1 invoice 48213 overdue", "metadata": {"city": "Oslo"}},
    {"id": "B", "text": "s0w1 invoice 77120 overdue", "metadata": {"city": "Bergen"}},
    {"id": "C", "text": "Oberon"},
]


@pytest.fixture(params=[1500, 30_000], ids=["whole", "sharded"])
def fitted(request, large):
    """A model's path, and the texts before the invoices."""
    texts = tickets(request.param)
    content = orjson.dumps([*({"text": text} for text in texts), *INVOICES])
    model = large.fit(corpus=large.upload(content, "application/json")["id"], n_clusters=4)
    assert (large.get(model)["options"]["algorithm"] == "coreset") == (len(texts) > 1500)
    return model, texts


def assert_finds(service, model, expected):
    """`expected` has the one document that each query shares a rare word with, or None."""
    for options in ({}, {"n_probes": 1}, {"score": "cosine"}):
        found = service.post(f"{model}/search", queries=list(expected), top_k=1, **options)
        best = [hits[0]["id"] if hits else None for hits in found["results"]]
        assert best == list(expected.values())


def updated(service, model, *documents):
    job = service.wait(service.post(f"{model}/updates", documents=list(documents)))
    return f"/v1/models/{job['model']}"


def test_a_word_that_occurs_once_is_found_throughout_a_models_life(large, fitted):
    model, _ = fitted
    corpus, expected = corpus_of(large, model), {"77120": "B", "oberon": "C", "90001": None}
    assert_finds(large, model, expected | {"s1w1 Oberon": "C"})
    large.post(f"{corpus}/documents", documents=[{"id": "D", "text": "refund 90001"}])
    assert_finds(large, model, expected := expected | {"90001": "D"})
    settled(large, model)
    assert_finds(large, model, expected)
    assert found_ids(large, model, "77120", top_k=1, filter={"city": "Bergen"}) == ["B"]
    assert found_ids(large, model, "77120", filter={"city": "Oslo"}) == []
    assert found_ids(large, model, "s3w1", filter={"city": "Oslo"}) == ["A"]  # Others have it.
    assert found_ids(large, model, {"id": "C", "exclude": ["C"]}) == []

    heir = updated(large, model, {"id": "E", "text": "s2w1 refund 31337"})
    assert not any("Refit" in warning for warning in large.get(heir)["warnings"])
    assert_finds(large, heir, expected := expected | {"31337": "E"})
    assert found_ids(large, heir, {"id": "D", "exclude": ["D"]}, top_k=1, n_probes=1) == ["E"]
    assert_finds(large, large.fit(from_model=large.get(heir)["id"]), expected)

    large.post(f"{corpus}/delete", ids=["A", "B"])
    assert_finds(large, model, expected := expected | {"77120": None, "overdue": None})
    purge(large, large.get(model)["corpus"], ids=["C"])
    large.post(f"{corpus}/documents", documents=[{"id": "F", "text": "overdue again"}])
    assert_finds(large, model, expected | {"oberon": None, "overdue": "F"})


def test_unknown_words_count_alike_in_the_fit_in_assign_and_in_later_documents(large, fitted):
    model, texts = fitted

    def assign(model, texts):
        return large.post(f"{model}/assign", documents=texts, n_nearest=2)["assignments"]

    ordinary = assign(model, tickets(3000, seed=1))
    assert np.mean([one["outlier"] for one in ordinary]) == pytest.approx(0.05, abs=0.02)
    assert all(one["outlier"] for one in assign(model, off_topic(50)))
    large.post(f"{corpus_of(large, model)}/documents", documents=off_topic(50))
    assert large.get(f"{model}/drift")["outlier_share"] == 1

    texts = [*texts, *(invoice["text"] for invoice in INVOICES), *off_topic(50)]
    for each in (model, updated(large, model, texts[0])):
        listed = list(large.items(f"{each}/assignments", limit=10_000))
        some = slice(len(texts) - 1000, len(texts))
        for stored, sent in zip(listed[some], assign(each, texts[some]), strict=True):
            assert sent["cluster"] == stored["cluster"]
            assert sent["similarity"] == pytest.approx(stored["similarity"], abs=1e-5)
    similarities = [one["similarity"] for one in listed if one["cluster"] is not None]
    assert large.get(each)["mean_similarity"] == pytest.approx(np.mean(similarities), abs=1e-5)
