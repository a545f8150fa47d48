"""Fit time against every peer, each in a process of its own, at the quality that each reaches.

SPHERULE_BENCH_DATA=FOLDER python -m bench.fit [DATASET:K ...] [--plot FILE] [--peers NAME ...]
"""

import argparse
from functools import partial

import numpy as np
from bench import datasets
from bench.timing import alone, header, row, timed
from scipy import sparse

CASES = [
    *(f"wordnet:{k}" for k in (20, 256, 1024, 4096)),
    *(f"{name}:256" for name in datasets.DENSE if name != "wordnet"),
    *("20newsgroups:20", "20newsgroups:200", "titles:171"),
]
N_ITERATIONS = 20


def spherule(rows, k, seed):
    from spherule import SphericalKMeans

    return SphericalKMeans(k, random_state=seed).fit(rows).centroids_.vectors


def scikit_learn(rows, k, seed):
    from sklearn.cluster import KMeans

    dense = {"init": "random", "max_iter": N_ITERATIONS, "tol": 0, "n_init": 1}
    options = {} if sparse.issparse(rows) else dense
    return KMeans(k, random_state=seed, **options).fit(rows).cluster_centers_


def faiss(rows, k, seed):
    from faiss import Kmeans

    every_row = {"max_points_per_centroid": len(rows), "min_points_per_centroid": 1}
    model = Kmeans(rows.shape[1], k, niter=N_ITERATIONS, spherical=True, seed=seed, **every_row)
    model.train(rows)
    model.assign(rows)
    return model.centroids


def superkmeans(quantizer, rows, k, seed):
    from superkmeans import SuperKMeans

    every_row = {"sampling_fraction": 1.0, "max_points_per_cluster": len(rows)}
    flat = {"hierarchical": False, "iters": N_ITERATIONS, "early_termination": False}
    model = SuperKMeans(
        k, rows.shape[1], quantizer=quantizer, angular=True, seed=seed, **every_row, **flat
    )
    centroids = model.train(rows)
    model.assign_training_points(rows, centroids)
    return centroids


def rabitq(rows, k, seed):
    from rabitqlib import RaBitQKMeans

    model = RaBitQKMeans(
        rows.shape[1], k, niter=N_ITERATIONS, spherical=True, seed=seed, min_points_per_centroid=1
    )
    model.train(rows)
    return model.centroids


CONTENDERS = {
    "spherule": spherule,
    "scikit-learn": scikit_learn,
    "faiss": faiss,
    **{f"SuperKMeans {q}": partial(superkmeans, q) for q in ("f32", "sq8", "lvq4", "rabitq")},
    "RaBitQKMeans": rabitq,
}


def mean_cosine(rows, centroids):
    """From each row that has a direction to its nearest centroid."""
    centroids = datasets.unit(
        centroids.toarray() if sparse.issparse(centroids) else centroids
    ).T.copy()
    blocks = (rows[first : first + 4096] for first in range(0, rows.shape[0], 4096))
    best = np.concatenate([(block @ centroids).max(axis=1) for block in blocks])
    return float(best[best != 0].mean(dtype=float))


def measure(contender, dataset, k):
    """The median seconds and the mean quality, after a warm-up on a few rows."""
    rows = datasets.load(dataset)
    CONTENDERS[contender](rows[:6000], 20, 0)
    seconds, models = timed(partial(CONTENDERS[contender], rows, k), most_seconds=1.5)
    return seconds, np.mean([mean_cosine(rows, centroids) for centroids in models])


def compare(case, peers):
    dataset, k = case.split(":")
    results = {}
    for name in ["spherule", *peers]:
        if dataset in datasets.DENSE or name in ("spherule", "scikit-learn"):
            # A peer that is slower than scikit-learn decides no ratio, and some take minutes.
            limit = (
                6 + 1.5 * results["scikit-learn"][0]
                if name not in ("spherule", "faiss") and "scikit-learn" in results
                else None
            )
            try:
                results[name] = alone(measure, name, dataset, int(k), most_seconds=limit)
            except TimeoutError:
                print(f"<!-- {name} was stopped on {case} after {limit:.0f} s -->")
            except (ValueError, RuntimeError) as refusal:
                print(f"<!-- {name} cannot fit {case}: {refusal} -->")
    return results


def table_row(case, results):
    def cell(name):
        return "{:.3g} ({:.4f})".format(*results[name]) if name else ""

    def fastest(names):
        return min(names, key=lambda name: results[name][0], default=None)

    classic = [name for name in ("scikit-learn", "faiss") if name in results]
    quantised = fastest(set(results) - {"spherule", *classic})
    seconds, quality = results["spherule"]
    gap = f"{quality - np.mean([results[name][1] for name in classic]):+.4f}" if classic else ""
    ratios = [
        f"{results[name][0] / seconds:.1f}x" if name else ""
        for name in (fastest(classic), quantised)
    ]
    peers = [cell(name if name in results else None) for name in ("scikit-learn", "faiss")]
    return [case, cell("spherule"), *peers, f"{cell(quantised)} {quantised or ''}", *ratios, gap]


def plot(results, path):
    from matplotlib import pyplot, ticker

    figure, axes = pyplot.subplots(
        1, len(results), figsize=(3.6 * len(results), 3.6), squeeze=False, layout="constrained"
    )
    for axis, (case, contenders) in zip(axes[0], results.items(), strict=True):
        for name, point in contenders.items():
            number = list(CONTENDERS).index(name)
            style = {"marker": "*osD^v<P"[number], "color": f"C{number}"}
            axis.scatter(*point, label=name, s=260 if name == "spherule" else 45, **style)
        axis.set(title=case.replace(":", ", k="), xscale="log", xlabel="seconds (log scale)")
        axis.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axis.xaxis.set(major_formatter="{x:g}", minor_formatter=ticker.NullFormatter())
        axis.margins(0.12)
        axis.grid(alpha=0.25)
    axes[0, 0].set_ylabel("mean cosine")
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False
    )
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--peers", nargs="*", default=list(CONTENDERS)[1:], choices=CONTENDERS)
    parser.add_argument("--plot", help="draw the first three cases to this file")
    arguments = parser.parse_args()
    header(
        "Rows:k",
        "spherule",
        "scikit-learn",
        "faiss",
        "Fastest other",
        "Over the faster of the two",
        "Over the other",
        "Cosine gap",
    )
    results = {}
    for case in arguments.cases:
        results[case] = compare(case, arguments.peers)
        row(*table_row(case, results[case]))
    if arguments.plot:
        plot(dict(list(results.items())[:3]), arguments.plot)


if __name__ == "__main__":
    main()
