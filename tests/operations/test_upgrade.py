"""Jobs that an earlier release left in the queue."""

from bench.service import Service
from tests.service.support import TICKETS

from spherule.service.records import Job
from spherule.service.settings import Settings
from spherule.service.storage import jobs
from spherule.service.storage.store import Store

RELEASED_RUNNER = "spherule.service.runner.run_job"


def test_a_job_queued_by_the_release_runs_after_an_upgrade(tmp_path):
    with Service(tmp_path, "--workers", "0") as service:
        job = service.post("/v1/jobs", documents=TICKETS, n_clusters=2)
        store = Store(Settings(data_dir=service.data_dir, redis_url=None))
        entry = jobs.open_queue(store).fetch_job(store.get(Job, job["id"]).token)
        assert entry.func_name == RELEASED_RUNNER
    with Service(tmp_path) as service:
        job = service.wait(job)
    assert (job["status"], job["n_attempts"]) == ("succeeded", 1)
