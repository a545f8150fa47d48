"""Questions about new documents: their cluster, their coordinates, and their neighbours."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.arrays import RowNumbers
from spherule.formats import Documents
from spherule.service.corpus import filters
from spherule.service.corpus.blocks import NO_ROWS, require_unchanged
from spherule.service.corpus.snapshot import Snapshot, as_details
from spherule.service.limits import require_small_reply
from spherule.service.model import membership
from spherule.service.model.features import Features
from spherule.service.serving import neighbours
from spherule.service.serving.asking import Queries
from spherule.service.serving.loaded import LoadedModel
from spherule.service.serving.neighbours import Goal, Hits

UNASSIGNED = {"cluster": None, "label": None, "similarity": None, "outlier": True}
BYTES_PER_VALUE = 16  # Of included text and metadata, towards the limit on a reply.
HITS_PER_CHECK = 512


@dataclass
class _Details:
    """What hits include. Many may find the same long text, so the reply is weighed as it grows."""

    snapshot: Snapshot
    include: Sequence[str]
    limit: int
    n_bytes: int = 0

    def add_to(self, hits: list[dict[str, Any]], rows: RowNumbers) -> None:
        for first in range(0, len(rows), HITS_PER_CHECK) if self.include else ():
            some = slice(first, first + HITS_PER_CHECK)
            table = self.snapshot.table_at(rows[some], self.include)
            self.n_bytes += table.nbytes
            way_out = "Send fewer queries, lower top_k, or include less."
            require_small_reply(self.n_bytes // BYTES_PER_VALUE, self.limit, way_out)
            details = as_details(table, len(rows[some]), self.include)
            for hit, detail in zip(hits[some], details, strict=True):
                hit |= detail


def assign(
    model: LoadedModel,
    documents: Documents,
    n_nearest: int | None,
    outlier_rate: float | None,
    limit: int,
    *,
    hides_text: bool,
) -> list[dict[str, Any]]:
    n_ranked = min(n_nearest or 1, model.membership.n_clusters)
    require_small_reply(len(documents) * n_ranked, limit, "Send fewer documents at a time.")
    clusters, similarities = model.rank(model.features.rows_for(documents), n_ranked)
    ids, bar = model.cluster_ids, model.outlier_bar
    labels = model.given_labels if hides_text else model.cluster_labels
    if outlier_rate is not None:
        bar = model.fitted.baseline.threshold(outlier_rate)
    assignments: list[dict[str, Any]] = [
        {"cluster": ids[at], "label": labels[at], "similarity": value, "outlier": value < bar}
        if at >= 0
        else UNASSIGNED
        for at, value in zip(clusters[:, 0].tolist(), similarities[:, 0].tolist(), strict=True)
    ]
    if not n_nearest:
        return assignments
    ranked = map(partial(model.as_neighbours, labels), clusters.tolist(), similarities.tolist())
    return [one | {"nearest": near} for one, near in zip(assignments, ranked, strict=True)]


def transform(model: LoadedModel, documents: Documents, limit: int) -> NDArray[np.float64]:
    centroids = model.fitted.centroids
    require_small_reply(len(documents) * len(centroids), limit, "Send fewer documents at a time.")
    rows, _ = membership.split(model.features.rows_for(documents), model.features.vocabulary)
    return centroids.coordinates(membership.within(rows, centroids.space.n_columns))


def candidates(
    model: LoadedModel, queries: Queries, n_probes: int, limit: int
) -> list[dict[str, Any]]:
    """The members of each query's nearest clusters, unranked."""
    members, way_out = model.membership, "Send fewer queries, or lower n_probes."
    require_small_reply(len(queries) * min(n_probes, members.n_clusters), limit, way_out)
    probed, _ = model.rank(queries.rows(model.features), n_probes, queries=True)
    require_small_reply(int(members.sizes[probed[probed >= 0]].sum()), limit, way_out)
    results, excluded = [], _excluded(model, queries)
    for position, clusters in enumerate(ranked[ranked >= 0].tolist() for ranked in probed):
        rows = np.concatenate([NO_ROWS, *map(members.members, clusters)])
        if position in queries.filters:
            rows = rows[filters.matching(model.snapshot, queries.filters[position])[rows]]
        rows = rows[~np.isin(rows, excluded[position])] if excluded else rows
        visited = [model.cluster_ids[at] for at in clusters]
        results.append({"clusters": visited, "ids": model.snapshot.ids_at(rows)})
    return results


