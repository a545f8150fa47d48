"""The client's methods against a real service."""

import json
import re
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from bench.service import Service
from tests.service.support import random_rows
from typing_extensions import is_typeddict

from spherule import Client, errors, replies

ROOT = Path(__file__).parents[2]
OPENAPI = json.loads((ROOT / "openapi/openapi.json").read_text())
SCHEMA_NAMES = {"CorpusInfo": "Corpus", "JobInfo": "Job", "ModelInfo": "ModelState"}


def test_the_reply_types_have_the_fields_of_the_openapi_file():
    kinds = {name: kind for name, kind in vars(replies).items() if is_typeddict(kind)}
    for base in ("TypedDict", "ModelReply", "Included", "Details", "Named"):
        kinds.pop(base, None)
    for name, kind in kinds.items():
        schema = OPENAPI["components"]["schemas"][SCHEMA_NAMES.get(name, name)]
        assert kind.__annotations__.keys() == schema["properties"].keys(), name


def test_a_model_of_tickets(tickets):
    assert [cluster["size"] for cluster in tickets.clusters()] == [8, 8, 8]
    [assigned] = tickets.assign("My parcel is late", n_nearest=2)
    assert "parcel" in assigned["label"]
    assert tickets.rename(assigned["cluster"], "Delivery")["label"] == "Delivery"
    assert tickets.cluster(assigned["cluster"])["label"] == "Delivery"
    [hits] = tickets.search(["reset my password"], top_k=2, include=["text"])
    assert ["password" in hit["text"] for hit in hits] == [True, True]
    assert sorted(one["cluster"] for one in tickets.sample(6)) == [0, 0, 1, 1, 2, 2]
    assert len(tickets.hierarchy(2)["groups"]) == 2
    assert len(tickets.map(5)["clusters"]) == 3
    assert tickets.agreement("channel")["n_documents"] == 24
    assert tickets.table(include=["metadata"])["metadata.channel"][0].as_py() == "email"


def test_a_corpus_changes_and_its_model_follows(client, tickets):
    corpus = client.corpus(tickets.info()["corpus"])
    copy = corpus.document("T101")["text"]
    assert corpus.add([copy, "my parcel is lost"], ids=["copy", "lost"])["n_added"] == 2
    assert tickets.drift()["n_documents"] == 2
    [group] = tickets.duplicates()
    assert (group["keep"], group["duplicates"][0]["id"]) == ("T101", "copy")
    assert [pair["ids"] for pair in tickets.pairs(0.99)] == [["T101", "copy"]]
    assert len(list(tickets.assignments(dedup=0.97))) == len(tickets.table(dedup=0.98)) == 25
    assert corpus.set_metadata({"lost": {"channel": "phone"}}) == 1
    assert corpus.remove(filter={"channel": "phone"}) == 1
    assert corpus.purge("copy") == 1
    assert corpus.info()["n_documents"] == 24


def test_updates_refits_and_aliases(client, tickets):
    live = client.set_alias("client-tickets", tickets)
    frame = pd.DataFrame({"id": ["new"], "message": ["my parcel is lost"], "channel": ["phone"]})
    updated = live.update(frame, decay=0.5)
    assert client.corpus("client-tickets").document("new")["metadata"] == {"channel": "phone"}
    refitted = updated.refit()
    assert refitted.info()["changes"]["kept"] == [0, 1, 2]
    client.set_alias("client-tickets", refitted)
    assert live.info()["id"] == client.alias("client-tickets")["model"] == refitted.id
    with pytest.raises(errors.InUseError):
        refitted.delete()
    client.delete_alias("client-tickets")
    refitted.delete()
    assert refitted.id not in [model["id"] for model in client.models()]
    assert "client-tickets" not in [alias["id"] for alias in client.aliases()]


def test_lists_page_by_themselves(client, tickets, monkeypatch):
    monkeypatch.setattr("spherule.client.connection.PAGE_SIZE", 2)
    assert [one["id"] for one in tickets.assignments()] == [f"T{n}" for n in range(101, 125)]
    assert len(tickets.clusters()) == 3


