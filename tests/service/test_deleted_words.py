"""Terms, phrases and labels that only deleted documents support leave every reply."""

from dataclasses import replace

import numpy as np
import pytest
from tests.service.support import TICKETS, corpus_of
from tests.service.test_uploads import zipped

from spherule import formats
from spherule.options import ModelOptions
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.serving.local import LocalModel
from spherule.text.topics import Topic

PRIVATE = [{"id": f"x{n}", "text": f"Okapi takeover {n}", "metadata": {"hour": 1}} for n in (1, 2)]
SECRETS = {"okapi", "takeover"}
ROUTES = ["clusters", "assignments", "sample", "map", "hierarchy?n_clusters=2", "drift"]
ROUTES += ["agreement?field=hour", "centroids"]


def with_vectors(documents):
    axes = {"c": [1, 0, 0], "p": [0, 1, 0], "x": [0, 0, 1]}
    return [document | {"vector": axes[document["id"][0]]} for document in documents]


def topics(service, model):
    fields = "label", "terms", "phrases"
    return [[one[name] for name in fields] for one in service.items(f"{model}/clusters")]


def replies_with_secrets(service, model, query):
    replies = {route: service.http.get(f"{model}/{route}") for route in ROUTES}
    replies["assign"] = service.http.post(
        f"{model}/assign", json={"documents": [query], "n_nearest": 3}
    )
    texts = {route: reply.raise_for_status().text.lower() for route, reply in replies.items()}
    return {route for route, text in texts.items() if any(word in text for word in SECRETS)}


@pytest.mark.parametrize(("form", "query"), [(list, "card"), (with_vectors, [1, 0, 0])])
def test_deleted_and_replaced_words_leave_every_reply(service, form, query):
    model = service.fit(documents=form(TICKETS + PRIVATE), n_clusters=3)
    corpus, before = corpus_of(service, model), topics(service, model)
    assert len(replies_with_secrets(service, model, query)) >= len(ROUTES)

    service.post(f"{corpus}/delete", ids=["x1"])
    service.post(f"{corpus}/documents", documents=form(TICKETS))
    assert topics(service, model) == before

    service.post(f"{corpus}/documents", documents=form([{"id": "x2", "text": "withdrawn"}]))
    assert replies_with_secrets(service, model, query) == set()
    assert topics(service, model) == [
        [f"cluster {at}", [], []] if "Okapi" in topic[1] else topic
        for at, topic in enumerate(before)
    ]
    job = service.wait(service.post(f"{model}/updates", documents=form(TICKETS[:1])))
    assert replies_with_secrets(service, f"/v1/models/{job['model']}", query) == set()

    service.post(f"{corpus}/documents", documents=form(PRIVATE))
    assert topics(service, model) == before


def test_a_label_that_a_user_gave_stays(service):
    model = service.fit(documents=PRIVATE, n_clusters=1)
    service.http.patch(f"{model}/clusters/0", json={"label": "Okapi"})
    service.post(f"{corpus_of(service, model)}/delete", filter={"hour": 1})
    assert topics(service, model) == [["Okapi", [], []]]


def test_a_term_takes_a_spelling_that_remains_and_a_phrase_needs_its_words_together(service):
    texts = ["Refunding wire", "Refunding wire", "wire lost. Refunds", "wire lost, refund"]
    model = service.fit(documents=[*texts, "wire, lost"], n_clusters=1, language="en")
    [[_, terms, phrases]] = topics(service, model)
    assert set(phrases) == {"Refunding wire", "wire lost"}
    service.post(f"{corpus_of(service, model)}/delete", ids=["0", "1"])
    [[label, *listed]] = topics(service, model)
    assert listed == [[term.replace("Refunding", "Refunds") for term in terms], ["wire lost"]]
    assert set(label.replace(",", "").split()) <= {"Refunds", "wire", "lost"}

    service.post(f"{corpus_of(service, model)}/delete", ids=["2", "3"])
    job = service.wait(service.post(f"{model}/updates", documents=["refunded"]))
    assert topics(service, model)[0][2] == []
    for path in (model, f"/v1/models/{job['model']}"):
        assert set(service.get(f"{path}/centroids")["terms"]) == {"refunded", "wire", "lost"}


def test_a_bag_of_words_loses_the_terms_that_only_deleted_rows_count(service):
    counts = "2\n4\n5\n1 1 9\n1 2 8\n2 2 3\n2 3 2\n2 4 1\n"
    bag = zipped({"docword.m.txt": counts, "vocab.m.txt": "okapi\nParis, Texas\ntide\nriver"})
    model = service.fit(corpus=service.upload(bag, "application/zip")["id"], n_clusters=1)
    assert topics(service, model)[0][0] == "Paris, Texas, okapi, tide"
    service.post(f"{corpus_of(service, model)}/delete", ids=["0"])
    left = ["Paris, Texas", "tide", "river"]
    assert topics(service, model) == [[", ".join(left), left, []]]
    assert service.get(f"{model}/centroids")["terms"] == ["", *left]


def test_a_label_is_made_up_from_the_terms_that_remain():
    topic = Topic("okapi sale, card, fee", ["okapi", "card", "cards", "fee", "sale", "late"], [])
    assert topic.respelled({"okapi": "", "okapi sale": ""}).label == "card, fee, sale"


@pytest.fixture(scope="module")
def drawn():
    """Texts of words that are each their own stem, and their model."""
    rng = np.random.default_rng(0)
    words = [f"w{n}x" for n in range(60)]
    texts = [" ".join(words[n % 3 + 3 * (z % 20)] for z in rng.zipf(1.5, 4)) for n in range(1500)]
    options = ModelOptions.of(n_clusters=3, language="en")
    return texts, LocalModel.fit([formats.from_objects(texts)], options).loaded


def without(model, rows):
    live = model.snapshot.live.copy()
    live[rows] = False
    return model.advanced_to(replace(model.features, snapshot=replace(model.snapshot, live=live)))


def test_what_stays_is_what_some_live_text_has_whatever_the_order_of_deletions(drawn):
    texts, fitted = drawn
    model, order = fitted, np.random.default_rng(1).permutation(len(texts))
    for n_deleted in (1, 700, 1300, 1450, 1480, 1495, 1499, 1500):
        model = without(model, order[:n_deleted])
        live = "|".join(f" {texts[row]} " for row in order[n_deleted:])
        for topic, whole in zip(model.topics, fitted.topics, strict=True):
            assert topic.terms == [term for term in whole.terms if f" {term} " in live]
            assert topic.phrases == [phrase for phrase in whole.phrases if f" {phrase} " in live]
            assert all(f" {part} " in live for part in topic.label_parts)
        assert model.topics == without(fitted, order[:n_deleted]).topics


def test_only_the_deletion_of_a_witness_reads_texts_and_then_few(drawn, monkeypatch):
    (texts, model), n_read, table_at = drawn, [], Snapshot.table_at
    monkeypatch.setattr(
        Snapshot, "table_at", lambda *given: n_read.append(len(given[1])) or table_at(*given)
    )
    model = without(model, [])
    assert n_read == []
    model = without(model, [0])
    n_read.clear()
    model = without(model, [1])
    assert n_read == []
    without(model, model.live_topics.witnesses.rows[:1])
    assert 0 < sum(n_read) < len(texts) / 10