def search(
    model: LoadedModel,
    queries: Queries,
    goal: Goal,
    *,
    condition: filters.Filter,
    n_probes: int | None,
    include: Sequence[str],
    limit: int,
) -> list[list[dict[str, Any]]]:
    """Each query's best hits, best first. A text whose words no document has gets none."""
    if goal.top_k > model.snapshot.n_live:
        goal = replace(goal, top_k=max(model.snapshot.n_live, 1))
    require_small_reply(len(queries) * goal.top_k, limit, "Send fewer queries, or lower top_k.")
    rows, excluded = queries.rows(model.features), _excluded(model, queries)
    results: list[list[dict[str, Any]]] = [[] for _ in range(len(queries))]
    details = _Details(model.snapshot, include, limit)
    for own, positions in _alike(model, queries, rows):
        if not (selection := model.features.select(condition, own)) or not positions:
            continue
        asked = rows if len(positions) == len(queries) else rows[positions]
        exclude = excluded and [excluded[position] for position in positions]
        found: Iterator[Hits]
        if n_probes is None:
            hits = neighbours.search(selection, asked, goal, exclude)
            found = iter([_unless_arbitrary(model.features, asked, hits)])
        else:
            found = _search_probed(model, asked, goal, n_probes, (condition, own), exclude)
        described = (one for hits in found for one in _describe(model, hits, details))
        for position, items in zip(positions, described, strict=True):
            results[position] = items
    require_unchanged(model.features.blocks)  # A source may have changed under the search.
    return results


def _alike(model: LoadedModel, queries: Queries, rows: Any) -> list[tuple[Any, Sequence[int]]]:
    """The positions of the queries that can have hits, grouped by their own filter."""
    positions: Sequence[int] = range(len(queries))
    if model.features.record.is_of_texts:
        has_values = np.diff(rows.indptr) if sparse.issparse(rows) else rows.any(axis=1)
        positions = np.flatnonzero(has_values).tolist()
    if not queries.filters:
        return [({}, positions)]
    groups = defaultdict(list)
    for position in positions:
        groups[repr(queries.filters.get(position, {}))].append(position)
    return [(queries.filters.get(group[0], {}), group) for group in groups.values()]


def _excluded(model: LoadedModel, queries: Queries) -> list[RowNumbers] | None:
    if not queries.excluded:
        return None
    lists = [queries.excluded.get(position, []) for position in range(len(queries))]
    rows = model.snapshot.find([id_ for ids in lists for id_ in ids])
    return [part[part >= 0] for part in np.split(rows, np.cumsum(list(map(len, lists)))[:-1])]


def _search_probed(
    model: LoadedModel,
    queries: Any,
    goal: Goal,
    n_probes: int,
    conditions: Sequence[filters.Filter],
    exclude: list[RowNumbers] | None,
) -> Iterator[Hits]:
    features, members = model.features, model.membership
    matching, exactly = filters.matching(model.snapshot, *conditions), replace(goal, recall=1)
    for position in range(queries.shape[0]):
        query, allowed = queries[position : position + 1], matching
        if own := exclude and exclude[position : position + 1]:
            allowed = matching.copy()
            allowed[own[0]] = False
        hits = None
        if not _has_unknown_word(features, query):  # No centroid says where that one is.
            [ranked], _ = model.rank(query, members.n_clusters, queries=True)
            hits = neighbours.search_clusters(
                features, members, ranked, n_probes, allowed, query, goal
            )
        if hits is None or len(_sharing_no_word(features, hits)):
            hits = neighbours.search(features.select(*conditions), query, exactly, own)
        yield _unless_arbitrary(features, query, hits)


def _has_unknown_word(features: Features, query: sparse.csr_array) -> bool:
    vocabulary = features.vocabulary
    return vocabulary is not None and bool((query.indices >= len(vocabulary.stems)).any())


def _sharing_no_word(features: Features, hits: Hits) -> RowNumbers:
    """The queries whose best hit has none of their words."""
    return np.flatnonzero(hits[0][:, :1] <= 0) if features.has_every_word else NO_ROWS


def _unless_arbitrary(features: Features, queries: sparse.csr_array, hits: Hits) -> Hits:
    """Hits that all score 0 stay only for a text that has a term of some document's."""
    scores, rows = hits
    if len(missed := _sharing_no_word(features, hits)):
        terms, _ = membership.split(queries[missed], features.vocabulary)
        best, _ = neighbours.search(features.select(), terms, Goal(1))
        rows[missed[best[:, 0] <= 0]] = -1
    return scores, rows


def _describe(model: LoadedModel, hits: Hits, details: _Details) -> Iterator[list[dict[str, Any]]]:
    is_hit = hits[1] >= 0
    scores, rows = hits[0][is_hit], hits[1][is_hit]
    columns = (model.snapshot.ids_at(rows), scores.tolist(), model.membership.labels[rows].tolist())
    clusters = model.cluster_ids
    items = [
        {"id": id_, "score": score, "cluster": None if at < 0 else clusters[at]}
        for id_, score, at in zip(*columns, strict=True)
    ]
    details.add_to(items, rows)
    ends = is_hit.sum(axis=1).cumsum().tolist()
    return (items[start:stop] for start, stop in pairwise([0, *ends]))
