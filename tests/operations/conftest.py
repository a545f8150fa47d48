import pytest
from bench.service import Service


@pytest.fixture(scope="session")
def import_root(tmp_path_factory):
    return tmp_path_factory.mktemp("imports")


@pytest.fixture(scope="session")
def large(tmp_path_factory, import_root):
    """A service that imports, and to which a megabyte is a large corpus."""
    settings = {"SPHERULE_IMPORT_ROOTS": import_root, "SPHERULE_SHARD_ABOVE_BYTES": 1 << 20}
    with Service(tmp_path_factory.mktemp("large"), **settings) as running:
        yield running
