"""What each seeding and refinement method gains, and how well `auto` chooses among them.

SPHERULE_BENCH_DATA=FOLDER python -m bench.methods {seeding,elkan,sampling,auto} ...
"""

import signal
import sys
from concurrent.futures.process import BrokenProcessPool

import numpy as np
from bench import datasets
from bench.fit import mean_cosine
from bench.timing import alone, header, row, timed
from scipy import sparse
from sklearn import cluster

from spherule import SphericalKMeans, choose_seeds

MOST_SECONDS = 55
WORKLOAD = {"n_rows": 10_000_000, "n_columns": 100, "n_groups": 1000, "noise": 1.5}


def fit_timed(rows, k, n_seeds=3, **options):
    return timed(lambda seed: SphericalKMeans(k, random_state=seed, **options).fit(rows), n_seeds)


def seeds_timed(rows, k, **options):
    n_seeds = 3 if k > 100 else 20  # With few seeds, one missed group changes the cost by a tenth.
    return timed(lambda seed: choose_seeds(rows, k, random_state=seed, **options), n_seeds, 6)


def unbalanced():
    """50 tight groups, where the size of the i-th is in proportion to 1 / i ** 2."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 51) ** 2
    centres = datasets.unit(rng.normal(size=(50, 64)))[
        rng.choice(50, 100_000, p=shares / shares.sum())
    ]
    return datasets.unit(centres + rng.normal(size=centres.shape) * 0.1 / 8)


def seeding():
    header("Rows", "k", "Seeding", "Seconds", "Sum of 1 - cosine")
    cases = (
        ("WordNet, 100,000", datasets.load("wordnet")[:100_000], 1024, 30),
        ("Unbalanced mixture", unbalanced(), 50, 1000),
    )
    for name, rows, k, length in cases:
        for init in ("k-means++", "mcmc", "random"):
            options = {"init": init} | ({"chain_length": length} if init == "mcmc" else {})
            choose_seeds(rows[:2000], 3, **options)
            seconds, draws = seeds_timed(rows, k, **options)
            cost = np.mean([len(rows) * (1 - mean_cosine(rows, rows[seeds])) for seeds in draws])
            row(name, k, ", m=".join(map(str, options.values())), f"{seconds:.3f}", f"{cost:,.0f}")


def elkan():
    header("Rows", "k", "Iterations", "`lloyd`, s", "`elkan`, s", "Speed-up", "Products skipped")
    separated = datasets.mixture(200_000, 128, 100, noise=0.3)
    cases = (
        ("Separated mixture, 200,000 x 128", separated, 100),
        ("Fashion-MNIST", datasets.load("fashion"), 64),
        ("GloVe", datasets.load("glove"), 256),
    )
    for name, rows, k in cases:
        options = {"init": rows[choose_seeds(rows, k, random_state=0)], "tol": 0, "n_seeds": 1}
        (plain, [exact]), (bounded, [model]) = (
            fit_timed(rows, k, algorithm=name, **options) for name in ("lloyd", "elkan")
        )
        assert (exact.labels_ == model.labels_).all()
        skipped = model.statistics_["skipped_products"]
        row(
            name,
            k,
            model.n_iter_,
            f"{plain:.2f}",
            f"{bounded:.2f}",
            f"{plain / bounded:.1f}x",
            f"{skipped:.0%}",
        )


SAMPLERS = {
    "one centroid": lambda seed: SphericalKMeans(1, random_state=seed),
    "`lloyd`, 20 iterations": lambda seed: SphericalKMeans(
        100, algorithm="lloyd", max_iter=20, random_state=seed
    ),
    "`auto`": lambda seed: SphericalKMeans(100, random_state=seed),
    "`minibatch`": lambda seed: SphericalKMeans(100, algorithm="minibatch", random_state=seed),
    "`coreset`, 100,000": lambda seed: SphericalKMeans(
        100, coreset_size=100_000, random_state=seed
    ),
    "scikit-learn `MiniBatchKMeans`": lambda seed: cluster.MiniBatchKMeans(100, random_state=seed),
    "scikit-learn `KMeans`": lambda seed: cluster.KMeans(100, random_state=seed),
}


def on_the_workload(name):
    rows = np.load(datasets.mixture_file(**WORKLOAD))
    SAMPLERS[name](0).fit(rows[: 5000 if "scikit" in name else 200_000])
    signal.alarm(MOST_SECONDS)  # Ends this process.
    seconds, models = timed(lambda seed: SAMPLERS[name](seed).fit(rows).cluster_centers_, 3, 3)
    signal.alarm(0)
    return seconds, np.mean([mean_cosine(rows[::5], centroids) for centroids in models])


def sampling():
    header("Method", "Seconds", "Mean cosine", "Share of Lloyd's gain")
    qualities = []
    for name in SAMPLERS:
        try:
            seconds, quality = alone(on_the_workload, name)
        except BrokenProcessPool:
            row(name, f"over {MOST_SECONDS}", "", "")
            continue
        qualities.append(quality)
        floor, full = qualities[0], qualities[min(len(qualities), 2) - 1]
        share = f"{(quality - floor) / (full - floor):.1%}" if full > floor else ""
        row(name, f"{seconds:.2f}", f"{quality:.4f}", share)


def auto():
    names = ("lloyd", "elkan", "hartigan", "minibatch", "coreset")
    header("Rows:k", "`auto`", *(f"`{name}`" for name in names), "`auto` over the fastest as good")
    for dataset, n_rows, k in (
        ("wordnet", 1000, 8),
        ("wordnet", 20_000, 50),
        ("glove", None, 20),
        ("fashion", 20_000, 100),
        ("kos", None, 10),
        ("20newsgroups", None, 20),
        ("titles", 50_000, 100),
    ):
        rows, results = datasets.load(dataset)[:n_rows], {}
        for name in ("auto", *names):
            fit_timed(rows[:300], 2, 1, algorithm=name)
            seconds, models = fit_timed(
                rows,
                k,
                1 if name != "auto" and not sparse.issparse(rows) and len(rows) > 1000 else 3,
                algorithm=name,
            )
            results[name] = seconds, np.mean([model.mean_similarity_ for model in models])
        ours, quality = results["auto"]
        as_good = [
            seconds
            for name, (seconds, reached) in results.items()
            if reached >= quality and name != "auto"
        ]
        ratio = f"{ours / min(as_good):.2f}" if as_good else "none is as good"
        row(
            f"{dataset}, {rows.shape[0]:,}:{k}",
            *("{:.3f} ({:.4f})".format(*result) for result in results.values()),
            ratio,
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (seeding, elkan, sampling, auto)}
    for name in sys.argv[1:] or parts:
        parts[name]()
