"""`kill -9` parts of a service under load, then hold it to a record of what it acknowledged.

python -m bench.kills [--kills 200] [--seed 0] [--lease 10]

The seed fixes the writes, the victims and the pauses. Where each kill lands is up to the machine.
"""

import argparse
import itertools
import random
import signal
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psutil
from bench import parts
from bench.service import PATIENCE_SECONDS, Service, wait_until

VICTIMS = ("api", "worker", "job", "redis", "everything")
N_COLUMNS = 16
N_FIT_SEEDS = 2
WRITES_PER_CORPUS = 40
TARGET_SECONDS = 20


def send(service, method, path, **request):
    """Send a request until it is answered, as a careful client would."""
    headers = {"Idempotency-Key": uuid.uuid4().hex}
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            response = service.http.request(method, path, headers=headers, **request)
            if response.is_success or response.json()["code"] == "already_applied":
                return response.json()
            if response.status_code != 503:
                raise RuntimeError(f"{method} {path}: {response.text}")
        time.sleep(0.05)
    raise TimeoutError(f"{method} {path} was never answered.")


def random_vector(rng):
    return [rng.randrange(1, 1000) * rng.choice((-1, 1)) for _ in range(N_COLUMNS)]


class Trial:
    def __init__(self, service, seed):
        self.service, self.seed = service, seed
        self.is_over = threading.Event()
        self.corpora, self.jobs, self.ended, self.n_writes = {}, {}, [], 0
        self.kills, self.recoveries = Counter(), []
        rng = random.Random(seed)
        self.queries = [random_vector(rng) for _ in range(3000)]
        self.fitted = service.post("/v1/corpora", documents=self.queries)["id"]
        self.undisturbed = [service.fit(**self._fit_request(n)) for n in range(N_FIT_SEEDS)]

    def _fit_request(self, seed):
        return {"corpus": self.fitted, "n_clusters": 30, "n_init": 20, "random_state": seed}

    def write(self):
        rng = random.Random(self.seed)
        while not self.is_over.wait(0.05):
            names = [f"d{n}" for n in rng.sample(range(30), 5)]
            vectors = {name: random_vector(rng) for name in names}
            body = {"documents": [{"id": name, "vector": v} for name, v in vectors.items()]}
            if self.n_writes % WRITES_PER_CORPUS == 0:
                corpus = send(self.service, "POST", "/v1/corpora", json=body)["id"]
                self.corpora[corpus] = vectors
            elif rng.random() < 0.25:
                send(self.service, "POST", f"/v1/corpora/{corpus}/delete", json={"ids": names})
                self.corpora[corpus] = {
                    name: v for name, v in self.corpora[corpus].items() if name not in names
                }
            else:
                # It has no id, so a write that took effect twice would show as one too many.
                body["documents"].append(extra := random_vector(rng))
                send(self.service, "POST", f"/v1/corpora/{corpus}/documents", json=body)
                n_counted = sum(name.isdigit() for name in self.corpora[corpus])
                self.corpora[corpus] |= vectors | {str(n_counted): extra}
            self.n_writes += 1

    def fit(self):
        for seed in itertools.cycle(range(N_FIT_SEEDS)):
            job = send(self.service, "POST", "/v1/jobs", json=self._fit_request(seed))
            self.jobs[job["id"]] = seed
            while not job["finished_at"]:
                job = self._read_job(job["id"], wait=5)
            if self.is_over.is_set():
                return

    def query(self):
        path, body = f"{self.undisturbed[0]}/assign", {"documents": self.queries[:3]}
        expected = send(self.service, "POST", path, json=body)
        while not self.is_over.wait(0.1):
            if (answer := send(self.service, "POST", path, json=body)) != expected:
                raise RuntimeError(f"An assignment changed from {expected} to {answer}.")

    def kill(self, n_kills, clients):
        rng = random.Random(self.seed)
        victims = list(itertools.islice(itertools.cycle(VICTIMS), n_kills))
        rng.shuffle(victims)
        for victim in victims:
            time.sleep(rng.uniform(0, 0.5))
            if any(client.done() for client in clients):
                return
            job = self._read_job(wait_until(lambda: list(self.jobs))[-1])
            wait_until(lambda victim=victim: self._strike(victim))
            killed = time.monotonic()
            self.kills[victim] += 1
            if victim == "everything":
                self.service.start()
            send(self.service, "GET", "/readyz")
            if job["status"] == "running":
                wait_until(lambda job=job: self._has_moved_on(job))
                self.recoveries.append(time.monotonic() - killed)

    def _strike(self, victim):
        if victim == "everything":
            return self.service.stop(signal.SIGKILL)
        with suppress(psutil.NoSuchProcess):
            for process in parts.find(self.service, victim):
                process.kill()
                return True
        return False

    def _read_job(self, job_id, **query):
        return send(self.service, "GET", f"/v1/jobs/{job_id}", params=query)

    def _has_moved_on(self, job):
        now = self._read_job(job["id"], wait=0.1)
        return now["finished_at"] or now["n_attempts"] > job["n_attempts"]

    def faults(self):
        """Each way in which the service differs from the record."""
        service = self.service
        stored = {corpus["id"]: corpus for corpus in service.items("/v1/corpora")}
        if stored.keys() != {self.fitted, *self.corpora}:
            yield f"Lost or doubled corpora: {stored.keys() ^ {self.fitted, *self.corpora}}"
        for corpus, vectors in self.corpora.items():
            if stored[corpus]["n_documents"] != len(vectors):
                yield f"{corpus} has {stored[corpus]['n_documents']} documents, not {len(vectors)}."
            for name, vector in vectors.items():
                reply = service.http.get(f"/v1/corpora/{corpus}/documents/{name}").json()
                if reply.get("vector") != vector:
                    yield f"{name} of {corpus} is {reply}, not {vector}."
        models = {f"/v1/models/{model['id']}" for model in service.items("/v1/models")}
        models -= set(self.undisturbed)
        expected = [self._contents(model) for model in self.undisturbed]
        for job_id, seed in self.jobs.items():
            job = service.get(f"/v1/jobs/{job_id}")
            models.discard(model := f"/v1/models/{job['model']}")
            if job["status"] == "succeeded":
                if self._contents(model) != expected[seed]:
                    yield f"{job_id} gave another model than an undisturbed fit does."
            elif (job["error"]["code"], job["n_attempts"]) != ("worker_lost", 3):
                yield f"{job_id} ended as {job}."
        if models:
            yield f"Models of no acknowledged job: {models}"

    def _contents(self, model):
        labels = self.service.http.get(f"{model}/assignments", headers={"Accept": "text/csv"})
        return self.service.get(f"{model}/centroids")["centroids"], labels.text


