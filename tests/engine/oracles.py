"""Plain NumPy versions of what the engine computes, and rows to try it on."""

import numpy as np
from scipy import sparse, special

KINDS = {"dense": np.asarray, "sparse": sparse.csr_array}
DIVERGENCES = {
    "squared_euclidean": lambda x, c: (x - c) ** 2,
    "kl": special.kl_div,
    "generalized_i": special.kl_div,
    "itakura_saito": lambda x, c: x / c - np.log(x / c) - 1,
    "logistic": lambda x, c: special.rel_entr(x, c) + special.rel_entr(1 - x, 1 - c),
}


def dense(matrix):
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, np.float64)


def unit(matrix):
    matrix = dense(matrix)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def prepared(matrix, metric):
    matrix = dense(matrix)
    if metric == "kl":
        return matrix / matrix.sum(axis=1, keepdims=True)
    return unit(matrix) if metric == "cosine" else matrix


def costs(matrix, centroids, metric="cosine"):
    rows, centroids = prepared(matrix, metric), dense(centroids)
    if metric == "cosine":
        return 1 - rows @ centroids.T
    return DIVERGENCES[metric](rows[:, None], centroids[None]).sum(axis=2)


def lloyd(matrix, centroids, n_passes, metric="cosine"):
    rows, centroids = prepared(matrix, metric), prepared(centroids, metric)
    for _ in range(n_passes):
        labels = costs(rows, centroids, metric).argmin(axis=1)
        means = [rows[labels == cluster].mean(axis=0) for cluster in range(len(centroids))]
        centroids = unit(means) if metric == "cosine" else np.array(means)
    return centroids


def assert_nearest(matrix, centroids, labels, metric="cosine"):
    """Each label is the nearest centroid, or ties with it within float32 rounding."""
    table = costs(matrix, centroids, metric)
    np.testing.assert_allclose(table[np.arange(len(table)), labels], table.min(axis=1), atol=1e-6)


def mixture(n_rows, n_columns, n_groups, noise=0.3, seed=0, shares=None):
    """Rows around random directions, and the group of each. `noise` is the offset's length."""
    rng = np.random.default_rng(seed)
    centres = unit(rng.normal(size=(n_groups, n_columns)))
    groups = rng.choice(n_groups, n_rows, p=shares)
    offsets = rng.normal(size=(n_rows, n_columns)) * noise / np.sqrt(n_columns)
    return (centres[groups] + offsets).astype(np.float32), groups


def documents(n_rows, n_terms=3000, n_topics=10, length=20, seed=0):
    """Term counts with a few common terms and many rare ones, as in real text."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(n_topics, size=n_rows)
    terms = (rng.zipf(1.3, (n_rows, length)) + topics[:, None] * (n_terms // n_topics)) % n_terms
    places = np.repeat(np.arange(n_rows), length), terms.ravel()
    return sparse.csr_array((np.ones(terms.size, np.float32), places), (n_rows, n_terms)), topics
