"""Data that an earlier commit stored still opens. scripts/make_stored_fixture.py made it."""

import subprocess
import zipfile
from pathlib import Path

import orjson
import pytest
from bench.service import SPHERULE, Service

from spherule.cli import operating
from spherule.service.storage.disk import FORMAT_VERSION

FOLDER = Path(__file__).with_name("stored")
# Reads of today's code may choose these differently, from the same stored data.
DERIVED = {"exemplars", "nearest"}


def assert_holds(reply, expected, where):
    """A reply may have gained fields."""
    if isinstance(expected, dict):
        for key in expected.keys() - DERIVED:
            assert_holds(reply[key], expected[key], f"{where} {key}")
    elif isinstance(expected, list):
        assert len(reply) == len(expected), where
        for pair in zip(reply, expected, strict=True):
            assert_holds(*pair, where)
    else:
        assert reply == (pytest.approx(expected, abs=1e-5) if expected else expected), where


def restored(fixture, folder):
    service = Service(folder, SPHERULE_JOB_RETENTION_SECONDS=10**10)
    command = [*SPHERULE, "restore", fixture, "--data-dir", service.data_dir]
    subprocess.run(command, env=service.environment, check=True)
    return service


def assert_replies_hold(service, fixture):
    with zipfile.ZipFile(fixture) as archive:
        exchanges = orjson.loads(archive.read("exchanges.json"))
    for request, expected in map(dict.values, exchanges):
        if (response := service.http.request(**request)).status_code == 202:
            job = service.wait(response.json())  # The migration has dropped stored duplicates.
            assert job["status"] == "succeeded"
            if service.get(f"/v1/corpora/{job['corpus']}")["kind"] == "text":
                continue  # Version 1 misjudged those.
            response = service.http.request(**request)
        assert_holds(response.raise_for_status().json(), expected, request["url"])


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_data_gives_the_replies_that_it_gave(tmp_path, version):
    with restored(fixture := FOLDER / f"version-{version}.zip", tmp_path) as service:
        assert_replies_hold(service, fixture)
        for model in list(service.items("/v1/models")):
            refit = service.fit(from_model=model["id"], corpus=model["corpus"])
            assert service.get(refit)["changes"]


def test_a_start_gives_a_corpus_of_version_1_its_schema(tmp_path, monkeypatch):
    fixture, corpus = FOLDER / "version-1-export.zip", "/v1/corpora/export"
    # Without the migration that ends a restore, this leaves what version 1 left.
    monkeypatch.setattr("spherule.service.admin.startup.migrate", lambda store: None)
    service = Service(tmp_path)
    operating.restore(fixture, service.data_dir)
    with service:
        assert_replies_hold(service, fixture)
        found = service.get(corpus)
        assert (found["columns"]["text"], found["columns"]["id"]) == (["text"], "id")
        assert list(found["fields"].values()) == ["string", "timestamp", "timestamp", "string"]
        assert service.get(f"{corpus}/documents/1")["metadata"]["due"] == "2024-03-01"
        early = {"created": {"lt": "2024-01-31T00:00:00"}}
        assert service.post(f"{corpus}/delete", filter=early) == {"n_deleted": 1}

        later = "ticket_id,created,due,area,message\nT-4,2024-02-02,02/04/2024,5003,Lost my card\n"
        assert service.upload(later, "text/csv", f"{corpus}/documents")["ids"] == ["3"]
        assert service.get(corpus)["columns"]["text"] == ["message"]
        metadata = {"ticket_id": "T-4", "created": "2024-02-02", "due": "2024-04-02"}
        assert service.get(f"{corpus}/documents/3")["metadata"] == metadata | {"area": "5003"}
