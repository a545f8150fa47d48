"""Tables 2 to 9 of Pratap and others (2018), measured here beside the printed figures.

SPHERULE_BENCH_DATA=FOLDER python -m bench.paper
"""

import numpy as np
from bench import datasets
from bench.timing import header, row, timed

from spherule import SphericalKMeans, choose_seeds

ALPHA = 1.5
N_SEEDS = 5
PRINTED_COSTS = {  # By corpus and k: SPKM, and SPKM++.
    ("kos", 3): (3974.64, 3958.73),
    ("kos", 5): (3832.52, 3832.57),
    ("kos", 7): (3788.65, 3781.33),
    ("kos", 10): (3747.02, 3736.83),
    ("bbc", 3): (13344.63, 13350.20),
    ("bbc", 5): (13209.44, 13184.78),
    ("bbc", 7): (13068.64, 13080.07),
    ("bbc", 10): (12925.35, 12941.94),
}
CHAIN_LENGTHS = (5, 30, 100, 500)
PRINTED_CHAINS = {  # By k and corpus: the speed-up for each chain length, then the cost in percent.
    (10, "kos"): ((8.0, 7.6, 6.6, 4.0), (-0.03, -0.07, -0.06, -0.43)),
    (10, "bbc"): ((7.5, 7.0, 5.7, 2.7), (0.07, -0.03, -0.03, 0.06)),
    (10, "20newsgroups"): ((4.8, 3.3, 1.8, 0.5), (0.48, 0.03, -0.14, -0.08)),
    (30, "kos"): ((26.4, 23.5, 18.0, 7.6), (0.01, -0.06, 0.19, -0.32)),
    (30, "bbc"): ((26.4, 23.5, 17.2, 6.8), (-0.01, -0.02, 0.08, 0.35)),
    (30, "20newsgroups"): ((19.8, 8.5, 3.3, 0.7), (0.97, 1.16, 1.4, 0.66)),
    (50, "kos"): ((45.22, 37.82, 25.91, 9.4), (-0.16, -0.1, 0.05, -0.2)),
    (50, "bbc"): ((43.93, 37.42, 25.19, 8.97), (2.81, 2.34, 2.62, 2.80)),
    (50, "20newsgroups"): ((39.6, 22.7, 13.1, 5.2), (-0.68, 0.34, 0.55, 1.2)),
}


def cost(rows, centroids):
    return ALPHA * rows.shape[0] - (rows @ centroids.T).toarray().max(axis=1).sum(dtype=float)


def fitted(rows, k, **options):
    seconds, models = timed(
        lambda seed: SphericalKMeans(k, random_state=seed, **options).fit(rows), N_SEEDS, np.inf
    )
    return seconds, np.mean([cost(rows, model.centroids_.vectors) for model in models])


def seeded(rows, k, **options):
    seconds, draws = timed(
        lambda seed: choose_seeds(rows, k, alpha=ALPHA, random_state=seed, **options),
        N_SEEDS,
        np.inf,
    )
    return seconds, np.mean([cost(rows, rows[seeds]) for seeds in draws])


def main():
    corpora = {name: datasets.load(name) for name in ("kos", "bbc", "20newsgroups")}
    fitted(corpora["kos"], 2)
    header(
        "Corpus",
        "k",
        "SPKM, printed",
        "SPKM, here",
        "SPKM++, printed",
        "SPKM++ seeds, here",
        "After Lloyd",
        "Defaults",
        "ms",
    )
    for (name, k), (spkm, spkmpp) in PRINTED_COSTS.items():
        rows, lloyd = corpora[name], {"algorithm": "lloyd", "tol": 0}
        seconds, ours = fitted(rows, k)
        costs = (
            spkm,
            fitted(rows, k, init="random", **lloyd)[1],
            spkmpp,
            seeded(rows, k, init="k-means++")[1],
            fitted(rows, k, init="k-means++", alpha=ALPHA, **lloyd)[1],
            ours,
        )
        row(name, k, *(f"{value:.2f}" for value in costs), f"{1000 * seconds:.0f}")

    header("k", "Corpus", "SPKM++, ms", *(f"m={length}" for length in CHAIN_LENGTHS))
    for (k, name), printed in PRINTED_CHAINS.items():
        exact_seconds, exact_cost = seeded(corpora[name], k, init="k-means++")
        cells = []
        for length, speed_up, percent in zip(CHAIN_LENGTHS, *printed, strict=True):
            seconds, chain_cost = seeded(corpora[name], k, init="mcmc", chain_length=length)
            here = f"{exact_seconds / seconds:.1f}x, {chain_cost / exact_cost - 1:+.2%}"
            cells.append(f"{here} ({speed_up:.1f}x, {percent:+.2f}%)")
        row(k, name, f"{1000 * exact_seconds:.0f}", *cells)


if __name__ == "__main__":
    main()
