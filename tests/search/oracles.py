import numpy as np


def best_rows(rows, queries, top_k, *, cosine=False, mask=None, exclude=None):
    """Scores and row numbers by a stable sort of every float64 score, rounded to float32."""
    rows, queries = np.asarray(rows, np.float64), np.asarray(queries, np.float64)
    scores = queries @ rows.T
    if cosine:
        scores /= np.linalg.norm(rows, axis=1).clip(min=1e-300)
        scores /= np.linalg.norm(queries, axis=1, keepdims=True)
    scores = scores.astype(np.float32)
    if mask is not None:
        scores[:, ~mask], top_k = -np.inf, min(top_k, mask.sum())
    for query, numbers in enumerate(() if exclude is None else exclude):
        scores[query, list(numbers)] = -np.inf
    found = np.empty((len(queries), min(top_k, len(rows))), int)
    for query, line in enumerate(scores if found.size else ()):
        rivals = np.flatnonzero(line >= np.sort(line)[-found.shape[1]])
        found[query] = rivals[np.argsort(-line[rivals], kind="stable")[:top_k]]
    scores = np.take_along_axis(scores, found, 1)
    return scores, np.where(scores > -np.inf, found, -1)


def recall_of(found, truth):
    return np.mean([np.isin(true, hits).mean() for hits, true in zip(found, truth, strict=True)])


def topical(n_rows, seed, n_columns=40):
    """Rows about 300 overlapping topics, with uneven columns and lengths."""
    topics = np.random.default_rng(0).normal(size=(300, n_columns))
    rng = np.random.default_rng(seed)
    rows = topics[rng.integers(300, size=n_rows)] + 0.8 * rng.normal(size=(n_rows, n_columns))
    rows *= np.linspace(1.5, 0.5, n_columns) * rng.lognormal(0, 0.25, (n_rows, 1))
    return rows.astype(np.float32)
