"""Fits of rows that are read from disk under a memory cap, and of rows that lie on Dask workers.

python -m bench.shards {disk,dask} ...      `dask` also needs dask-ml.
"""

import resource
import sys
import tracemalloc

import dask.array as da
import numpy as np
import psutil
from bench import datasets
from bench.fit import N_ITERATIONS, mean_cosine
from bench.methods import WORKLOAD
from bench.timing import alone, header, row, timed
from dask import delayed
from distributed import Client, LocalCluster, wait

from spherule import SphericalKMeans
from spherule.engine.fit.driver import fit
from spherule.engine.options import FitOptions

K = 100
MEMORY_CAP = 2 * 10**9
N_SHARDS = 16


def fit_file(path, k, capped):
    if capped:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    rows = np.load(path, mmap_mode="r" if capped else None)
    SphericalKMeans(k, random_state=0).fit(np.array(rows[:50_000]))
    seconds, [model] = timed(lambda seed: SphericalKMeans(k, random_state=seed).fit(rows), 1)
    tracemalloc.start()
    SphericalKMeans(k, random_state=0).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    return seconds, model.mean_similarity_, model.options_.algorithm, peak


def disk():
    path = datasets.mixture_file(**WORKLOAD | {"n_rows": 20_000_000})
    columns = "Algorithm", "Seconds", "Mean cosine", "Share of the gain", "MB allocated"
    header("20 million x 100, k=100", *columns)
    floor = alone(fit_file, path, 1, False)[1]
    results = {
        name: alone(fit_file, path, K, capped)
        for name, capped in (("In memory", False), ("Mapped, 2 GB cap", True))
    }
    for name, (seconds, quality, algorithm, peak) in results.items():
        share = (quality - floor) / (results["In memory"][1] - floor)
        figures = f"{seconds:.1f}", f"{quality:.4f}", f"{share:.1%}", f"{peak / 1e6:.0f}"
        row(name, f"`{algorithm}`", *figures)


def cluster_of(n_workers):
    on_loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, memory_limit=0, **on_loopback)


def read(path, first, end):
    return np.array(np.load(path, mmap_mode="r")[first:end])


def spread(path, n_rows, n_shards=N_SHARDS):
    """A Dask array whose blocks the workers have read for themselves."""
    size = n_rows // n_shards
    blocks = (delayed(read)(path, first, first + size) for first in range(0, n_rows, size))
    array = da.concatenate(
        [da.from_delayed(block, (size, 100), np.float32) for block in blocks]
    ).persist()
    wait(array)
    return array


def lloyd(rows, start, max_iter=N_ITERATIONS):
    options = FitOptions(algorithm="lloyd", max_iter=max_iter, tol=0)
    seconds, [model] = timed(lambda _: fit(rows, options, start=start), 1)
    return seconds, model


def bytes_per_pass(array, start):
    def sent(max_iter):
        before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        lloyd(array, start, max_iter)
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before

    # Now and then Dask also copies a shard to an idle worker.
    return np.median([(sent(4) - sent(1)) / 3 for _ in range(3)])


def dask():
    from dask_ml.cluster import KMeans

    path, n_rows = datasets.mixture_file(**WORKLOAD), 5_000_000
    rows = read(path, 0, n_rows)
    start = rows[:K]
    lloyd(rows[:50_000], start)
    header("5 million x 100, k=100, 20 iterations", "Seconds", "Mean cosine", "Labels that differ")
    seconds, local = lloyd(rows, start)
    row("Two local threads", f"{seconds:.1f}", f"{local.mean_similarity:.4f}", "")
    for n_workers in (1, 2):
        with cluster_of(n_workers) as cluster, Client(cluster):
            lloyd(spread(path, 160_000), start, 2)
            array = spread(path, n_rows)
            seconds, model = lloyd(array, start)
            row(
                f"{n_workers} one-thread worker(s)",
                f"{seconds:.1f}",
                f"{model.mean_similarity:.4f}",
                np.count_nonzero(model.labels != local.labels),
            )
            if n_workers == 2:
                theirs = KMeans(K, init=start, max_iter=N_ITERATIONS, tol=0)
                seconds, _ = timed(lambda _: theirs.fit(array).labels_.compute(), 1)  # noqa: B023
                row(
                    "dask-ml, 2 workers",
                    f"{seconds:.1f}",
                    f"{mean_cosine(rows, theirs.cluster_centers_):.4f}",
                    "",
                )
                header("Rows", "Shards", "MB sent in a pass")
                for size, n_shards in ((n_rows // 10, 16), (n_rows, 16), (n_rows, 160)):
                    sent = bytes_per_pass(spread(path, size, n_shards), start)
                    row(f"{size:,}", n_shards, f"{sent / 1e6:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (disk, dask)}
    for name in sys.argv[1:] or parts:
        parts[name]()
