"""64 clients assign and search while fits and large uploads run, and a probe asks `/healthz`.

python -m bench.load [--seconds 300] [--api-processes 1]
"""

import argparse
import asyncio
import io
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import orjson
from bench import parts
from bench.service import Service

N_CLIENTS = 64
N_COLUMNS = 384
N_SERVED, N_UPLOADED = 20_000, 200_000
TARGET_HEALTH_SECONDS = 0.1
TARGET_GROWTH = 1.1


def make_rows(n_rows, seed):
    rng = np.random.default_rng(seed)
    centres = rng.standard_normal((200, N_COLUMNS), np.float32)
    return centres[rng.integers(200, size=n_rows)] + rng.standard_normal(
        (n_rows, N_COLUMNS), np.float32
    )


def as_npy(rows):
    np.save(buffer := io.BytesIO(), rows)
    return buffer.getvalue()


async def converse(port, requests, deadline, pause=0.0):
    """One connection, in plain HTTP/1.1: a full client would take the cores from the service."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    answers = []
    while time.time() < deadline:
        name, request = requests[len(answers) % len(requests)]
        started = time.perf_counter()
        writer.write(request)
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        answers.append((name, int(head.split()[1]), time.perf_counter() - started))
        await asyncio.sleep(pause)
    writer.close()
    return answers


def encode(method, path, body=b""):
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    return path.rpartition("/")[2], head.encode() + body


def query(port, model, deadline):
    requests = [
        encode("POST", f"{model}/{action}", orjson.dumps({key: [row.tolist()]}))
        for row in make_rows(100, seed=0)
        for action, key in (("assign", "documents"), ("search", "queries"))
    ]

    async def together():
        turns = (requests[n:] + requests[:n] for n in range(N_CLIENTS))
        return await asyncio.gather(*(converse(port, turn, deadline) for turn in turns))

    return [answer for answers in asyncio.run(together()) for answer in answers]


def probe(port, deadline):
    return asyncio.run(converse(port, [encode("GET", "/healthz")], deadline, pause=0.02))


def keep_uploading(service, content, deadline):
    n_uploads = 0
    while time.time() < deadline:
        # In pieces, since httpx copies what is left of a body after each write.
        pieces = (content[at : at + (1 << 20)] for at in range(0, len(content), 1 << 20))
        corpus = service.upload(pieces, "application/x-npy")
        service.http.delete(f"/v1/corpora/{corpus['id']}").raise_for_status()
        n_uploads += 1
    return n_uploads


def keep_fitting(service, corpus, deadline):
    n_fits = 0
    while time.time() < deadline:
        service.http.delete(service.fit(corpus=corpus, n_clusters=256)).raise_for_status()
        n_fits += 1
    return n_fits


def watch_memory(service, deadline):
    """The API's own memory each half second, without the files that it maps."""
    samples = []
    while time.time() < deadline:
        usages = [process.memory_info() for process in parts.find(service, "api")]
        samples.append(sum(usage.rss - getattr(usage, "shared", 0) for usage in usages))
        time.sleep(0.5)
    return samples


def report(answers, seconds, memory):
    """Print the figures, and say whether they meet the targets."""
    times = defaultdict(list)
    for name, _, elapsed in answers:
        times[name].append(elapsed)
    for name, elapsed in times.items():
        median, slow = 1000 * np.percentile(elapsed, [50, 99])
        print(f"{name}: {len(elapsed) / seconds:.0f}/s, median {median:.1f} ms, p99 {slow:.1f} ms")
    errors = Counter(status for _, status, _ in answers if status != 200)
    peaks = [max(quarter) for quarter in np.array_split(memory, 4)]
    print(f"errors: {dict(errors)}")
    print("peak memory of the API in each quarter:", *(f"{peak >> 20} MiB" for peak in peaks))
    is_flat = peaks[-1] <= TARGET_GROWTH * max(peaks[:2])
    return not errors and is_flat and np.percentile(times["healthz"], 99) < TARGET_HEALTH_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--api-processes", default="1")
    given = parser.parse_args()
    large = as_npy(make_rows(N_UPLOADED, seed=1))
    with (
        tempfile.TemporaryDirectory() as folder,
        Service(folder, "--api-processes", given.api_processes) as service,
        ProcessPoolExecutor(2, get_context("spawn")) as processes,
        ThreadPoolExecutor() as threads,
    ):
        served = service.upload(as_npy(make_rows(N_SERVED, seed=0)), "application/x-npy")["id"]
        model = service.fit(corpus=served, n_clusters=100)
        service.post(f"{model}/search", queries=make_rows(1, seed=0).tolist())
        port, deadline = service.http.base_url.port, time.time() + given.seconds
        clients = processes.submit(query, port, model, deadline)
        health = processes.submit(probe, port, deadline)
        uploads = threads.submit(keep_uploading, service, large, deadline)
        fits = threads.submit(keep_fitting, service, served, deadline)
        memory = watch_memory(service, deadline)
        print(f"{fits.result()} fits, and {uploads.result()} uploads of {len(large) >> 20} MiB")
        return 0 if report(clients.result() + health.result(), given.seconds, memory) else 1


if __name__ == "__main__":
    sys.exit(main())
