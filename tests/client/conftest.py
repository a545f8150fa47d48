from pathlib import Path

import pytest

from spherule import Client

TICKETS = Path(__file__).parents[2] / "examples/tickets.csv"


@pytest.fixture(scope="module")
def client(service):
    with Client(service.url) as connected:
        yield connected


@pytest.fixture
def tickets(client):
    return client.cluster(TICKETS, 3)
