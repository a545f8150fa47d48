"""Finds the pairs of rows whose cosine reaches a threshold, without comparing every two."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spherule.engine.insights.joins import Task, dense_tasks, sparse_tasks
from spherule.engine.insights.members import RowNumbers
from spherule.engine.insights.quality import directions
from spherule.engine.matrices import Matrix
from spherule.engine.rows.interface import Rows
from spherule.engine.simd.threads import Threads, one_blas_thread
from spherule.errors import InvalidOptionError, LimitExceededError

DUPLICATE_THRESHOLD = 0.95
MAX_PAIRS = 5_000_000
HIGHEST_BAR = 1 - 2e-6  # The float32 cosine of equal rows can fall this low.


class Pairs(NamedTuple):
    """Sorted by the earlier row, and then by the later."""

    earlier: RowNumbers
    later: RowNumbers
    similarities: NDArray[np.float32]


class TooManyPairsError(LimitExceededError):
    @classmethod
    def at(cls, threshold: float, max_pairs: int) -> Self:
        return cls(
            f"More than {max_pairs:,} pairs have a similarity of {threshold} or more. Raise the "
            "threshold, or ask for groups instead of pairs."
        )


def require_threshold(threshold: float) -> None:
    if not 0 < threshold <= 1:
        raise InvalidOptionError(
            f"threshold={threshold} is not valid. Give a similarity above 0, to 1."
        )


def similar_pairs(
    matrix: Matrix,
    threshold: float = DUPLICATE_THRESHOLD,
    *,
    mask: NDArray[np.bool_] | None = None,
    max_pairs: int = MAX_PAIRS,
    n_threads: int | None = None,
    heartbeat: Callable[[], None] = lambda: None,
) -> Pairs:
    """The pairs with at least this cosine: all of them for sparse rows, and 99% for dense ones.

    Only rows where `mask` is true take part. `heartbeat` is called often, and may raise to cancel.
    """
    rows, numbers = comparable_rows(matrix, threshold, mask, n_threads, heartbeat)
    earlier, later, similarities = find_pairs(rows, threshold, max_pairs)
    return Pairs(numbers[earlier], numbers[later], similarities)


def comparable_rows(
    matrix: Matrix,
    threshold: float,
    mask: Any,
    n_threads: int | None,
    heartbeat: Callable[[], None],
) -> tuple[Rows, RowNumbers]:
    """The rows that have a direction and pass the mask, and their numbers."""
    require_threshold(threshold)
    rows, usable = directions(matrix, Threads(n_threads, heartbeat))
    if mask is not None and len(mask) != len(rows):
        raise InvalidOptionError(f"The mask has {len(mask)} entries for {len(rows)} rows.")
    numbers = np.flatnonzero(usable if mask is None else usable & mask)
    return rows.take(numbers), numbers


def find_pairs(rows: Rows, threshold: float, max_pairs: int) -> Pairs:
    parts = [Pairs(np.arange(0), np.arange(0), np.empty(0, np.float32))]
    counts: list[int] = []
    refusal = TooManyPairsError.at(threshold, max_pairs)

    def collect(task: Task) -> None:
        for found in task():
            parts.append(Pairs(*found))
            counts.append(len(found[0]))
            if sum(counts) > 2 * max_pairs:  # A pair can be found from both of its rows.
                raise refusal

    bar = min(threshold, HIGHEST_BAR)
    with one_blas_thread():
        tasks = (sparse_tasks if rows.is_sparse else dense_tasks)(rows, bar) if len(rows) else []
        rows.threads.map(collect, tasks)
    earlier, later, similarities = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    _, order = np.unique(earlier * len(rows) + later, return_index=True)
    if len(order) > max_pairs:
        raise refusal
    return Pairs(earlier[order], later[order], similarities[order].clip(max=1))
