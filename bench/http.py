"""What the service adds to the library: `python -m bench.http [latency] [uploads] [appends]`.

The rows are the WordNet embeddings, less 1,000 that serve as queries. Round trips are timed on a
bare socket, since any HTTP client's own time would flatter the ratios.
"""

import io
import os
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from statistics import median

import numpy as np
import orjson
from bench import datasets
from bench.service import Service, wait_until

JSON, NPY = "application/json", "application/x-npy"
N_QUERIES, N_CLUSTERS = 1000, 256


class Wire:
    def __init__(self, service):
        self.address = service.http.base_url.host, service.http.base_url.port
        self.socket = socket.create_connection(self.address)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.replies = self.socket.makefile("rb")

    def seconds(self, path, body=b"", media_type=JSON):
        head = (
            f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: {self.address[0]}\r\n"
            f"Content-Type: {media_type}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        request = head.encode() + body
        started = time.perf_counter()
        self.socket.sendall(request)
        status, length = self.replies.readline(), 0
        while (line := self.replies.readline()).strip():
            if line.startswith(b"content-length"):
                length = int(line.partition(b":")[2])
        reply = self.replies.read(length)
        seconds = time.perf_counter() - started
        if not status.startswith(b"HTTP/1.1 2"):
            raise RuntimeError(reply)
        return seconds


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(name, ours, other_name, other):
    print(f"{name:<34}{ours * 1e3:10.3f} ms {ours / other:6.2f} x {other_name} ({other * 1e3:.3f})")


def indexed_model(service, rows):
    model = service.fit(corpus=service.upload(npy(rows), NPY)["id"], n_clusters=N_CLUSTERS)
    wait_until(lambda: service.get(model)["index"] == "ready")
    return model


def one_at_a_time(wire, path, key, queries):
    """Medians for the request and for /healthz, taken in alternating runs."""
    bodies = [orjson.dumps({key: [query]}, option=orjson.OPT_SERIALIZE_NUMPY) for query in queries]
    ours, health = [], []
    for start in range(0, len(bodies), 100):
        ours += [wire.seconds(path, body) for body in bodies[start : start + 100]]
        health += [wire.seconds("/healthz") for _ in range(100)]
    return median(ours), "/healthz", median(health)


def latency(service, rows, queries):
    from spherule.engine.fit import driver
    from spherule.engine.options import FitOptions
    from spherule.engine.search import Index

    model, wire, options = indexed_model(service, rows), Wire(service), {"n_clusters": N_CLUSTERS}
    corpus = service.get(model)["corpus"]
    compare("one assign", *one_at_a_time(wire, f"{model}/assign", "documents", queries))
    compare("one search", *one_at_a_time(wire, f"{model}/search", "queries", queries))

    def fit():
        return driver.fit(rows, FitOptions(**options))

    centroids, index, body = fit().centroids, Index.build(rows), npy(queries)
    for name, work in (("assign", centroids.assign), ("search", index.search)):
        ours = median(wire.seconds(f"{model}/{name}", body, NPY) for _ in range(7))
        library = median(timed(lambda work=work: work(queries)) for _ in range(7))
        compare(f"{name}, {N_QUERIES} rows as .npy", ours, "the library", library)
    job = median(timed(lambda: service.fit(corpus=corpus, **options)) for _ in range(3))
    compare("a job, from POST to succeeded", job, "the library", median(map(timed, [fit] * 3)))


def uploads(service, rows, queries):
    def write():
        with Path(service.data_dir.parent, "plain").open("wb") as file:
            file.write(binary)
            file.flush()
            os.fsync(file.fileno())

    wire, binary = Wire(service), npy(rows)
    text = orjson.dumps({"documents": rows[:20_000]}, option=orjson.OPT_SERIALIZE_NUMPY)
    for name, body, media_type, other_name, other in (
        (".npy", binary, NPY, "a synced write", write),
        ("JSON", text, JSON, "orjson.loads", lambda: orjson.loads(text)),
    ):
        ours = median(wire.seconds("/v1/corpora", body, media_type) for _ in range(3))
        label = f"upload, {len(body) / 1e6:.0f} MB of {name}"
        compare(label, ours, other_name, median(map(timed, [other] * 3)))
    for n_copies in (1, 10):
        peak = peak_memory(service, partial(upload_copies, service, rows, n_copies))
        print(
            f"the API's peak memory, in {n_copies * rows.nbytes / 1e6:.0f} MB: {peak / 1e6:.0f} MB"
        )


def upload_copies(service, rows, n_copies):
    shape = n_copies * len(rows), rows.shape[1]
    described = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), described)
    parts = (part.tobytes() for _ in range(n_copies) for part in np.array_split(rows, 200))
    service.upload(chain([header.getvalue()], parts), NPY)


def peak_memory(service, work):
    api, peak = service.api_process(), 0
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while not working.done():
            peak = max(peak, api.memory_info().rss)
            time.sleep(0.005)
        working.result()
    return peak


def appends(service, rows, queries):
    model, wire = indexed_model(service, rows[:-1000]), Wire(service)
    path = f"/v1/corpora/{service.get(model)['corpus']}/documents"
    before, *_ = one_at_a_time(wire, f"{model}/search", "queries", queries)
    writes = [wire.seconds(path, npy(row[None]), NPY) for row in rows[-1000:]]
    compare(
        "the last 100 of 1,000 appends", median(writes[-100:]), "the first", median(writes[:100])
    )
    after, *_ = one_at_a_time(wire, f"{model}/search", "queries", queries)
    compare("one search after them", after, "before", before)


def main():
    everything = datasets.dense("wordnet")
    everything = everything[np.random.default_rng(0).permutation(len(everything))]
    parts = {part.__name__: part for part in (latency, uploads, appends)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder, Service(folder) as service:
            parts[name](service, everything[N_QUERIES:], everything[:N_QUERIES])


if __name__ == "__main__":
    main()
