"""A Redis that goes away, comes back empty, or loses a reply."""

import shutil
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
from bench import parts
from bench.service import SPHERULE, Service, free_port, wait_until
from redis import Redis
from tests.service.support import NPY, TICKETS, assert_problem, npy, random_rows


class OwnRedis:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()

    def start(self, name="kept"):
        (folder := self.folder / name).mkdir(exist_ok=True)
        program = shutil.which("redis-server") or shutil.which("valkey-server")
        options = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --appendfsync always"
        self.process = subprocess.Popen([program, *options.split()], cwd=folder)

    def stop(self):
        self.process.kill()
        self.process.wait()


class Relay(socketserver.BaseRequestHandler):
    """Passes a transaction that holds the server's `cue` on to Redis, but not its reply back."""

    def handle(self):
        is_cued, is_cut = False, threading.Event()

        def pass_replies(redis):
            with suppress(OSError):
                while (reply := redis.recv(1 << 16)) and not is_cut.is_set():
                    self.request.sendall(reply)
            with suppress(OSError):
                self.request.shutdown(socket.SHUT_RDWR)

        with suppress(OSError), socket.create_connection(self.server.target) as redis:
            threading.Thread(target=pass_replies, args=[redis], daemon=True).start()
            while command := self.request.recv(1 << 20):
                if self.server.cue and self.server.cue in command:
                    self.server.cue, is_cued = None, True
                if is_cued and b"EXEC" in command:
                    is_cut.set()
                redis.sendall(command)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outages")
    (redis := OwnRedis(folder)).start()
    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    relay.target, relay.cue, relay.daemon_threads = ("127.0.0.1", redis.port), None, True
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    try:
        url = f"redis://127.0.0.1:{relay.server_address[1]}"
        with Service(folder, "--redis-url", url) as running:
            running.redis, running.relay = redis, relay
            yield running
    finally:
        relay.shutdown()
        relay.server_close()
        redis.stop()


@contextmanager
def redis_away(service):
    service.redis.stop()
    try:
        yield
    finally:
        service.redis.stop()
        service.redis.start()
        wait_until(lambda: service.http.get("/readyz").is_success)


def folders(service):
    return {*service.data_dir.glob("corpora/*"), *service.data_dir.glob("*/*/segment_*")}


def test_a_command_with_the_wrong_redis_leaves_an_empty_service_its_own(service, tmp_path):
    manifest = service.data_dir / "installation" / "manifest.json"
    before, wrong = manifest.read_bytes(), f"redis://127.0.0.1:{service.redis.port}/1"
    options = ["--data-dir", service.data_dir, "--redis-url", wrong]
    refused = subprocess.run([*SPHERULE, "backup", tmp_path / "a.zip", *options])
    assert (refused.returncode, manifest.read_bytes()) == (1, before)


def test_an_upload_that_is_refused_for_want_of_redis_leaves_no_files(service):
    before = folders(service)
    with redis_away(service):
        response = service.http.post("/v1/corpora", json={"documents": TICKETS})
    assert_problem(response, 503, "unavailable")
    assert folders(service) == before


def test_an_empty_redis_takes_no_write_and_calls_nothing_deleted(service):
    corpus = f"/v1/corpora/{service.post('/v1/corpora', documents=TICKETS)['id']}"
    before = folders(service)
    with redis_away(service):
        service.redis.start("empty")
        wait_until(lambda: "lost its data" in service.http.get("/readyz").text)
        created = service.http.post("/v1/corpora", json={"documents": TICKETS})
        for response in (created, service.http.get(corpus)):
            assert_problem(response, 503, "unavailable", "lost its data")
    assert folders(service) == before
    assert service.get(f"{corpus}/documents/card-1")["text"] == TICKETS[0]["text"]


def test_a_fit_that_ends_meanwhile_waits_for_redis(service):
    corpus, models = (
        service.upload(npy(random_rows(900, 64)), NPY)["id"],
        service.data_dir / "models",
    )
    job = service.post("/v1/jobs", corpus=corpus, n_clusters=20, n_init=300)
    wait_until(lambda: service.get(f"/v1/jobs/{job['id']}")["progress"]["cost"])
    [fitter], before = parts.find(service, "job"), set(models.iterdir())
    with redis_away(service):
        [folder] = wait_until(lambda: set(models.iterdir()) - before)
        assert parts.is_alive(fitter)
    job = service.wait(job)
    assert (job["status"], job["n_attempts"], job["model"]) == ("succeeded", 1, folder.name)


def test_a_write_whose_reply_is_lost_happens_once(service):
    def counts():
        return [len(list(service.items(path))) for path in ("/v1/corpora", "/v1/jobs")]

    before, service.relay.cue = counts(), b"spherule:index:corpus"
    request = {"json": {"documents": TICKETS, "n_clusters": 2}, "headers": {"Idempotency-Key": "1"}}
    assert_problem(service.http.post("/v1/jobs", **request), 503, "unavailable", "may have")
    again = service.http.post("/v1/jobs", **request)
    assert service.wait(again.json())["status"] == "succeeded"
    assert counts() == [count + 1 for count in before]


def test_a_model_whose_reply_is_lost_keeps_its_files(service):
    service.relay.cue = b"spherule:centroids:"
    model = service.fit(documents=TICKETS, n_clusters=2)
    wait_until(lambda: not parts.find(service, "job"))
    assert service.relay.cue is None
    assert len(list(service.items(f"{model}/assignments"))) == len(TICKETS)


def test_a_write_that_redis_refuses_whole_leaves_no_files(service):
    before = folders(service)
    with Redis("127.0.0.1", service.redis.port) as redis:
        redis.config_set("maxmemory", 1)
        try:
            response = service.http.post("/v1/corpora", json={"documents": TICKETS})
        finally:
            redis.config_set("maxmemory", 0)
    assert_problem(response, 503, "unavailable", "Redis refused")
    assert folders(service) == before
