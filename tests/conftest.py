import pytest
from bench.service import Service


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One real Redis, worker and API for every test that stops none of them."""
    limits = {"SPHERULE_MAX_JSON_BYTES": 1 << 20, "SPHERULE_MAX_REPLY_VALUES": 100_000}
    limits["SPHERULE_MAX_NESTING"] = 20
    with Service(tmp_path_factory.mktemp("service"), **limits) as running:
        yield running
