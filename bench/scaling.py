"""How fits scale down to a few rows, up to many, and across threads; and the speed of `predict`.

SPHERULE_BENCH_DATA=FOLDER python -m bench.scaling {small,predict,threads,growth} ...
"""

import sys
import time
from pathlib import Path

import numpy as np
from bench import datasets
from bench.methods import fit_timed
from bench.timing import alone, header, row, timed
from sklearn.cluster import KMeans

from spherule import SphericalKMeans
from spherule.engine.fit.driver import warm_up

SMALL = [
    (name, *size)
    for name in ("wordnet", "glove", "20newsgroups", "titles")
    for size in ((100, 4), (1000, 10), (5000, 20))
]


def small_fits(estimator):
    corpora = {name: datasets.load(name) for name, *_ in SMALL}

    def seconds(rows, k):
        return timed(lambda seed: estimator(k, random_state=seed).fit(rows), 15, 1)[0]

    return [seconds(corpora[name][:n_rows].copy(), k) for name, n_rows, k in SMALL * 2][
        len(SMALL) :
    ]


def small():
    header("Rows", "k", "spherule, ms", "scikit-learn, ms", "Ratio")
    for (name, n_rows, k), ours, theirs in zip(
        SMALL, alone(small_fits, SphericalKMeans), alone(small_fits, KMeans), strict=True
    ):
        row(
            f"{name}, {n_rows:,}",
            k,
            f"{1000 * ours:.1f}",
            f"{1000 * theirs:.1f}",
            f"{theirs / ours:.1f}x",
        )


def predict():
    header("Rows:k", "`predict`, ms", "NumPy, ms", "Ratio")
    for name, k in (
        ("wordnet", 20),
        ("wordnet", 256),
        ("wordnet", 1024),
        ("glove", 256),
        ("fashion", 256),
    ):
        rows = datasets.load(name)
        model = SphericalKMeans(k, random_state=0).fit(rows[: 20 * k])
        ours, _ = timed(lambda _: model.predict(rows))  # noqa: B023
        plain, _ = timed(lambda _: (rows @ model.cluster_centers_.T).argmax(axis=1))  # noqa: B023
        time.sleep(0.3)  # Until the BLAS threads stop spinning.
        row(f"{name}:{k}", f"{1000 * ours:.0f}", f"{1000 * plain:.0f}", f"{plain / ours:.1f}x")


def threads():
    header("Rows:k", "One thread, s", "Two, s", "Ratio")
    for name, k in (
        ("wordnet", 20),
        ("wordnet", 256),
        ("wordnet", 1024),
        ("glove", 256),
        ("20newsgroups", 20),
        ("20newsgroups", 200),
        ("titles", 171),
    ):
        rows = datasets.load(name)
        (one, [first, *_]), (two, [second, *_]) = (
            fit_timed(rows, k, 1 if name == "titles" else 3, n_threads=n) for n in (1, 2)
        )
        assert (first.labels_ == second.labels_).all()
        row(f"{name}:{k}", f"{one:.3f}", f"{two:.3f}", f"{one / two:.2f}x")


def status_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def footprint(name, n_rows, k):
    """The input's size, a fit's seconds, and the process's peak memory beside the input."""
    rows = datasets.load(name)[:n_rows].copy()
    size = rows.nbytes if isinstance(rows, np.ndarray) else rows.data.nbytes + rows.indices.nbytes
    warm_up()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    seconds, _ = fit_timed(rows, k, 1)
    return size, seconds, status_bytes("VmHWM") - size


def growth():
    header("Rows:k", "Input, MB", "Seconds", "Peak beside the input, MB")
    for case in (
        ("million", 100_000, 256),
        ("million", 1_000_000, 256),
        ("titles", 30_000, 171),
        ("titles", 300_000, 171),
        ("titles", 300_000, 2000),
    ):
        size, seconds, peak = alone(footprint, *case)
        row("{}, {:,}:{}".format(*case), f"{size / 1e6:.0f}", f"{seconds:.2f}", f"{peak / 1e6:.0f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, predict, threads, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
