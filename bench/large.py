"""A corpus four times the worker's memory, through the service: fit, index, refit, update, search.

python -m bench.large [MILLIONS_OF_ROWS]      10 or 20. Linux only.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
from bench import datasets, parts
from bench.methods import WORKLOAD
from bench.service import Service, wait_until
from bench.shards import MEMORY_CAP, K
from bench.timing import header, row, timed

N_QUERIES, TOP_K = 100, 10
PATIENCE_SECONDS = 1800


def measure(service, step, work):
    """Print the seconds of some work, and the most that processes held beside mapped files."""
    started, peaks = time.perf_counter(), {"job": 0, "api": 0}
    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(work)
        while not result.done():
            for part, peak in peaks.items():
                with suppress(psutil.NoSuchProcess):
                    usages = [process.memory_info() for process in parts.find(service, part)]
                    peaks[part] = max([peak, *(usage.rss - usage.shared for usage in usages)])
            time.sleep(0.05)
    megabytes = (f"{peak / 1e6:,.0f}" if peak else "" for peak in peaks.values())
    row(step, f"{time.perf_counter() - started:.1f}", *megabytes)
    return result.result()


def ended(service, job):
    job = wait_until(lambda: (now := service.wait(job))["finished_at"] and now, PATIENCE_SECONDS)
    if job["status"] != "succeeded":
        raise RuntimeError(f"{job}\n{service.log.read_text()[-3000:]}")
    return job


def true_hits(rows, queries):
    best, found = np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
    for first in range(0, len(rows), 250_000):
        scores = queries @ rows[first : first + 250_000].T
        places = np.argpartition(scores, -TOP_K)[:, -TOP_K:]
        best = np.hstack([best, np.take_along_axis(scores, places, 1)])
        found = np.hstack([found, first + places])
    return np.take_along_axis(found, np.argsort(best)[:, -TOP_K:], 1)


def report_search(service, model, rows):
    rng = np.random.default_rng(1)
    queries = rows[rng.integers(len(rows), size=N_QUERIES)]
    queries += 0.5 * queries.std() * rng.standard_normal(queries.shape, np.float32)
    truth = true_hits(rows, queries)

    def ask(number):
        reply = service.post(f"{model}/search", queries=[queries[number].tolist()], top_k=TOP_K)
        return np.isin([int(hit["id"]) for hit in reply["results"][0]], truth[number]).mean()

    ask(0)
    seconds, recalls = timed(ask, N_QUERIES, PATIENCE_SECONDS)
    print(f"One query takes {1000 * seconds:.1f} ms, at a recall of {np.mean(recalls):.3f}.")


def main(n_millions=20):
    path = datasets.mixture_file(**WORKLOAD | {"n_rows": int(n_millions) * 10**6}).resolve()
    rows = np.load(path, mmap_mode="r")
    settings = {
        "SPHERULE_IMPORT_ROOTS": path.parent,
        "SPHERULE_MAX_FIT_BYTES": MEMORY_CAP * 3 // 4,  # The default in a container of that size.
        "ARROW_DEFAULT_MEMORY_POOL": "system",  # Its own reserves a gigabyte, which the cap counts.
    }
    with tempfile.TemporaryDirectory() as folder, Service(folder, **settings) as service:
        service.fit(documents=rows[:100].tolist())
        [worker] = parts.find(service, "worker")
        worker.rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

        def run(path, **body):
            return ended(service, service.post(path, **body))["model"]

        def upkeep():
            return [job for job in service.items("/v1/jobs") if job["kind"] == "upkeep"]

        header(f"{n_millions} million x 100, k={K}", "Seconds", "The job's MB", "The API's MB")
        corpus = measure(service, "Register", lambda: service.post("/v1/corpora", source=path.name))
        model = measure(service, "Fit", lambda: run("/v1/jobs", corpus=corpus["id"], n_clusters=K))
        measure(service, "Index", lambda: ended(service, wait_until(upkeep)[0]))
        measure(service, "Refit", lambda: run("/v1/jobs", from_model=model))
        batch = (rows[:500] / 10).tolist()  # Too short to be among any query's hits.
        measure(service, "Update", lambda: run(f"/v1/models/{model}/updates", documents=batch))
        print(f"\nThe mean cosine is {service.get(f'/v1/models/{model}')['mean_similarity']:.4f}.")
        report_search(service, f"/v1/models/{model}", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
