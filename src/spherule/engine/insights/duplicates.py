"""Groups near-duplicates around the earliest of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.insights.members import RowNumbers
from spherule.engine.insights.pairs import (
    DUPLICATE_THRESHOLD,
    HIGHEST_BAR,
    Pairs,
    TooManyPairsError,
    comparable_rows,
    find_pairs,
)
from spherule.engine.matrices import Matrix
from spherule.engine.rows.interface import Rows
from spherule.engine.simd.jit import kernel
from spherule.errors import LimitExceededError

PAIRS_AT_ONCE, PAIRS_PER_ROW = 2**20, 4  # The larger of these bounds the memory.

N_SAMPLED_ROWS = 1024
MIN_DISTINCT_ROWS = 20  # Fewer do not show what is usual.
SAME_COSINE = 0.998  # Nearer rows are copies, however narrow the cone that holds them all.
FAR_QUANTILE = 0.1  # Low, so that the other rows set the scale even beside a crowd of loose copies.
NARROW_COSINE = 0.5
MOST_MISTAKEN = 0.01  # Of the sampled rows.


class Duplicates(NamedTuple):
    """Each row that can go, sorted by the row that is kept in its place."""

    kept: RowNumbers
    dropped: RowNumbers
    similarities: NDArray[np.float32]

    def survivors(self, n_rows: int) -> NDArray[np.bool_]:
        return np.isin(np.arange(n_rows), self.dropped, invert=True)

    def groups(self) -> dict[int, RowNumbers]:
        """The duplicates of each kept row that has any."""
        kept, firsts = np.unique(self.kept, return_index=True)
        return dict(zip(kept.tolist(), np.split(self.dropped, firsts)[1:], strict=True))


def duplicate_groups(
    matrix: Matrix,
    threshold: float = DUPLICATE_THRESHOLD,
    *,
    mask: NDArray[np.bool_] | None = None,
    check_threshold: bool = True,
    n_threads: int | None = None,
    heartbeat: Callable[[], None] = lambda: None,
) -> Duplicates:
    """Drop each row whose cosine to an earlier, kept row reaches the threshold.

    Chains do not form: a row that is only like a dropped one stays. Memory follows the rows, even
    if all are equal. A threshold that unrelated rows reach is refused, unless `check_threshold` is
    false. The other options are those of `similar_pairs`.
    """
    rows, numbers = comparable_rows(matrix, threshold, mask, n_threads, heartbeat)
    if check_threshold and len(rows) >= MIN_DISTINCT_ROWS:
        _require_unusual(rows, threshold)
    keepers, similarities = np.arange(len(rows)), np.ones(len(rows), np.float32)
    _settle(rows, threshold, 0, len(rows), keepers, similarities)
    dropped = np.flatnonzero(keepers != np.arange(len(rows)))
    dropped = dropped[np.argsort(keepers[dropped], kind="stable")]
    return Duplicates(numbers[keepers[dropped]], numbers[dropped], similarities[dropped])


def _require_unusual(rows: Rows, threshold: float) -> None:
    """Refuse a threshold that pairs rows whose cosine is nearer that of unrelated ones than 1.

    Some encoders put every text in a narrow cone, where even 0.95 is usual.
    """
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), N_SAMPLED_ROWS), False)
    vectors = rows.take(np.sort(chosen)).vectors()
    cosines = vectors @ vectors.T
    cosines = cosines.toarray() if sparse.issparse(cosines) else cosines
    distinct = np.flatnonzero(~np.tril(cosines >= SAME_COSINE, -1).any(axis=1))
    if len(distinct) < MIN_DISTINCT_ROWS:
        return
    earlier, later = (distinct[ends] for ends in np.triu_indices(len(distinct), 1))
    cosines = cosines[earlier, later]
    far, usual = np.quantile(cosines, [FAR_QUANTILE, 0.5])
    mistaken = np.unique(later[(cosines >= threshold) & (cosines < (1 + far) / 2)])
    if far > NARROW_COSINE and len(mistaken) > MOST_MISTAKEN * len(distinct):
        gap = (1 - DUPLICATE_THRESHOLD) * (1 - usual)  # The default, scaled to the cone.
        raise LimitExceededError(
            f"A threshold of {threshold} would drop distinct documents: the usual cosine between "
            f"two of these vectors is {usual:.3f}. Give a threshold such as "
            f"{1 - gap:.{math.ceil(-math.log10(gap))}f}."
        )


def _settle(
    rows: Rows, threshold: float, first: int, end: int, out_keepers: Any, out_similarities: Any
) -> None:
    """Decide the rows `first:end`, given that those before are decided.

    Where their pairs are too many to hold, the earliest are decided first. Their groups then take
    the crowds of copies among the rest in one pass.
    """
    alive = np.flatnonzero(out_keepers[:end] == np.arange(end))
    try:
        pairs = find_pairs(rows.take(alive), threshold, max(PAIRS_AT_ONCE, PAIRS_PER_ROW * end))
    except TooManyPairsError:
        middle = first + max((end - first) // 8, 1)
    else:
        pairs = Pairs(alive[pairs.earlier], alive[pairs.later], pairs.similarities)
        _follow(pairs, first, out_keepers, out_similarities)
        return
    _settle(rows, threshold, first, middle, out_keepers, out_similarities)
    leaders = np.flatnonzero(np.bincount(out_keepers[:middle]) > 1)
    rest = alive[alive >= middle]
    if leaders.size and rest.size:
        labels, costs, _ = rows.take(rest).nearest(rows.take(leaders).vectors())
        near = 1 - costs >= min(threshold, HIGHEST_BAR)
        out_keepers[rest[near]] = leaders[labels[near]]
        out_similarities[rest[near]] = 1 - costs[near].clip(min=0)
    _settle(rows, threshold, middle, end, out_keepers, out_similarities)


@kernel
def _follow(pairs: Pairs, first: int, out_keepers: Any, out_similarities: Any) -> None:
    """In the pairs' order, a row's own fate is known before it can take a later one."""
    for pair in range(len(pairs.earlier)):
        one, other = pairs.earlier[pair], pairs.later[pair]
        if other >= first and out_keepers[one] == one and out_keepers[other] == other:
            out_keepers[other], out_similarities[other] = one, pairs.similarities[pair]
