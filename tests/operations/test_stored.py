"""Data that an earlier commit stored still opens. scripts/make_stored_fixture.py made it."""

import subprocess
import zipfile
from pathlib import Path

import orjson
import pytest
from bench.service import SPHERULE, Service

from spherule.service.disk import FORMAT_VERSION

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


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_data_gives_the_replies_that_it_gave(tmp_path, version):
    fixture = FOLDER / f"version-{version}.zip"
    service = Service(tmp_path, SPHERULE_JOB_RETENTION_SECONDS=10**10)
    command = [*SPHERULE, "restore", fixture, "--data-dir", service.data_dir]
    subprocess.run(command, env=service.environment, check=True)
    with zipfile.ZipFile(fixture) as archive:
        exchanges = orjson.loads(archive.read("exchanges.json"))
    with service:
        for exchange in exchanges:
            reply = service.http.request(**exchange["request"]).raise_for_status().json()
            assert_holds(reply, exchange["reply"], exchange["request"]["url"])
        for model in list(service.items("/v1/models")):
            assert service.get(service.fit(from_model=model["id"], corpus=model["corpus"]))[
                "changes"
            ]
