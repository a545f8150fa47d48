import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from bench import parts
from bench.service import Service, wait_until
from prometheus_client.parser import text_string_to_metric_families
from tests.service.support import NPY, TICKETS, npy, random_rows

from spherule.service.settings import Settings

ASSIGN = {"method": "POST", "route": "/v1/models/{model}/assign"}


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    folder = tmp_path_factory.mktemp("several")
    with Service(folder, "--api-processes", "2", "--workers", "2") as service:
        wait_until(lambda: service.log.read_text().count("Listening") == 2)
        yield service


@contextmanager
def answered_by(service, process):
    """Lend a client whose connection only that process can accept."""
    [other] = set(parts.find(service, "api")) - {process}
    other.suspend()
    try:
        with httpx.Client(base_url=service.url, timeout=60, trust_env=False) as http:
            yield http
    finally:
        other.resume()


def measure(service, name, **labels):
    families = text_string_to_metric_families(service.http.get("/metrics").text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"spherule_{name}" and labels.items() <= sample.labels.items()
    )


def test_processes_see_each_others_writes_and_share_their_metrics(several):
    model = several.fit(documents=TICKETS, n_clusters=2)
    corpus = f"/v1/corpora/{several.get(model)['corpus']}"
    for turn, process in enumerate(parts.find(several, "api") * 2):
        with answered_by(several, process) as http:
            clusters = http.get(f"{model}/clusters").json()["items"]
            assert sum(cluster["size"] for cluster in clusters) == len(TICKETS) + turn
            for path in (f"{corpus}/documents", f"{model}/assign"):
                http.post(path, json={"documents": ["a late parcel"]}).raise_for_status()

    wait_until(lambda: measure(several, "requests_total", **ASSIGN, status="200") == 4, 30)
    assert measure(several, "request_seconds_bucket", **ASSIGN, le="+Inf") == 4
    assert measure(several, "request_seconds_sum", **ASSIGN) > 0
    assert measure(several, "job_seconds_count", status="succeeded") == 1
    assert measure(several, "cache_events_total", event="load") >= 4
    assert measure(several, "queue_depth") == 0
    wait_until(lambda: measure(several, "workers") == 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the mappings in /proc")
def test_every_process_lets_go_of_a_deleted_corpus(several):
    def is_mapped(process):
        return corpus in Path(f"/proc/{process.pid}/maps").read_text()

    corpus = several.upload(npy(random_rows(2000, 1024)), NPY)["id"]
    model = several.fit(corpus=corpus, n_clusters=2)
    for process in (processes := parts.find(several, "api")):
        with answered_by(several, process) as http:
            assert http.get(f"{model}/clusters").is_success
        assert is_mapped(process)
    several.http.delete(f"/v1/corpora/{corpus}?cascade=true").raise_for_status()
    wait_until(lambda: not any(map(is_mapped, processes)), 30)


def test_the_log_ties_a_request_to_its_job(service):
    body, headers = {"documents": TICKETS, "n_clusters": 2}, {"X-Request-Id": "order-7"}
    response = service.http.post("/v1/jobs", json=body, headers=headers)
    job = response.json()["id"]

    def logged(**wanted):
        lines = map(json.loads, service.log.read_text().splitlines())
        return any(wanted.items() <= line.items() for line in lines)

    assert response.headers["x-request-id"] == "order-7"
    wait_until(lambda: logged(job=job, status="succeeded"))
    assert logged(request="order-7", message="POST /v1/jobs", status=202, created=job)
    odd = service.http.get("/healthz", headers={"X-Request-Id": "two words"})
    assert re.fullmatch("[0-9a-f]{16}", odd.headers["x-request-id"])


def test_the_docs_list_every_setting():
    page = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    listed = re.findall(r"^\| `SPHERULE_(\w+)` \|", page, re.MULTILINE)
    assert sorted(listed) == sorted(name.upper() for name in Settings.model_fields)
