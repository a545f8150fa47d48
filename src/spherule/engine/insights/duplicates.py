"""Groups near-duplicates around the earliest of them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Integers, Mask, Matrix, PerRow, RowNumbers
from spherule.engine.matrices import densify
from spherule.engine.neighbours.pairs import (
    DUPLICATE_THRESHOLD,
    MAX_THRESHOLD,
    Pairs,
    TooManyPairsError,
    comparable_rows,
    find_pairs,
    require_threshold,
)
from spherule.engine.rows.interface import Rows
from spherule.engine.simd.jit import kernel
from spherule.engine.simd.threads import Heartbeat, Threads
from spherule.errors import LimitExceededError

PAIRS_AT_ONCE, PAIRS_PER_ROW = 2**20, 4  # Whichever allows more pairs limits those in memory.

N_SAMPLED_ROWS = 1024
MIN_DISTINCT_ROWS = 20  # Fewer rows do not show which cosines are usual.
SAME_COSINE = 0.998  # Rows this similar are copies, even if all rows lie in a narrow cone.
FAR_QUANTILE = 0.1  # Low, so that unrelated rows set the scale even among many loose copies.
NARROW_COSINE = 0.5  # Unrelated rows that are more similar than this lie in a narrow cone.
MAX_MISTAKEN_SHARE = 0.01  # Of the sampled rows, which a threshold may wrongly drop.


class Duplicates(NamedTuple):
    """Each dropped row with the row that is kept in its place, sorted by the kept row."""

    kept: RowNumbers
    dropped: RowNumbers
    similarities: NDArray[np.float32]

    def survivors(self, n_rows: int) -> Mask:
        return np.isin(np.arange(n_rows), self.dropped, invert=True)

    def groups(self) -> dict[int, RowNumbers]:
        """The duplicates of each kept row that has any."""
        kept, firsts = np.unique(self.kept, return_index=True)
        return dict(zip(kept.tolist(), np.split(self.dropped, firsts)[1:], strict=True))


def duplicate_groups(
    matrix: Matrix,
    threshold: float = DUPLICATE_THRESHOLD,
    *,
    mask: Mask | None = None,
    check_threshold: bool = True,
    n_threads: int | None = None,
    heartbeat: Heartbeat = lambda: None,
) -> Duplicates:
    """Drop each row whose cosine to an earlier, kept row reaches the threshold.

    Chains do not form: a row that resembles only a dropped row is kept. Memory is linear in the
    rows, even if all are equal. A threshold that unrelated rows reach is refused, unless
    `check_threshold` is false. The other options are those of `similar_pairs`.
    """
    require_threshold(threshold)
    rows, numbers = comparable_rows(matrix, mask, Threads(n_threads, heartbeat))
    if check_threshold and len(rows) >= MIN_DISTINCT_ROWS:
        _require_selective(rows, threshold)
    keepers, similarities = np.arange(len(rows)), np.ones(len(rows), np.float32)
    _deduplicate(rows, threshold, 0, len(rows), keepers, similarities)
    dropped = np.flatnonzero(keepers != np.arange(len(rows)))
    dropped = dropped[np.argsort(keepers[dropped], kind="stable")]
    return Duplicates(numbers[keepers[dropped]], numbers[dropped], similarities[dropped])


def _require_selective(rows: Rows, threshold: float) -> None:
    """Refuse a threshold that pairs rows whose cosine is closer to that of unrelated rows than 1.

    Some encoders put every text in a narrow cone, where even a cosine of 0.95 is usual.
    """
    chosen = np.random.default_rng(0).choice(len(rows), min(len(rows), N_SAMPLED_ROWS), False)
    vectors = rows.take(np.sort(chosen)).vectors()
    cosines = densify(vectors @ vectors.T)
    distinct = np.flatnonzero(~np.tril(cosines >= SAME_COSINE, -1).any(axis=1))
    if len(distinct) < MIN_DISTINCT_ROWS:
        return
    earlier, later = (distinct[ends] for ends in np.triu_indices(len(distinct), 1))
    cosines = cosines[earlier, later]
    far, usual = np.quantile(cosines, [FAR_QUANTILE, 0.5])
    mistaken = np.unique(later[(cosines >= threshold) & (cosines < (1 + far) / 2)])
    if far > NARROW_COSINE and len(mistaken) > MAX_MISTAKEN_SHARE * len(distinct):
        gap = (1 - DUPLICATE_THRESHOLD) * (1 - usual)  # The default, scaled to the cone.
        raise LimitExceededError(
            f"A threshold of {threshold} would drop distinct documents: the usual cosine between "
            f"two of these vectors is {usual:.3f}. Give a threshold such as "
            f"{1 - gap:.{math.ceil(-math.log10(gap))}f}."
        )


def _deduplicate(
    rows: Rows, threshold: float, first: int, end: int, out_keepers: Integers, out_cosines: PerRow
) -> None:
    """Decide which of the rows `first:end` are dropped, given that all earlier rows are decided.

    If their pairs are too many to hold, the first eighth is decided first. The rest is then
    compared with that part's groups in one pass, which removes large sets of copies cheaply.
    """
    kept = np.flatnonzero(out_keepers[:end] == np.arange(end))
    try:
        pairs = find_pairs(rows.take(kept), threshold, max(PAIRS_AT_ONCE, PAIRS_PER_ROW * end))
    except TooManyPairsError:
        middle = first + max((end - first) // 8, 1)
    else:
        pairs = Pairs(kept[pairs.earlier], kept[pairs.later], pairs.similarities)
        _drop_later_rows(pairs, first, out_keepers, out_cosines)
        return
    _deduplicate(rows, threshold, first, middle, out_keepers, out_cosines)
    copied = np.flatnonzero(np.bincount(out_keepers[:middle]) > 1)
    rest = kept[kept >= middle]
    if copied.size and rest.size:
        labels, costs, _ = rows.take(rest).nearest(rows.take(copied).vectors())
        near = 1 - costs >= min(threshold, MAX_THRESHOLD)
        out_keepers[rest[near]] = copied[labels[near]]
        out_cosines[rest[near]] = 1 - costs[near].clip(min=0)
    _deduplicate(rows, threshold, middle, end, out_keepers, out_cosines)


@kernel
def _drop_later_rows(pairs: Pairs, first: int, out_keepers: Integers, out_cosines: PerRow) -> None:
    """The pairs are sorted, so each row is decided before it can replace a later one."""
    for pair in range(len(pairs.earlier)):
        one, other = pairs.earlier[pair], pairs.later[pair]
        if other >= first and out_keepers[one] == one and out_keepers[other] == other:
            out_keepers[other], out_cosines[other] = one, pairs.similarities[pair]
