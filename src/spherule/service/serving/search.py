"""Finding the stored documents that are nearest to queries, for `search` and `candidates`.

A search visits each block of the corpus, through the block's index if it has one, and merges the
hits. With `n_probes` it scores only the members of each query's nearest clusters.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from spherule.engine.arrays import Mask, Matrix, RowNumbers
from spherule.engine.search import search_exactly
from spherule.engine.search.index import SCORES, Score
from spherule.engine.search.top_k import Hits
from spherule.service.corpus import blocks, filters
from spherule.service.corpus.blocks import NO_ROWS, Block
from spherule.service.corpus.filters import Filter
from spherule.service.corpus.snapshot import Snapshot, as_details
from spherule.service.limits import require_small_reply, require_within
from spherule.service.model import membership
from spherule.service.model.features import Features, Selection
from spherule.service.serving.loaded_model import LoadedModel
from spherule.service.serving.queries import Queries
from spherule.service.serving.roles import Role

MAX_QUICK_TOP_K, MAX_QUICK_ROWS = 100, 2_000_000
BYTES_PER_VALUE = 16  # This much included text or metadata counts as one of `max_reply_values`.
HITS_PER_CHECK = 512

Exclusions = Sequence[RowNumbers] | None
"""For each query, the rows to leave out of its hits."""


@dataclass(frozen=True)
class TopK:
    """The options that a search passes on to each block."""

    k: int
    score: Score = "inner_product"
    recall: float = 0.95


class Search(NamedTuple):
    """One request to search."""

    queries: Queries
    top: TopK
    filter: Filter
    n_probes: int | None
    include: Sequence[str]

    @property
    def uses_stored_fields(self) -> bool:
        return bool(self.include or self.filter or self.queries.filters)

    def require_allowed(self, role: Role, max_top_k: int) -> None:
        if self.uses_stored_fields:
            role.require_stored_fields()
        require_within(self.top.k, max_top_k, "max_top_k", "top_k")


def is_quick(model: LoadedModel, request: Search) -> bool:
    """Whether `search` takes about a millisecond at most, as one plain query of an index does."""
    queries, top, features = request.queries, request.top, model.features
    if request.uses_stored_fields or request.n_probes or queries.stored or queries.excluded:
        return False
    is_small = len(queries) == 1 and top.k <= MAX_QUICK_TOP_K and top.recall < 1
    is_indexed = features.is_indexed and model.snapshot.n_rows <= MAX_QUICK_ROWS
    return is_small and is_indexed and features.converts_quickly(queries.documents)


def search(model: LoadedModel, request: Search, limit: int) -> list[list[dict[str, Any]]]:
    """Each query's best hits, best first. A text whose words no document has gets none."""
    queries, top, features = request.queries, request.top, model.features
    if top.k > model.snapshot.n_live:
        top = replace(top, k=max(model.snapshot.n_live, 1))
    require_small_reply(len(queries) * top.k, limit, "Send fewer queries, or lower top_k.")
    rows, excluded = queries.rows(features), queries.excluded_rows(model.snapshot)
    results: list[list[dict[str, Any]]] = [[] for _ in range(len(queries))]
    details = _Details(model.snapshot, request.include, limit)
    for own_filter, positions in _group_by_filter(features, queries, rows):
        conditions = request.filter, own_filter
        if not (selection := features.select(*conditions)) or not positions:
            continue
        group = rows if len(positions) == len(queries) else rows[positions]
        exclude = excluded and [excluded[position] for position in positions]
        found: Iterator[Hits]
        if request.n_probes is None:
            hits = _search_blocks(selection, group, top, exclude)
            found = iter([_drop_unrelated(features, group, hits)])
        else:
            found = _search_with_probes(model, group, top, request.n_probes, conditions, exclude)
        described = (one for hits in found for one in _describe(model, hits, details))
        for position, items in zip(positions, described, strict=True):
            results[position] = items
    blocks.require_unchanged(features.blocks)  # An imported file may have changed meanwhile.
    return results


def candidates(
    model: LoadedModel, queries: Queries, n_probes: int, limit: int
) -> list[dict[str, Any]]:
    """The members of each query's nearest clusters, unranked."""
    members, way_out = model.membership, "Send fewer queries, or lower n_probes."
    require_small_reply(len(queries) * min(n_probes, members.n_clusters), limit, way_out)
    probed, _ = model.rank(queries.rows(model.features), n_probes, queries=True)
    require_small_reply(int(members.sizes[probed[probed >= 0]].sum()), limit, way_out)
    results, excluded = [], queries.excluded_rows(model.snapshot)
    for position, clusters in enumerate(ranked[ranked >= 0].tolist() for ranked in probed):
        rows = np.concatenate([NO_ROWS, *(members.members[at] for at in clusters)])
        if position in queries.filters:
            rows = rows[filters.matching(model.snapshot, queries.filters[position])[rows]]
        rows = rows[~np.isin(rows, excluded[position])] if excluded else rows
        visited = [model.cluster_ids[at] for at in clusters]
        results.append({"clusters": visited, "ids": model.snapshot.ids_at(rows)})
    return results


def warm_up(features: Features) -> None:
    """Load the kernels and the indexes, so that no quick search has to."""
    for block, mask in features.select():
        query = np.ones((1, 1 if issparse(block.rows) else block.rows.shape[1]), np.float32)
        for score in SCORES:
            _search_block(block, mask, query, TopK(1, score), None)


