import json
import stat

import httpx
import pytest
from bench.service import Service
from pydantic import ValidationError
from tests.service.support import TICKETS, assert_problem

from spherule.service.admin.keys import with_api_key
from spherule.service.settings import Settings
from spherule_app.application import openapi_file

QUERY_KEY = "a-key-for-queries"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A query key alone has the service generate the other."""
    settings = {"SPHERULE_QUERY_KEY": QUERY_KEY, "SPHERULE_LOG_LEVEL": "debug"}
    with Service(tmp_path_factory.mktemp("guarded"), **settings) as service:
        service.key = (service.data_dir / "api-key").read_text().strip()
        service.http.headers.update(bearer(service.key))
        service.model = service.fit(documents=TICKETS, n_clusters=2)
        with httpx.Client(base_url=service.url, trust_env=False) as service.stranger:
            yield service


def operations():
    for path, methods in json.loads(openapi_file())["paths"].items():
        if path not in ("/", "/healthz", "/readyz"):
            yield from ((method, path) for method in methods)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_any_address_but_loopback_gets_a_private_and_lasting_key(host, tmp_path, caplog):
    settings = Settings(host=host, data_dir=tmp_path, api_key=None)
    key, path = with_api_key(settings).api_key.get_secret_value(), tmp_path / "api-key"
    assert len(key) >= 32
    assert (path.read_text().strip(), stat.S_IMODE(path.stat().st_mode)) == (key, 0o600)
    assert with_api_key(settings).api_key.get_secret_value() == key
    assert (f"cat {path}" in caplog.text, key in caplog.text) == (True, False)


@pytest.mark.parametrize(
    ("host", "key"), [("127.0.0.1", None), ("::1", None), ("localhost", None), ("0.0.0.0", "given")]
)
def test_no_key_is_generated_on_loopback_or_beside_a_given_one(host, key, tmp_path):
    settings = Settings(host=host, data_dir=tmp_path, api_key=key, query_key=None)
    assert with_api_key(settings) == settings
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("keys", [{"api_key": " "}, {"api_key": "same", "query_key": "same"}])
def test_keys_that_would_guard_nothing_are_refused(keys):
    with pytest.raises(ValidationError, match="must differ"):
        Settings(**keys)


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "shop.example"},
        {"Host": "127.0.0.1.example:8000"},
        {"Origin": "https://shop.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_without_a_key_another_site_cannot_drive_the_service(service, headers):
    before = list(service.items("/v1/corpora"))
    for method in ("GET", "POST"):
        response = service.http.request(method, "/v1/corpora", content="a text", headers=headers)
        assert_problem(response, 403, "forbidden")
    assert list(service.items("/v1/corpora")) == before


def test_without_a_key_its_own_pages_and_links_to_them_work(service):
    own_page = {"Origin": service.url, "Sec-Fetch-Site": "same-origin"}
    for headers in (own_page, {"Host": "localhost:8000"}, {"Host": "[::1]:8000"}):
        assert service.http.get("/v1/jobs", headers=headers).is_success
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert service.http.get("/docs", headers=link).is_success
    assert service.http.get("/docs", headers=link | {"Sec-Fetch-Dest": "iframe"}).status_code == 403


def test_every_route_but_health_and_docs_needs_the_key(guarded):
    for method, path in operations():
        for headers in ({}, bearer(guarded.key[:-1]), {"Authorization": "Bearer"}):
            response = guarded.stranger.request(method, path, headers=headers)
            assert_problem(response, 401, "unauthorized")
            assert response.headers["www-authenticate"] == "Bearer"
    for path in ("/healthz", "/readyz", "/docs", "/openapi.json"):
        assert guarded.stranger.get(path).is_success
    assert guarded.http.get("/v1/jobs", headers={"Host": "spherule.example"}).is_success


def test_the_query_key_only_assigns_and_searches(guarded):
    def ask(action, **body):
        path = f"{guarded.model}/{action}"
        return guarded.stranger.post(path, json=body, headers=bearer(QUERY_KEY))

    assert ask("assign", documents=["a late parcel"]).is_success
    assert ask("search", queries=["a late parcel"]).is_success
    assert_problem(ask("search", queries=["a late parcel"], include=["text"]), 403, "forbidden")
    for method, path in operations():
        if not path.endswith(("/assign", "/search")):
            response = guarded.stranger.request(method, path, headers=bearer(QUERY_KEY))
            assert_problem(response, 403, "forbidden")


def test_keys_stay_out_of_the_log_even_when_sent_in_the_wrong_place(guarded):
    guarded.stranger.get(f"/v1/jobs?key={guarded.key}")
    guarded.http.get(f"/v1/jobs/{QUERY_KEY}")
    guarded.get("/readyz")
    log = guarded.log.read_text() + guarded.http.get("/metrics").text
    assert "GET /v1/jobs/{job}" in log
    assert guarded.key not in log
    assert QUERY_KEY not in log
