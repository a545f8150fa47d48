"""What happens to real processes when they are killed, stopped, or run out of something."""

import os
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
from bench import kills, parts
from bench.service import Service, wait_until
from tests.service.support import NPY, TICKETS, assert_problem, npy, random_rows

from spherule.service.settings import Settings
from spherule.service.storage import disk, jobs
from spherule.service.storage.store import Store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, prctl and prlimit")

OWN_MOUNTS = ["unshare", "--user", "--map-root-user", "--mount"]
# A worker that reads the kernel's counters from a file of the test's.
WORKER_WITH_COUNTERS = """
import pathlib, sys, spherule.service.processes, spherule_worker.__main__
spherule.service.processes.KERNEL_COUNTERS = pathlib.Path(sys.argv[1])
spherule_worker.__main__.main()
"""


def start_endless(service):
    corpus = service.upload(npy(random_rows(5_000, 16)), NPY)["id"]
    job = service.post("/v1/jobs", corpus=corpus, n_clusters=20, n_init=1_000_000)
    wait_until(lambda: service.get(f"/v1/jobs/{job['id']}")["progress"]["cost"])
    return job


def test_nothing_acknowledged_is_lost_to_kills(tmp_path):
    trial, faults = kills.run(tmp_path, len(kills.VICTIMS), seed=0, lease_seconds=3)
    assert faults == []
    assert set(trial.kills) == set(kills.VICTIMS)
    assert trial.n_writes > 0


def test_a_fit_goes_on_through_a_restart_of_redis_and_no_process_outlives_serve(tmp_path):
    with Service(tmp_path) as service:
        job = f"/v1/jobs/{start_endless(service)['id']}"
        [fitter], [redis] = parts.find(service, "job"), parts.find(service, "redis")
        redis.kill()
        wait_until(lambda: service.http.get("/readyz").is_success and not parts.is_alive(redis))
        progress = kills.send(service, "GET", job)["progress"]
        wait_until(lambda: service.get(job)["progress"] != progress)
        assert (parts.is_alive(fitter), service.get(job)["n_attempts"]) == (True, 1)

        family = psutil.Process(service.process.pid).children(recursive=True)
        assert len(family) == 4
        service.stop(signal.SIGKILL)
        wait_until(lambda: not any(map(parts.is_alive, family)), 10)


def test_progress_does_not_restart_a_transaction_but_the_end_of_a_job_does(service):
    store, job, n_runs = Store(Settings(data_dir=service.data_dir)), start_endless(service), 0
    path = f"/v1/jobs/{job['id']}"

    def change(rival, transaction):
        nonlocal n_runs
        if jobs.unfinished(transaction, job["corpus"]):
            rival()
        n_runs += 1

    def await_progress():
        before = service.get(path)["progress"]
        wait_until(lambda: n_runs or service.get(path)["progress"] != before)

    store.transact(partial(change, await_progress))
    store.transact(partial(change, lambda: service.post(f"{path}/cancel")))
    assert n_runs == 1 + 2


def test_sigterm_lets_an_upload_finish_and_refuses_new_clients(tmp_path):
    may_finish = threading.Event()

    def slow_lines():
        yield b'{"text": "first"}\n'
        may_finish.wait(60)
        yield b'{"text": "second"}\n'

    def is_refused():
        try:
            httpx.get(f"{service.url}/healthz", trust_env=False)
        except httpx.TransportError as error:
            return isinstance(error, httpx.ConnectError)

    with Service(tmp_path, "--workers", "0") as service, ThreadPoolExecutor() as pool:
        upload = pool.submit(service.upload, slow_lines(), "application/x-ndjson")
        wait_until(lambda: list(service.data_dir.glob("staging/*")))
        service.process.terminate()
        wait_until(is_refused, 15)
        may_finish.set()
        assert upload.result()["n_documents"] == 2
        assert service.process.wait(30) == 0


def test_a_job_that_runs_out_of_memory_says_so(tmp_path):
    counters = tmp_path / "vmstat"
    counters.write_text("oom_kill 0\n")
    with Service(tmp_path, "--workers", "0") as service:
        environment = service.environment | {"SPHERULE_DATA_DIR": str(service.data_dir)}
        worker = psutil.Popen(
            [sys.executable, "-c", WORKER_WITH_COUNTERS, counters], env=environment
        )
        try:
            killed = start_endless(service)
            counters.write_text("oom_kill 1\n")
            worker.children()[0].kill()
            killed = service.wait(killed)

            corpus = service.upload(npy(random_rows(4_000, 4_096)), NPY)["id"]
            limit = worker.memory_info().data + (48 << 20)
            worker.rlimit(resource.RLIMIT_DATA, (limit, resource.RLIM_INFINITY))
            refused = service.wait(
                service.post("/v1/jobs", corpus=corpus, n_clusters=4_000, init="random")
            )
            worker.rlimit(resource.RLIMIT_DATA, (resource.RLIM_INFINITY,) * 2)
            service.fit(documents=TICKETS, n_clusters=2)
        finally:
            worker.kill()
            worker.wait()
    for job in (killed, refused):
        assert (job["error"]["code"], job["n_attempts"]) == ("out_of_memory", 1)


def test_a_full_disk_is_named_and_leaves_nothing_half_stored(tmp_path):
    service = Service(tmp_path, "--workers", "0")
    service.data_dir.mkdir()
    mount = f'mount -t tmpfs -o size=48m tmpfs "{service.data_dir}" && exec "$@"'
    on_small_disk = [*OWN_MOUNTS, "sh", "-c", mount, "sh"]
    if subprocess.run(["env", *on_small_disk, "true"], capture_output=True).returncode:
        pytest.skip("A private mount needs user namespaces.")
    service.command[:0] = on_small_disk
    with service:
        data_dir = Path(f"/proc/{service.process.pid}/root{service.data_dir}")
        kept = service.post("/v1/corpora", documents=TICKETS)
        files, [redis] = sorted(data_dir.glob("corpora/**/*")), parts.find(service, "redis")
        # The first cannot be received, the second not converted, and the third takes the reserve.
        for megabytes, dtype in ((60, "f4"), (40, "f2"), (36, "f4")):
            content = npy(random_rows(1024 * megabytes, 256).astype(dtype))
            response = service.http.post("/v1/corpora", content=content)
            assert_problem(response, 507, "disk_full")
        assert parts.is_alive(redis)
        assert list(service.items("/v1/corpora")) == [kept]
        assert sorted(data_dir.glob("corpora/**/*")) == files
        assert not list(data_dir.glob("staging/*"))
        service.post("/v1/corpora", documents=TICKETS)


def test_only_staging_folders_without_a_living_owner_are_swept(tmp_path):
    with disk.staging(tmp_path) as in_use:
        (abandoned := in_use.with_name("abandoned")).mkdir()
        for folder in (in_use, abandoned):
            os.utime(folder, (0, 0))
        disk.sweep_staging(tmp_path)
        assert (in_use.exists(), abandoned.exists()) == (True, False)