def _group_by_filter(
    features: Features, queries: Queries, rows: Matrix
) -> list[tuple[Filter, Sequence[int]]]:
    """Each distinct filter of the queries, with their positions. Empty texts are left out."""
    positions: Sequence[int] = range(len(queries))
    if features.record.is_of_texts:
        has_values = rows.any(axis=1) if isinstance(rows, np.ndarray) else np.diff(rows.indptr)
        positions = np.flatnonzero(has_values).tolist()
    if not queries.filters:
        return [({}, positions)]
    groups = defaultdict(list)
    for position in positions:
        groups[repr(queries.filters.get(position, {}))].append(position)
    return [(queries.filters.get(group[0], {}), group) for group in groups.values()]


def _search_blocks(
    selection: Selection, queries: Matrix, top: TopK, exclude: Exclusions = None
) -> Hits:
    """The best hits over one or more blocks."""
    parts = [_search_block(block, mask, queries, top, exclude) for block, mask in selection]
    if len(parts) == 1:
        return parts[0]
    scores, found = map(np.hstack, zip(*parts, strict=True))
    # Blocks are in row order, so a stable sort keeps ties in row order too.
    best = np.argsort(np.where(found < 0, np.inf, -scores), axis=1, kind="stable")[:, : top.k]
    each = np.arange(len(best))[:, None]
    return scores[each, best], found[each, best]


def _search_block(
    block: Block, mask: Mask | None, queries: Matrix, top: TopK, exclude: Exclusions
) -> Hits:
    exclude = exclude and [block.positions_of(rows) for rows in exclude]
    if block.index is None:
        scores, found = search_exactly(
            block.rows, queries, top.k, cosine=top.score == "cosine", mask=mask, exclude=exclude
        )
    else:
        scores, found = block.index.search(
            queries, top.k, recall=top.recall, score=top.score, mask=mask, exclude=exclude
        )
    return scores, np.where(found < 0, -1, block.numbers[found])


def _search_with_probes(
    model: LoadedModel,
    queries: Matrix,
    top: TopK,
    n_probes: int,
    conditions: Sequence[Filter],
    exclude: Exclusions,
) -> Iterator[Hits]:
    """Search one query at a time, and exactly wherever its nearest clusters cannot answer it."""
    features, matching = model.features, filters.matching(model.snapshot, *conditions)
    for position in range(queries.shape[0]):
        query, allowed = queries[position : position + 1], matching
        if own := exclude and exclude[position : position + 1]:
            allowed = matching.copy()
            allowed[own[0]] = False
        hits = None
        if not _has_unknown_word(features, query):  # No centroid tells where such a word occurs.
            hits = _probe_clusters(model, query, top, n_probes, allowed)
        if hits is None or len(_sharing_no_word(features, hits)):
            hits = _search_blocks(features.select(*conditions), query, replace(top, recall=1), own)
        yield _drop_unrelated(features, query, hits)


def _probe_clusters(
    model: LoadedModel, query: Matrix, top: TopK, n_probes: int, allowed: Mask
) -> Hits | None:
    """Score the allowed rows of the `n_probes` nearest clusters, and of more until there are K.

    Returns None if that takes every cluster, or if the query has no nearest cluster.
    """
    [ranked], _ = model.rank(query, model.membership.n_clusters, queries=True)
    probed, n_rows = [], 0
    for cluster in ranked[ranked >= 0]:
        members = model.membership.members[cluster]
        probed.append(members[allowed[members]])
        n_rows += len(probed[-1])
        if n_rows >= top.k and n_probes <= len(probed) < len(ranked):
            pieces = blocks.pieces(model.features.blocks, np.sort(np.concatenate(probed)))
            return _search_blocks([(Block(b.numbers, b.rows), None) for b in pieces], query, top)
    return None


def _has_unknown_word(features: Features, query: csr_array) -> bool:
    vocabulary = features.vocabulary
    return vocabulary is not None and bool((query.indices >= len(vocabulary.stems)).any())


def _sharing_no_word(features: Features, hits: Hits) -> RowNumbers:
    """The positions of the queries that share no word with their best hit."""
    return np.flatnonzero(hits[0][:, :1] <= 0) if features.has_every_word else NO_ROWS


def _drop_unrelated(features: Features, queries: csr_array, hits: Hits) -> Hits:
    """Drop a text's hits if all score 0, unless a document outside its filter has a term of it."""
    scores, rows = hits
    if len(missed := _sharing_no_word(features, hits)):
        terms, _ = membership.split_unknown(queries[missed], features.vocabulary)
        best, _ = _search_blocks(features.select(), terms, TopK(1))
        rows[missed[best[:, 0] <= 0]] = -1
    return scores, rows


@dataclass
class _Details:
    """Adds included fields to hits. Many may share one long text, so the size is checked often."""

    snapshot: Snapshot
    include: Sequence[str]
    limit: int
    n_bytes: int = 0

    def add_to(self, hits: list[dict[str, Any]], rows: RowNumbers) -> None:
        for first in range(0, len(rows), HITS_PER_CHECK) if self.include else ():
            span = slice(first, first + HITS_PER_CHECK)
            table = self.snapshot.table_at(rows[span], self.include)
            self.n_bytes += table.nbytes
            way_out = "Send fewer queries, lower top_k, or include less."
            require_small_reply(self.n_bytes // BYTES_PER_VALUE, self.limit, way_out)
            details = as_details(table, len(rows[span]), self.include)
            for hit, detail in zip(hits[span], details, strict=True):
                hit |= detail


def _describe(model: LoadedModel, hits: Hits, details: _Details) -> Iterator[list[dict[str, Any]]]:
    """Each query's hits as JSON objects."""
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
