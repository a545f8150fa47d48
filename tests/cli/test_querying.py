import json

import numpy as np
import pytest
from tests.service.support import random_rows

from spherule import Client

ROWS = random_rows(50, 8)


@pytest.fixture
def model(service, monkeypatch):
    monkeypatch.setenv("SPHERULE_URL", service.url)
    return Client().cluster(ROWS, 4)


def test_vectors_come_from_a_file(spherule, model):
    np.save("queries.npy", ROWS[:5])
    assigned = json.loads(spherule("assign", model.id, "--file", "queries.npy", "--json").out)
    assert assigned == model.assign(ROWS[:5])
    found = spherule("search", model.id, "--file", "queries.npy", "--top-k", 1)
    best = (ROWS[:5] @ ROWS.T).argmax(axis=1)
    assert [int(line.split()[3]) for line in found.out.splitlines()[1:]] == list(best)


def test_errors_name_their_cause(spherule, model):
    assert "either" in spherule("assign", model.id).err
    assert "absent" in spherule("assign", "absent", "a text").err
    assert "not JSON" in spherule("search", model.id, "a text", "--filter", "{").err
