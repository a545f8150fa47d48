import re
from pathlib import Path

import pytest
from tests.service.support import assert_problem

from spherule.options import ModelOptions
from spherule_app.application import openapi_file

OPENAPI = Path(__file__).parents[2] / "openapi" / "openapi.json"


def test_the_committed_openapi_file_is_current():
    mend = "Run: python -m spherule_app.application > openapi/openapi.json"
    assert OPENAPI.read_text() == openapi_file(), mend


def test_the_served_schema_is_whole_and_has_every_fit_option(service):
    response = service.http.get("/openapi.json")
    schemas = response.json()["components"]["schemas"]
    assert set(re.findall(r'#/components/schemas/([^"]+)', response.text)) <= set(schemas)
    assert set(ModelOptions.model_fields) < set(schemas["FitRequest"]["properties"])


def test_the_docs_page_loads_nothing_from_elsewhere(service):
    sources = re.findall(r'(?:src|href)="([^"]+)"', service.http.get("/docs").text)
    assert sources
    assert all(source.startswith("/") and service.http.get(source).is_success for source in sources)


@pytest.mark.parametrize(
    ("request_line", "body", "status", "code", "mentioning"),
    [
        ("GET /v2", "", 404, "not_found", "/v2"),
        ("PUT /v1/jobs", "", 405, "method_not_allowed", "PUT"),
        ("GET /v1/jobs/nothing", "", 404, "not_found", "nothing"),
        ("GET /v1/jobs?limit=10001", "", 422, "invalid_option", "limit"),
        ("GET /v1/jobs?limt=1", "", 422, "invalid_option", "limt"),
        ("GET /v1/jobs/any?wait=nan", "", 422, "invalid_option", "wait"),
        ("POST /v1/jobs", "[]", 422, "invalid_option", "object"),
        ("POST /v1/jobs", "{}", 422, "invalid_option", "corpus or documents"),
        ("POST /v1/jobs", '{"corpus": "none"}', 404, "not_found", "none"),
        ("POST /v1/jobs", '{"corpus": "\\ud800"}', 422, "invalid_option", "corpus"),
        ("POST /v1/jobs", '{"corpus": "c", "k": 2}', 422, "invalid_option", "'k'"),
        ("POST /v1/jobs", '{"corpus": "c", "tol": NaN}', 422, "invalid_option", "tol"),
        ("POST /v1/jobs", '{"corpus": "c", "init": "x"}', 422, "invalid_option", "k-means++"),
        ("POST /v1/jobs", '{"documents": []}', 422, "invalid_option", "documents"),
        ("POST /v1/jobs", '{"documents": [[1], [NaN]]}', 422, "invalid_rows", "row 1"),
        ("PUT /v1/aliases/a:b", '{"model": "m"}', 422, "invalid_option", "name"),
        ("PUT /v1/aliases/a", '{"model": "m"}', 404, "not_found", "'m'"),
    ],
)
def test_every_refusal_is_a_problem(service, request_line, body, status, code, mentioning):
    response = service.http.request(*request_line.split(), content=body)
    assert_problem(response, status, code, mentioning)