def run(folder, n_kills, seed, lease_seconds):
    """Returns the trial, and its faults."""
    # Early erasure has compaction running too when the kills land.
    settings = {"SPHERULE_LEASE_SECONDS": lease_seconds, "SPHERULE_ERASE_AFTER_SECONDS": 5}
    with Service(folder, **settings) as service:
        trial = Trial(service, seed)
        with ThreadPoolExecutor() as pool:
            clients = [pool.submit(client) for client in (trial.write, trial.fit, trial.query)]
            try:
                trial.kill(n_kills, clients)
            finally:
                trial.is_over.set()
        for client in clients:
            client.result()
        trial.ended = [service.get(f"/v1/jobs/{job}") for job in trial.jobs]
        return trial, list(trial.faults())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lease", type=int, default=10, help="SPHERULE_LEASE_SECONDS")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trial, faults = run(folder, given.kills, given.seed, given.lease)
    outcomes = Counter(f"{job['status']} at try {job['n_attempts']}" for job in trial.ended)
    slowest = max(trial.recoveries, default=0)
    print(f"kills: {dict(trial.kills)}")
    print(f"acknowledged: {trial.n_writes} writes to {len(trial.corpora)} corpora")
    print(f"jobs: {dict(outcomes)}")
    print(f"a running job ended or ran again within {slowest:.1f} s (target {TARGET_SECONDS} s)")
    print(f"faults: {len(faults)}", *faults, sep="\n")
    return 1 if faults or slowest > TARGET_SECONDS else 0


if __name__ == "__main__":
    sys.exit(main())
