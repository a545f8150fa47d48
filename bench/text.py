"""Topic quality and speed on text, against scikit-learn's recipes, and the speed of reading files.

SPHERULE_BENCH_DATA=FOLDER python -m bench.text {quality,speed,embeddings,files} [CORPUS ...]
"""

import io
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa
import stopwordsiso
from pyarrow import csv, parquet
from sklearn.cluster import KMeans
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import normalized_mutual_info_score
from sklearn.preprocessing import normalize

from spherule import SphericalKMeans, TextVectorizer, formats
from spherule.text import SentenceEncoder

ENGLISH = ["bbc-text", "20newsgroups", "agnews-test", "banking77", "stackoverflow20k"]
CHARACTERS = {"analyzer": "char", "ngram_range": (1, 2)}
ANALYSERS = {
    "zh-thucnews-titles": CHARACTERS,
    "ja-livedoor": CHARACTERS,
    "de-10kgnad-test": {"stop_words": sorted(filter(str.isalpha, stopwordsiso.stopwords("de")))},
}
SEEDS = range(3)


def load(corpus):
    """Give the texts, their labels and how many labels there are."""
    batches = list(formats.read(Path(os.environ["SPHERULE_BENCH_DATA"], f"{corpus}.jsonl.xz")))
    texts = [text for batch in batches for text in batch.texts.to_pylist()]
    labels = [label for batch in batches for label in batch.metadata["label"].to_pylist()]
    return texts, labels, len(set(labels))


def recipe(corpus):
    analyser = ANALYSERS.get(corpus, {"stop_words": "english"})
    return TfidfVectorizer(sublinear_tf=True, min_df=2, max_df=0.5, **analyser)


def agreement(estimator, rows, labels):
    fits = (estimator(len(set(labels)), random_state=seed).fit(rows) for seed in SEEDS)
    return np.mean([normalized_mutual_info_score(labels, fit.labels_) for fit in fits])


def quality(corpora):
    print(f"{'NMI':20} {'spherule':>8} {'KMeans':>8} {'with SVD':>8}")
    scores = {}
    for corpus in corpora or [*ENGLISH, *ANALYSERS]:
        texts, labels, _ = load(corpus)
        rows = recipe(corpus).fit_transform(texts)
        reduced = normalize(TruncatedSVD(100, random_state=0).fit_transform(rows))
        scores[corpus] = [
            agreement(SphericalKMeans, TextVectorizer().fit_transform(texts), labels),
            agreement(KMeans, rows, labels),
            agreement(KMeans, reduced, labels),
        ]
        print(f"{corpus:20}", *(f"{score:8.3f}" for score in scores[corpus]), flush=True)
    if scores.keys() >= set(ENGLISH):
        means = np.mean([scores[corpus] for corpus in ENGLISH], axis=0)
        print(f"{'mean, English':20}", *(f"{score:8.3f}" for score in means))


def time_contender(name, corpus):
    """Give the seconds from texts to rows and from texts to labels, after a small warm-up."""
    texts, _, n_clusters = load(corpus)
    vectorizer, estimator = {
        "spherule": (TextVectorizer(), SphericalKMeans),
        "scikit-learn": (recipe(corpus), KMeans),
    }[name]
    estimator(2, random_state=0).fit(vectorizer.fit_transform(texts[:200]))
    started = time.perf_counter()
    rows = vectorizer.fit_transform(texts)
    to_rows = time.perf_counter() - started
    estimator(n_clusters, random_state=0).fit(rows)
    return to_rows, time.perf_counter() - started


def speed(corpora):
    for corpus in corpora or ["20newsgroups", "stackexchange-titles"]:
        seconds = []
        for name in ("spherule", "scikit-learn"):
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds.append(process.submit(time_contender, name, corpus).result())
        for goal, ours, theirs in zip(("rows", "labels"), *seconds, strict=True):
            print(f"{corpus} to {goal}: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.1f}x")


def embeddings(corpora):
    encoder = SentenceEncoder()
    for corpus in corpora or ["banking77", "clinc150"]:
        texts, labels, _ = load(corpus)
        started = time.perf_counter()
        rows = encoder.encode(texts)
        rate = len(texts) / (time.perf_counter() - started)
        # clinc150 labels its outliers "oos". They belong to no cluster, so both scores are shown.
        in_scope = np.array(labels) != "oos"
        print(
            f"{corpus}: NMI {agreement(SphericalKMeans, rows, labels):.3f}, without outliers "
            f"{agreement(SphericalKMeans, rows[in_scope], np.array(labels)[in_scope]):.3f}, "
            f"{rate:.0f} texts a second"
        )


def best_seconds(work):
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def files(corpora):
    vectors = np.random.default_rng(0).standard_normal((10_000, 384), np.float32)
    body = orjson.dumps([{"vector": vector} for vector in vectors.tolist()])
    parsing = best_seconds(lambda: orjson.loads(body))
    loading = best_seconds(lambda: formats.from_objects(formats.parse_json(body)))
    print(f"JSON vectors: {loading:.2f} s, of which orjson.loads takes {parsing:.2f} s")

    texts, labels, _ = load(corpora[0] if corpora else "stackexchange-titles")
    table = pa.table({"id": range(len(texts)), "text": texts, "label": labels})
    contents = {"vectors.json": body, "texts.json": orjson.dumps(table.to_pylist())}
    contents["texts.jsonl"] = b"\n".join(map(orjson.dumps, table.to_pylist()))
    for name, write in (("texts.csv", csv.write_csv), ("texts.parquet", parquet.write_table)):
        write(table, sink := io.BytesIO())
        contents[name] = sink.getvalue()
    with tempfile.TemporaryDirectory() as folder:
        for name, content in contents.items():
            (path := Path(folder, name)).write_bytes(content)
            seconds = best_seconds(lambda path=path: sum(map(len, formats.read(path))))
            print(f"{name}: {len(content) / 1e6:.0f} MB in {seconds:.2f} s")


if __name__ == "__main__":
    benchmarks = {
        benchmark.__name__: benchmark for benchmark in (quality, speed, embeddings, files)
    }
    benchmarks[sys.argv[1]](sys.argv[2:])
