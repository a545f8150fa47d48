import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
from bench import parts
from bench.parts import redis_of
from bench.service import Service, free_port, wait_until
from redis import RedisError
from tests.service.support import NPY, TICKETS, assert_problem, corpus_of, npy, random_rows


def run_again(service):
    return subprocess.run(service.command, env=service.environment, capture_output=True, text=True)


def test_everything_is_there_after_a_restart_but_only_with_its_own_redis(tmp_path):
    def everything():
        lists = ["/v1/corpora", "/v1/jobs", "/v1/models", "/v1/aliases"]
        reads = [f"{model}/{part}" for part in ("clusters", "assignments", "centroids")]
        return [
            *map(service.get, lists + reads),
            service.post("/v1/models/live/assign", documents=[t["text"] for t in TICKETS]),
            service.post("/v1/models/live/search", queries=["parcel"]),
        ]

    with Service(tmp_path) as service:
        model = service.fit(documents=TICKETS, n_clusters=2)
        service.http.put("/v1/aliases/live", json={"model": service.get(model)["id"]})
        service.post(f"{corpus_of(service, model)}/documents", documents=["a late parcel"])
        before = everything()
        for stop in (signal.SIGKILL, signal.SIGINT) if sys.platform == "linux" else [signal.SIGINT]:
            assert service.stop(stop) == (0 if stop == signal.SIGINT else -stop)
            wait_until(lambda: not answers(service), 10)
            service.start()
            assert everything() == before
        assert service.stop() == 0
    assert "Traceback" not in service.log.read_text()

    shutil.rmtree(service.data_dir / "redis")
    files = sorted(service.data_dir.glob("[cm]*/**/*"))
    refused = run_again(service)
    assert (refused.returncode, "Nothing was changed" in refused.stderr) == (1, True)
    assert sorted(service.data_dir.glob("[cm]*/**/*")) == files != []


def answers(service):
    """Whether its API or its Redis is still there."""
    for ask in (lambda: service.http.get("/healthz"), redis_of(service).ping):
        with suppress(httpx.TransportError, RedisError):
            return ask()
    return False


def test_requests_get_503_while_a_given_redis_is_away(tmp_path):
    port = str(free_port())
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    command = [program, "--bind", "127.0.0.1", "--port", port, "--appendonly", "yes"]
    redis = subprocess.Popen(command, cwd=tmp_path)
    try:
        url = f"redis://127.0.0.1:{port}"
        with Service(tmp_path, "--redis-url", url) as service:
            assert "appendfsync always" in wait_until(service.log.read_text)
            corpus = service.post("/v1/corpora", documents=TICKETS)
            service.fit(corpus=corpus["id"], n_clusters=2)
            [worker] = parts.find(service, "worker")
            redis.terminate()
            redis.wait()
            for path in ("/readyz", "/v1/corpora", "/v1/models/any/clusters"):
                assert_problem(response := service.http.get(path), 503, "unavailable")
                assert response.headers["retry-after"]
            redis = subprocess.Popen(command, cwd=tmp_path)
            wait_until(lambda: service.http.get("/readyz").is_success)
            assert list(service.items("/v1/corpora")) == [corpus]
            service.fit(corpus=corpus["id"], n_clusters=2)
            assert parts.find(service, "worker") == [worker]
    finally:
        redis.kill()
        redis.wait()


def test_a_data_directory_serves_one_service(service):
    refused = run_again(service)
    assert (refused.returncode, "is using" in refused.stderr) == (1, True)
    service.get("/readyz")


def test_a_port_that_is_taken_is_named(service, tmp_path):
    command = [*service.command, "--data-dir", tmp_path]
    refused = subprocess.run(command, env=service.environment, capture_output=True, text=True)
    assert (refused.returncode, "--port" in refused.stderr) == (1, True)


def test_centroids_are_in_redis_in_chunks(service):
    rows = random_rows(600, 1024)
    model = service.fit(corpus=service.upload(npy(rows), NPY)["id"], n_clusters=600, init="random")
    chunks = redis_of(service).lrange(f"spherule:centroids:{service.get(model)['id']}", 0, -1)
    assert len(chunks) > 1
    assert max(map(len, chunks)) <= 4 << 20
    assigned = service.upload(npy(rows[-9:]), NPY, f"{model}/assign")["assignments"]
    assert [one["similarity"] for one in assigned] == pytest.approx([1] * 9, abs=1e-5)


def test_an_unknown_format_version_is_refused_by_name(service):
    corpus = service.post("/v1/corpora", documents=["text"])["id"]
    redis, key = redis_of(service), f"spherule:corpus:{corpus}"
    [manifest] = service.data_dir.glob(f"corpora/{corpus}/*/manifest.json")
    record, future = redis.get(key), b'{"format_version": 99}'
    redis.set(key, future)
    response = service.http.get(f"/v1/corpora/{corpus}")
    redis.set(key, record)
    assert_problem(response, 409, "unknown_version", "99")
    manifest.write_bytes(future)
    error = service.wait(service.post("/v1/jobs", corpus=corpus, n_clusters=1))["error"]
    assert (error["code"], "99" in error["detail"]) == ("unknown_version", True)
    service.http.delete(f"/v1/corpora/{corpus}").raise_for_status()


def test_help_loads_no_heavy_library():
    code = "import sys, spherule.cli; print({'numpy', 'numba', 'redis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
