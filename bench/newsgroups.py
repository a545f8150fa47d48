"""20 Newsgroups through the service with k=20: its clusters' terms, and NMI against its labels.

SPHERULE_BENCH_DATA=FOLDER python -m bench.newsgroups
"""

import lzma
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from bench.service import Service
from sklearn.metrics import normalized_mutual_info_score

N_SEEDS = 3
TARGET_NMI = 0.47


def main():
    packed = Path(os.environ["SPHERULE_BENCH_DATA"], "20newsgroups.jsonl.xz").read_bytes()
    lines, scores = lzma.decompress(packed), []
    with tempfile.TemporaryDirectory() as folder, Service(folder) as service:
        service.fit(documents=[[1, 0], [0, 1]], n_clusters=2)  # Waits for the worker to start.
        started = time.perf_counter()
        corpus = service.upload(lines, "application/x-ndjson")
        print(f"{corpus['n_documents']} documents stored in {time.perf_counter() - started:.2f} s")
        for seed in range(N_SEEDS):
            started = time.perf_counter()
            model = service.fit(corpus=corpus["id"], n_clusters=20, random_state=seed)
            seconds = time.perf_counter() - started
            members = list(service.items(f"{model}/assignments", include="metadata", limit=10_000))
            truth = [member["metadata"]["label"] for member in members]
            found = [str(member["cluster"]) for member in members]
            scores.append(normalized_mutual_info_score(truth, found))
            print(f"seed {seed}: NMI {scores[-1]:.3f}, {seconds:.2f} s from POST to succeeded")
        for cluster in service.items(f"{model}/clusters"):
            print(f"{cluster['size']:6}  {' '.join(cluster['terms'])}")
    print(f"mean NMI {np.mean(scores):.3f} (target {TARGET_NMI})")
    return 0 if np.mean(scores) >= TARGET_NMI else 1


if __name__ == "__main__":
    sys.exit(main())
