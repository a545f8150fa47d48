"""What explaining a model costs over HTTP. Exits with 1 if a job is slower than it may be.

SPHERULE_BENCH_DATA=FOLDER python -m bench.explaining [CORPUS:N_CLUSTERS ...]

A job may take twice the library's fit, with its features, and one second. Each view is timed at
its first request. A corpus is named as in `bench.insights`.
"""

import sys
import tempfile

import orjson
from bench.http import NPY, npy, timed
from bench.insights import corpus, featured, fitted
from bench.service import Service, wait_until

CASES = "20newsgroups:20 stackoverflow20k:1000 wordnet-glosses+:256"


def uploaded(service, documents):
    if documents.ndim == 2:
        return service.upload(npy(documents), NPY)["id"]
    lines = b"\n".join(orjson.dumps({"text": text}) for text in documents)
    return service.upload(lines, "application/x-ndjson")["id"]


def measure(service, name, n_clusters):
    documents, models = corpus(name)[0], []
    request = {"corpus": uploaded(service, documents), "n_clusters": n_clusters}

    def job():
        seconds = timed(lambda: models.append(service.fit(**request)))
        wait_until(lambda: service.get(models[-1])["index"] == "ready")
        return seconds

    def view(path):
        if (response := service.http.get(f"{models[-1]}/{path}")).status_code == 202:
            service.wait(response.json())
            response = service.http.get(f"{models[-1]}/{path}")
        response.raise_for_status()

    ours = min(job(), job())
    library = min(timed(lambda: fitted(featured(documents)[0], n_clusters)) for _ in range(2))
    print(f"{name}, k={n_clusters}: job {ours:.2f} s, library {library:.2f} s")
    print("   ", {stage: round(s, 2) for stage, s in service.get(models[-1])["timings"].items()})
    view("drift")  # Loads the model.
    for path in ("clusters", "map", "hierarchy", "duplicates"):
        print(f"    {path} {timed(lambda path=path: view(path)):.2f} s")
    return ours <= 2 * library + 1


def main():
    cases = [case.split(":") for case in sys.argv[1:] or CASES.split()]
    with tempfile.TemporaryDirectory() as folder, Service(folder) as service:
        passed = [measure(service, name, int(n_clusters)) for name, n_clusters in cases]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
