"""`spherule cluster -k 20` on 20 Newsgroups against the scikit-learn script, as whole processes.

SPHERULE_BENCH_DATA=FOLDER python -m bench.command [N_RUNS]

Both read the same JSON Lines file and print each cluster's size and terms. An untimed run of each
comes first: it compiles and caches, and writes the labels that the NMI is taken from.
"""

import json
import lzma
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench.datasets import data_file
from sklearn.metrics import normalized_mutual_info_score

SPHERULE = str(Path(sys.executable).with_name("spherule"))
TARGET_RATIO, TARGET_HELP_SECONDS = 0.5, 0.5
SCRIPT = """
import json, sys
from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer

texts = [json.loads(line)["text"] for line in open(sys.argv[1])]
vectorizer = TfidfVectorizer(sublinear_tf=True, stop_words="english", min_df=2, max_df=0.5)
model = KMeans(20, n_init=1, random_state=int(sys.argv[2])).fit(vectorizer.fit_transform(texts))
terms = vectorizer.get_feature_names_out()
for cluster, centroid in enumerate(model.cluster_centers_):
    print(cluster, (model.labels_ == cluster).sum(), *terms[centroid.argsort()[:-4:-1]])
if sys.argv[3:]:
    with open(sys.argv[3], "w") as file:
        file.writelines(json.dumps({"cluster": int(label)}) + "\\n" for label in model.labels_)
"""


def seconds_of(*command):
    # As in any installation, Python may keep its bytecode.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=environment)
    return time.perf_counter() - started


def column(path, name):
    with path.open() as lines:
        return [str(json.loads(line)[name]) for line in lines]


def main(n_runs=3):
    with tempfile.TemporaryDirectory() as folder:
        posts, labels = Path(folder, "posts.jsonl"), Path(folder, "labels.jsonl")
        posts.write_bytes(lzma.decompress(data_file("20newsgroups.jsonl.xz").read_bytes()))
        commands = {
            "spherule": ([SPHERULE, "cluster", posts, "-k", 20, "--random-state"], ["--output"]),
            "scikit-learn": ([sys.executable, "-c", SCRIPT, posts], []),
        }
        scores, times = {}, {name: [] for name in commands}
        for name, (command, writing) in commands.items():
            seconds_of(*command, 0, *writing, labels)
            found = column(labels, "cluster")
            scores[name] = normalized_mutual_info_score(column(posts, "label"), found)
        for seed in range(n_runs):
            for name, (command, _) in commands.items():
                times[name].append(seconds_of(*command, seed))
    for name, runs in times.items():
        each = " ".join(f"{seconds:.2f}" for seconds in runs)
        print(f"{name:13} {median(runs):.2f} s ({each}), NMI {scores[name]:.3f}")
    ratio = median(times["spherule"]) / median(times["scikit-learn"])
    helping = median(seconds_of(SPHERULE, "cluster", "--help") for _ in range(5))
    print(f"ratio {ratio:.2f} (target {TARGET_RATIO}); --help {helping:.2f} s")
    return 0 if ratio <= TARGET_RATIO and helping < TARGET_HELP_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
