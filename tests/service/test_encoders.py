"""Stored embeddings and their queries stay in one space, though the configuration changes."""

import numpy as np
import pytest
from bench.service import Service
from numpy.testing import assert_allclose
from tests.service.support import computed, corpus_of
from tests.text.encoders import MODELS, TEXTS, edit, unpack

from spherule.service.records import Corpus
from spherule.service.settings import Settings
from spherule.service.storage.store import Store


def drop_recipes(service, corpus_id):
    """As in stored format 1."""

    def change(transaction):
        corpus = transaction.get(Corpus, corpus_id)
        features = {key: one.but(recipe=None) for key, one in corpus.features.items()}
        transaction.put(corpus.but(features=features))

    Store(Settings(data_dir=service.data_dir, redis_url=None)).transact(change)


def assert_searches_as(name, service, model):
    rows = np.array(MODELS[name]["rows"])
    reply = service.post(f"{model}/search", queries=[TEXTS[0]], top_k=len(TEXTS))
    scores = {int(hit["id"]): hit["score"] for hit in reply["results"][0]}
    assert_allclose([scores[n] for n in range(len(TEXTS))], rows @ rows[0], atol=1e-4)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return unpack("mean", tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def service(tmp_path_factory, encoder):
    with Service(tmp_path_factory.mktemp("service"), SPHERULE_ENCODER=encoder) as running:
        yield running


@pytest.mark.parametrize("has_recipe", [True, False])
def test_embeddings_are_shared_only_under_one_recipe(service, encoder, has_recipe):
    edit(unpack("mean", encoder) / "sentence_bert_config.json", max_seq_length=40)
    corpus = service.post("/v1/corpora", documents=TEXTS)["id"]
    fit = {"corpus": corpus, "n_clusters": 2, "features": "embedding"}
    first = service.fit(**fit)
    if not has_recipe:
        drop_recipes(service, corpus)
    stored = set((service.data_dir / "corpora" / corpus).iterdir())
    refit = fit | {"from_model": service.get(first)["id"]}
    service.fit(**refit)
    assert set((service.data_dir / "corpora" / corpus).iterdir()) == stored

    unpack("layers", encoder)
    edit(encoder / "sentence_bert_config.json", max_seq_length=40)
    assert_searches_as("layers", service, service.fit(**fit))
    assert_searches_as("mean", service, first)
    error = service.wait(service.post("/v1/jobs", **refit))["error"]
    assert error["code"] == "invalid_option"
    assert "from_model" in error["detail"]


def test_duplicates_go_by_words_and_need_no_encoder(service, encoder):
    unpack("mean", encoder)
    texts = ["Please cancel order 48213", "Please do not cancel order 48213"]
    model = service.fit(documents=texts, n_clusters=1, features="embedding")
    later = ["Please cancel order 77120", "please cancel order 48213!"]
    service.post(f"{corpus_of(service, model)}/documents", documents=later)
    service.get(f"{model}/clusters")

    for graph in list(encoder.rglob("*.onnx")):
        graph.unlink()
    groups = computed(service, f"{model}/duplicates")
    assert groups == [{"keep": "0", "duplicates": [{"id": "3", "similarity": 1}]}]