def test_a_refused_or_failed_fit_raises_and_leaves_no_corpus(client):
    before = client.corpora()
    with pytest.raises(errors.InvalidOptionError, match="n_clutsers"):
        client.cluster(["red apples"], n_clutsers=1)
    with pytest.raises(errors.NoTermsError):
        client.cluster(["the of", "!!!"], 1)
    assert len(client.corpora()) == len(before)


def test_a_job_outlives_a_timeout_and_can_be_canceled(client):
    corpus = client.upload(random_rows(5000, 16))
    job = corpus.submit(50, algorithm="lloyd", n_init=100_000)
    try:
        with pytest.raises(TimeoutError):
            job.wait(timeout=0.05)
        assert client.job(job.id).info()["status"] in ("queued", "running")
    finally:
        job.cancel()
    with pytest.raises(errors.CanceledError):
        job.wait()
    assert job.id in [one["id"] for one in client.jobs()]


def test_keys_and_registered_shards(tmp_path, monkeypatch):
    (shards := tmp_path / "shards").mkdir()
    np.save(shards / "0.npy", rows := random_rows(20, 4))
    keys = {"SPHERULE_API_KEY": "all", "SPHERULE_QUERY_KEY": "ask"}
    with Service(tmp_path, SPHERULE_IMPORT_ROOTS=shards, **keys) as service:
        with pytest.raises(errors.UnauthorizedError):
            Client(service.url, "wrong").models()
        monkeypatch.setenv("SPHERULE_URL", service.url)
        monkeypatch.setenv("SPHERULE_API_KEY", "all")
        client = Client()
        assert client.is_ready()
        assert "spherule_workers" in client.metrics()
        model = client.register(str(shards), name="shards").fit(2)
        limited = Client(api_key="ask").model(model.id)
        assert len(limited.assign(rows)) == 20
        with pytest.raises(errors.ForbiddenError):
            limited.clusters()
    assert not client.is_ready()
    with pytest.raises(errors.UnavailableError, match=re.escape(service.url)):
        Client(n_retries=0).models()


class Unreliable(httpx.HTTPTransport):
    """Every request reaches the service, but the first reply to each is lost on its way back."""

    def __init__(self):
        super().__init__()
        self.lost = set()

    def handle_request(self, request):
        response = super().handle_request(request)
        if (key := request.headers["Idempotency-Key"]) in self.lost:
            return response
        self.lost.add(key)
        response.read()
        raise httpx.ReadError("The reply was lost.")


def test_a_lost_reply_has_no_second_effect(client, service, monkeypatch):
    monkeypatch.setattr("spherule.client.connection.FIRST_PAUSE_SECONDS", 0)
    n_corpora = len(client.corpora())
    unlucky = Client(service.url, transport=Unreliable())
    corpus = unlucky.upload(ROOT / "examples/tickets.csv")
    corpus.add(["a text without an id"])
    corpus.fit(3)
    assert corpus.info()["n_documents"] == 25
    assert len(client.corpora()) == n_corpora + 1
    assert [job["kind"] for job in client.jobs() if job["corpus"] == corpus.id].count("fit") == 1
    corpus.delete(cascade=True)
    assert len(client.corpora()) == n_corpora


def test_a_busy_service_is_asked_again_when_it_says(monkeypatch):
    monkeypatch.setattr("time.sleep", (pauses := []).append)
    statuses = iter([(503, {"Retry-After": "3"}), (502, {}), (404, {})])

    def answer(request):
        status, headers = next(statuses)
        return httpx.Response(status, headers=headers, text="<html>")

    with pytest.raises(errors.InternalError, match="404 Not Found, but not as spherule"):
        Client("http://127.0.0.1", transport=httpx.MockTransport(answer)).models()
    assert pauses == [3, 0.5]
