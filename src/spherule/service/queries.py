"""Questions about new documents: their cluster, their neighbours, and their candidates."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from spherule.engine.search import search_exactly
from spherule.errors import LimitExceededError
from spherule.formats import Documents
from spherule.service.models import LoadedModel
from spherule.service.snapshot import RowNumbers, widened

Score = Literal["inner_product", "cosine"]
Hits = tuple[NDArray[np.float32], RowNumbers]
UNASSIGNED = {"cluster": None, "label": None, "similarity": None}


def require_small_reply(n_values: int, limit: int, way_out: str) -> None:
    if n_values > limit:
        raise LimitExceededError(
            f"The reply would hold {n_values:,} values, and max_reply_values is {limit:,}. "
            f"{way_out}"
        )


def assign(
    model: LoadedModel, documents: Documents, n_nearest: int | None, limit: int
) -> list[dict[str, Any]]:
    n_ranked = min(n_nearest or 1, model.membership.n_clusters)
    require_small_reply(len(documents) * n_ranked, limit, "Send fewer documents at a time.")
    clusters, similarities = model.rank(model.rows_for(documents), n_ranked)
    labels = model.fitted.cluster_labels
    assignments = []
    for ranked in zip(clusters.tolist(), similarities.tolist(), strict=True):
        nearest = [
            {"cluster": cluster, "label": labels[cluster], "similarity": similarity}
            for cluster, similarity in zip(*ranked, strict=True)
            if cluster >= 0
        ]
        best: dict[str, Any] = nearest[0] if nearest else UNASSIGNED
        assignments.append(best | {"nearest": nearest} if n_nearest else best)
    return assignments


def candidates(
    model: LoadedModel, queries: Documents, n_probes: int, limit: int
) -> list[dict[str, Any]]:
    """The members of each query's nearest clusters, unranked."""
    membership, way_out = model.membership, "Send fewer queries, or lower n_probes."
    require_small_reply(len(queries) * min(n_probes, membership.n_clusters), limit, way_out)
    probed, _ = model.rank(model.rows_for(queries), n_probes, queries=True)
    require_small_reply(int(membership.sizes[probed[probed >= 0]].sum()), limit, way_out)
    results = []
    for clusters in (ranked[ranked >= 0].tolist() for ranked in probed):
        ids = [id_ for c in clusters for id_ in model.snapshot.ids_at(membership.members(c))]
        results.append({"clusters": clusters, "ids": ids})
    return results


def search(
    model: LoadedModel,
    queries: Documents,
    *,
    top_k: int,
    score: Score,
    n_probes: int | None,
    include: Sequence[str],
    limit: int,
) -> list[list[dict[str, Any]]]:
    """Each query's best hits, best first. A text with no known term has none."""
    live, cosine = model.snapshot.live, score == "cosine"
    n_hits = min(top_k, int(np.count_nonzero(live)))
    require_small_reply(len(queries) * n_hits, limit, "Send fewer queries, or lower top_k.")
    rows = model.rows_for(queries)
    asked = np.arange(len(queries))
    if model.fitted.vocabulary:
        asked = np.flatnonzero(np.diff(rows.indptr))
        rows = rows[asked]
    results: list[list[dict[str, Any]]] = [[] for _ in range(len(queries))]
    if not n_hits or not len(asked):
        return results
    if n_probes is None:
        scores, found = _search_blocks(model, rows, n_hits, cosine, live)
    else:
        each = _search_probed(model, rows, n_hits, cosine, n_probes)
        scores, found = map(np.vstack, zip(*each, strict=True))
    hits = _describe_hits(model, scores.ravel(), found.ravel(), include)
    for position, query in enumerate(asked):
        results[query] = hits[position * n_hits : (position + 1) * n_hits]
    return results


def _search_probed(
    model: LoadedModel, queries: Any, top_k: int, cosine: bool, n_probes: int
) -> Iterator[Hits]:
    """Search each query's nearest clusters: `n_probes`, and more until they hold `top_k` rows."""
    membership = model.membership
    for query in (queries[n : n + 1] for n in range(queries.shape[0])):
        [ranked], _ = model.rank(query, membership.n_clusters, queries=True)
        n_needed = int(np.searchsorted(np.cumsum(membership.sizes[ranked]), top_k)) + 1
        n_visited = max(n_probes, n_needed)
        mask = model.snapshot.live
        if ranked[0] >= 0 and n_visited < membership.n_clusters:
            mask = np.zeros_like(mask)
            for cluster in ranked[:n_visited]:
                mask[membership.members(cluster)] = True
        yield _search_blocks(model, query, top_k, cosine, mask)


def _search_blocks(
    model: LoadedModel, queries: Any, top_k: int, cosine: bool, mask: NDArray[np.bool_]
) -> Hits:
    n_columns = max(rows.shape[1] for rows in (queries, *model.blocks))
    queries = widened(queries, n_columns)
    parts, start = [], 0
    for rows in model.blocks:
        wanted = mask[start : start + rows.shape[0]]
        if wanted.any():
            scores, found = search_exactly(
                widened(rows, n_columns),
                queries,
                top_k,
                cosine=cosine,
                mask=None if wanted.all() else wanted,
            )
            parts.append((scores, found.astype(np.int64) + start))
        start += rows.shape[0]
    scores, found = map(np.hstack, zip(*parts, strict=True))
    # Blocks are in row order, so a stable sort keeps ties in row order too.
    best = np.argsort(-scores, axis=1, kind="stable")[:, :top_k]
    return np.take_along_axis(scores, best, 1), np.take_along_axis(found, best, 1)


def _describe_hits(
    model: LoadedModel, scores: NDArray[np.float32], rows: RowNumbers, include: Sequence[str]
) -> list[dict[str, Any]]:
    columns = (model.snapshot.ids_at(rows), scores.tolist(), model.membership.labels[rows].tolist())
    hits = [
        {"id": id_, "score": score, "cluster": None if cluster < 0 else cluster}
        for id_, score, cluster in zip(*columns, strict=True)
    ]
    return model.snapshot.with_details(hits, rows, include)
