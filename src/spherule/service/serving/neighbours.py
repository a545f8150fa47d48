"""The best rows for some queries, over all the blocks of a corpus."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.arrays import Mask, RowNumbers
from spherule.engine.search import search_exactly
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import Block
from spherule.service.model.features import Features, Selection
from spherule.service.model.membership import Membership

Score = Literal["inner_product", "cosine"]
Hits = tuple[NDArray[np.float32], RowNumbers]
"""Scores and rows, queries x up to `top_k`. Where a query has fewer hits, its last rows are -1."""


@dataclass(frozen=True)
class Goal:
    top_k: int
    score: Score = "inner_product"
    recall: float = 0.95


def search(
    selection: Selection, queries: Any, goal: Goal, exclude: Sequence[RowNumbers] | None = None
) -> Hits:
    """Search each block, through its index if it has one. There must be a block."""
    parts = [_search_block(block, mask, queries, goal, exclude) for block, mask in selection]
    if len(parts) == 1:
        return parts[0]
    scores, found = map(np.hstack, zip(*parts, strict=True))
    # Blocks are in row order, so a stable sort keeps ties in row order too.
    best = np.argsort(np.where(found < 0, np.inf, -scores), axis=1, kind="stable")[:, : goal.top_k]
    each = np.arange(len(best))[:, None]
    return scores[each, best], found[each, best]


def _search_block(
    block: Block, mask: Mask | None, queries: Any, goal: Goal, exclude: Sequence[RowNumbers] | None
) -> Hits:
    places: Any = exclude and [block.places_of(numbers) for numbers in exclude]
    if block.index is None:
        scores, found = search_exactly(
            block.rows,
            queries,
            goal.top_k,
            cosine=goal.score == "cosine",
            mask=mask,
            exclude=places,
        )
    else:
        scores, found = block.index.search(
            queries, goal.top_k, recall=goal.recall, score=goal.score, mask=mask, exclude=places
        )
    return scores, np.where(found < 0, -1, block.numbers[found])


def search_clusters(
    features: Features,
    membership: Membership,
    ranked: NDArray[np.int32],
    n_probes: int,
    allowed: Mask,
    query: Any,
    goal: Goal,
) -> Hits | None:
    """Score every allowed row of the first `n_probes` clusters, and of more until `top_k` are.

    None if even all the clusters hold too few, or the query has no nearest one.
    """
    probed, n_rows = [], 0
    for cluster in ranked[ranked >= 0]:
        members = membership.members(cluster)
        probed.append(members[allowed[members]])
        n_rows += len(probed[-1])
        if n_rows >= goal.top_k and n_probes <= len(probed) < len(ranked):
            pieces = blocks.pieces(features.blocks, np.sort(np.concatenate(probed)))
            return search([(Block(b.numbers, b.rows), None) for b in pieces], query, goal)
    return None


def warm_up(features: Features) -> None:
    """Load the kernels and the indexes, which the event loop must not be the one to do."""
    for block, mask in features.select():
        query = np.ones((1, 1 if sparse.issparse(block.rows) else block.rows.shape[1]), np.float32)
        for score in get_args(Score):
            _search_block(block, mask, query, Goal(1, score), None)
