"""Jobs, on a service without workers: each test starts and kills its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from bench.service import SPHERULE, Service, wait_until
from tests.service.support import NPY, TICKETS, assert_problem, npy, random_rows

from spherule.errors import InternalError
from spherule.service.records import Job
from spherule.service.settings import Settings
from spherule.service.storage import jobs
from spherule.service.storage.store import Store

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("idle")
    with Service(folder, "--workers", "0", SPHERULE_LEASE_SECONDS=3) as service:
        yield service


@pytest.fixture
def start_worker(idle):
    started = []

    def start():
        command = [*SPHERULE, "worker", "--data-dir", idle.data_dir]
        started.append(subprocess.Popen(command, env=idle.environment))
        return started[-1]

    yield start
    for job in idle.items("/v1/jobs"):
        idle.post(f"/v1/jobs/{job['id']}/cancel")
    for worker in started:
        worker.kill()
        worker.wait()


def submit_endless(service):
    corpus = service.upload(npy(random_rows(5_000, 16)), NPY)["id"]
    return service.post("/v1/jobs", corpus=corpus, n_clusters=20, n_init=1_000_000)


def state(service, job):
    job = service.get(f"/v1/jobs/{job['id']}")
    return job["status"], job["n_attempts"]


def horse_of(worker):
    children = Path(f"/proc/{worker.pid}/task/{worker.pid}/children")
    return int(wait_until(children.read_text))


def is_alive(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_a_fit_that_cannot_work_is_refused_and_leaves_no_corpus(service):
    before = list(service.items("/v1/corpora"))
    body = {"documents": [[1, 0], [2, 0], [3, 0], [0, 1]], "n_clusters": 5}
    assert_problem(service.http.post("/v1/jobs", json=body), 422, "too_few_rows", "5")
    assert list(service.items("/v1/corpora")) == before


def test_a_failed_job_says_why(service):
    job = service.wait(service.post("/v1/jobs", documents=["", "!!!"], n_clusters=2))
    assert (job["status"], job["error"]["code"], job["model"]) == ("failed", "no_terms", None)


def test_a_job_fits_the_revision_it_was_given_and_shows_later_writes(idle, start_worker):
    response = idle.http.post("/v1/jobs", json={"documents": [[1, 0]], "n_clusters": 1})
    job = idle.get(response.headers["location"], wait=0.05)
    assert (response.status_code, job["status"]) == (202, "queued")
    idle.post(f"/v1/corpora/{job['corpus']}/documents", documents=[[0, 1]])
    start_worker()
    model = f"/v1/models/{idle.wait(job)['model']}"
    assert idle.get(f"{model}/centroids")["centroids"] == [[1, 0]]
    assert idle.get(f"{model}/clusters")["items"][0]["size"] == 2


def test_cancel_stops_a_queued_or_running_job_and_frees_the_worker(idle, start_worker):
    queued, running = submit_endless(idle), submit_endless(idle)
    assert idle.post(f"/v1/jobs/{queued['id']}/cancel")["status"] == "canceled"
    start_worker()
    wait_until(lambda: idle.get(f"/v1/jobs/{running['id']}")["progress"]["cost"])
    idle.post(f"/v1/jobs/{running['id']}/cancel")
    idle.fit(documents=TICKETS, n_clusters=2)
    assert (state(idle, queued), state(idle, running)) == (("canceled", 0), ("canceled", 1))


@linux_only
def test_a_job_outlives_its_worker_but_not_without_end(idle, start_worker):
    models, job = list(idle.items("/v1/models")), submit_endless(idle)
    first = start_worker()
    horse = horse_of(first)
    second = start_worker()
    first.kill()
    wait_until(lambda: not is_alive(horse))
    for attempt in (2, 3):
        wait_until(lambda n=attempt: state(idle, job) == ("running", n))
        os.kill(horse_of(second), signal.SIGKILL)
    assert idle.wait(job)["error"]["code"] == "worker_lost"
    assert list(idle.items("/v1/models")) == models


def test_a_worker_that_is_asked_to_stop_hands_its_job_back(idle, start_worker):
    job, worker = submit_endless(idle), start_worker()
    wait_until(lambda: idle.get(f"/v1/jobs/{job['id']}")["progress"]["cost"])
    worker.terminate()
    assert worker.wait(30) == 0
    assert state(idle, job) == ("queued", 0)


def test_a_job_lost_between_queue_and_worker_is_queued_again_under_a_new_token(idle):
    store = Store(Settings(data_dir=idle.data_dir, redis_url=None))
    job = store.get(Job, idle.post("/v1/jobs", documents=[[1]], n_clusters=1)["id"])
    queue = jobs.open_queue(store)
    assert not jobs.recover(store, set())
    queue.remove(job.token)
    suspects = jobs.recover(store, set())
    assert store.get(Job, job.id) == job  # A live worker may be about to lease it.

    jobs.recover(store, suspects)
    assert store.get(Job, job.id).token in set(queue.job_ids) - {job.token}
    with pytest.raises(jobs.SupersededError):
        jobs.Attempt(store, job.id, job.token).fail(InternalError("late"))
    jobs.cancel(store, job.id)
