"""The rows that the benchmarks run on. The data comes from the folder SPHERULE_BENCH_DATA.

What is slow to make is kept in SPHERULE_BENCH_CACHE (by default ~/.cache/spherule-bench).
"""

import gzip
import json
import lzma
import os
from pathlib import Path

import numpy as np
from scipy import io, sparse

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def data_file(name):
    return Path(os.environ["SPHERULE_BENCH_DATA"], name)


def texts(corpus):
    with lzma.open(data_file(f"{corpus}.jsonl.xz"), "rt") as lines:
        return [json.loads(line)["text"] for line in lines]


def unit(rows):
    from sklearn.preprocessing import normalize

    return normalize(rows.astype(np.float32, copy=False))


def mixture(n_rows, n_columns, n_groups, noise, seed=0):
    """Unit rows: one of some random directions, plus Gaussian noise of about length `noise`."""
    rng = np.random.default_rng(seed)
    centres = unit(rng.normal(size=(n_groups, n_columns)))
    rows = np.empty((n_rows, n_columns), np.float32)
    for block in np.array_split(rows, 1 + n_rows // 100_000):
        rng.standard_normal(dtype=np.float32, out=block)
        block *= noise / np.sqrt(n_columns)
        block += centres[rng.integers(n_groups, size=len(block))]
        block /= np.linalg.norm(block, axis=1, keepdims=True)
    return rows


def _wordnet():
    from spherule.text import SentenceEncoder

    return SentenceEncoder("Xenova/all-MiniLM-L6-v2").encode(texts("wordnet-glosses"))


def _fashion():
    files = (FASHION / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k"))
    pixels = b"".join(gzip.decompress(file.read_bytes())[16:] for file in files)
    return np.frombuffer(pixels, np.uint8).reshape(-1, 784)


def _million():
    """Each row blends one WordNet embedding with two others, as a sentence blends subjects."""
    source, rng = dense("wordnet"), np.random.default_rng(0)
    blocks = (rng.integers(len(source), size=(3, 50_000)) for _ in range(20))
    return np.vstack([unit(source[a] + 0.4 * source[b] + 0.4 * source[c]) for a, b, c in blocks])


def _wide():
    """WordNet embeddings through a random layer of 1,536 tanh units."""
    layer = np.random.default_rng(0).standard_normal((384, 1536), np.float32)
    return np.tanh(2 * dense("wordnet")[:60_000] @ layer)


def _by_topic():
    rows = dense("wordnet")
    return rows[np.argsort((rows @ rows[:50].T).argmax(axis=1))]


def _duplicates():
    rows = dense("wordnet")
    return rows[np.random.default_rng(0).zipf(1.2, len(rows)) % len(rows)]


def _tfidf(corpus):
    from sklearn.feature_extraction.text import TfidfVectorizer

    recipe = TfidfVectorizer(sublinear_tf=True, stop_words="english", min_df=2, max_df=0.5)
    return recipe.fit_transform(texts(corpus))


def _kos():
    documents, words, counts = np.loadtxt(data_file("docword.kos.txt.gz"), int, skiprows=3).T
    return sparse.coo_array((counts, (documents - 1, words - 1)))


DENSE = {
    "wordnet": _wordnet,
    "glove": lambda: np.load(data_file("glove-100k-50d.npy")),
    "fashion": _fashion,
    "million": _million,
    "wide": _wide,
    "wordnet-by-topic": _by_topic,
    "wordnet-duplicates": _duplicates,
    "wordnet-dominant": lambda: dense("wordnet") * np.r_[np.full(4, 20), np.ones(380)],
    "wordnet-301": lambda: dense("wordnet")[:, :301],
}
SPARSE = {
    "20newsgroups": lambda: _tfidf("20newsgroups"),
    "titles": lambda: _tfidf("stackexchange-titles"),
    "kos": _kos,
    "bbc": lambda: io.mmread(data_file("bbc.mtx.gz")),  # Its rows are terms, as in the paper.
}


def cached(name):
    folder = Path(os.environ.get("SPHERULE_BENCH_CACHE", Path.home() / ".cache/spherule-bench"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def dense(name):
    """Float32 rows, at the lengths that they come with."""
    if not (path := cached(f"{name}.npy")).exists():
        np.save(path, np.ascontiguousarray(DENSE[name](), np.float32))
    return np.load(path)


def mixture_file(**shape):
    """The path of a `.npy` file of `mixture`, made once."""
    if not (path := cached("-".join(map(str, ["mixture", *shape.values()])) + ".npy")).exists():
        np.save(path, mixture(**shape))
    return path


def load(name):
    """Float32 unit rows, dense or CSR."""
    if name in DENSE:
        return unit(dense(name))
    if not (path := cached(f"{name}.npz")).exists():
        rows = sparse.csr_array(SPARSE[name]())
        rows.sum_duplicates()
        rows.indices, rows.indptr = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
        sparse.save_npz(path, unit(rows), compressed=False)
    return sparse.load_npz(path)
