"""Finds the pairs of rows whose cosine reaches a threshold, without comparing every two."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.arrays import Integers, Mask, Matrix, RowNumbers, Vector
from spherule.engine.neighbours.cells import BLOCK_ROWS, overlapping_cells, read_float32
from spherule.engine.rows.inputs import check_matrix, require_finite
from spherule.engine.rows.interface import Rows
from spherule.engine.rows.sparse.table import Csr
from spherule.engine.simd.jit import kernel
from spherule.engine.simd.threads import Heartbeat, Threads, one_blas_thread
from spherule.engine.space import Space
from spherule.errors import InvalidOptionError, LimitExceededError

DUPLICATE_THRESHOLD = 0.95
MAX_PAIRS = 5_000_000
MAX_THRESHOLD = 1 - 2e-6  # The float32 cosine of equal rows can fall this low.
MAX_BRUTE_FORCE_ROWS = 4096  # Up to here, every two dense rows are compared.
BATCH_PAIRS = 2**18


class Pairs(NamedTuple):
    """Sorted by the earlier row, and then by the later."""

    earlier: RowNumbers
    later: RowNumbers
    similarities: NDArray[np.float32]


# A share of a search for one thread, which yields unsorted pairs in batches of bounded size.
Task = Callable[[], Iterator[Pairs]]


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
    mask: Mask | None = None,
    max_pairs: int = MAX_PAIRS,
    n_threads: int | None = None,
    heartbeat: Heartbeat = lambda: None,
) -> Pairs:
    """The pairs with at least this cosine: all of them for sparse rows, and 99% for dense ones.

    Only rows where `mask` is true take part.
    """
    require_threshold(threshold)
    rows, numbers = comparable_rows(matrix, mask, Threads(n_threads, heartbeat))
    earlier, later, similarities = find_pairs(rows, threshold, max_pairs)
    return Pairs(numbers[earlier], numbers[later], similarities)


def unit_rows(matrix: Matrix, threads: Threads) -> tuple[Rows, Mask]:
    """The rows under the cosine, whatever metric they were fitted by, and which are not zero."""
    matrix = check_matrix(matrix)
    rows = Space.around(matrix, "cosine", threads).rows(matrix, threads)
    require_finite(lengths := rows.lengths())
    return rows, lengths > 0


def comparable_rows(matrix: Matrix, mask: Mask | None, threads: Threads) -> tuple[Rows, RowNumbers]:
    """The unit rows that are not zero and pass the mask, and their numbers."""
    rows, usable = unit_rows(matrix, threads)
    if mask is not None and len(mask) != len(rows):
        raise InvalidOptionError(f"The mask has {len(mask)} entries for {len(rows)} rows.")
    numbers = np.flatnonzero(usable if mask is None else usable & mask)
    return rows.take(numbers), numbers


def find_pairs(rows: Rows, threshold: float, max_pairs: int) -> Pairs:
    counts: list[int] = []
    refusal = TooManyPairsError.at(threshold, max_pairs)

    def collect(task: Task) -> list[Pairs]:
        batches = []
        for batch in task():
            batches.append(batch)
            counts.append(len(batch.earlier))
            if sum(counts) > 2 * max_pairs:  # A pair can be found from both of its rows.
                raise refusal
        return batches

    join = _join_sparse if rows.kind == "sparse" else _join_dense
    with one_blas_thread():
        tasks = join(rows, min(threshold, MAX_THRESHOLD)) if len(rows) else []
        # The two cosines of a pair that is found twice may differ, so the tasks' order is kept.
        batches = [batch for found in rows.threads.map(collect, tasks) for batch in found]
    empty = Pairs(np.arange(0), np.arange(0), np.empty(0, np.float32))
    earlier, later, similarities = map(np.concatenate, zip(empty, *batches, strict=True))
    _, order = np.unique(earlier * len(rows) + later, return_index=True)
    if len(order) > max_pairs:
        raise refusal
    return Pairs(earlier[order], later[order], similarities[order].clip(max=1))


def _join_dense(rows: Rows, threshold: float) -> list[Task]:
    one_cell = [(np.arange(len(rows)), np.arange(0))]
    cells = overlapping_cells(rows, threshold) if len(rows) > MAX_BRUTE_FORCE_ROWS else one_cell
    return [partial(_compare, rows, members, spilled, threshold) for members, spilled in cells]


def _compare(
    rows: Rows, members: RowNumbers, spilled: RowNumbers, threshold: float
) -> Iterator[Pairs]:
    """Compare a cell's members with each other, and with the rows that spill into the cell."""
    for first in range(0, len(members), BLOCK_ROWS):
        block = members[first : first + BLOCK_ROWS]
        vectors = read_float32(rows, block)
        others = np.concatenate([members[first + BLOCK_ROWS :], spilled])
        for compared in (block, *np.split(others, range(BLOCK_ROWS, len(others), BLOCK_ROWS))):
            scores = (vectors if compared is block else read_float32(rows, compared)) @ vectors.T
            places = np.flatnonzero(scores >= threshold)
            one, other = compared[places // len(block)], block[places % len(block)]
            if (once := (one < other) | (compared is not block)).any():
                ends = np.minimum(one, other)[once], np.maximum(one, other)[once]
                yield Pairs(*ends, scores.ravel()[places[once]])


def _join_sparse(rows: Rows, threshold: float) -> list[Task]:
    """Find every pair by prefix filtering (Bayardo, Ma and Srikant, 2007).

    With the rarest columns first, a cosine is at most the product of the two rows' lengths from
    their first shared column on. So that column lies in a short prefix of each row.
    """
    ordered: sparse.csr_array = rows.vectors()
    ranks = np.argsort(np.argsort(np.bincount(ordered.indices), kind="stable")).astype(np.int32)
    ordered = sparse.csr_array((ordered.data.copy(), ranks[ordered.indices], ordered.indptr))
    ordered.sort_indices()
    cumulative = np.concatenate([[0], np.cumsum(ordered.data**2)])
    tails = np.repeat(cumulative[ordered.indptr[1:]], np.diff(ordered.indptr)) - cumulative[:-1]
    tails = np.sqrt(tails.clip(min=0)) + 1e-6  # The row's length from each non-zero on.
    tails[tails < threshold] = 0
    prefixes = sparse.csr_array((tails, ordered.indices, ordered.indptr), copy=True)
    prefixes.eliminate_zeros()
    tables = tuple(Csr.of(each, np.float32) for each in (ordered, prefixes, prefixes.T.tocsr()))
    n_columns = ordered.shape[1]  # The tasks keep only this and the tables alive.

    def compare(first: int, end: int) -> Iterator[Pairs]:
        scratch = np.zeros(n_columns, np.float32), np.full(len(rows), -1, np.int32)
        earlier, later = np.empty((2, BATCH_PAIRS + len(rows)), np.int64)
        out = Pairs(earlier, later, np.empty(len(later), np.float32))
        while first < end:
            first, n_found = _compare_prefixes(tables, first, end, threshold, scratch, out)
            yield Pairs._make(array[:n_found].copy() for array in out)

    size = max(BLOCK_ROWS, len(rows) // 256)
    return [partial(compare, at, min(at + size, len(rows))) for at in range(0, len(rows), size)]


@kernel
def _compare_prefixes(
    tables: tuple[Csr, ...],
    first: int,
    end: int,
    threshold: float,
    scratch: tuple[Vector, Integers],
    out: Pairs,
) -> tuple[int, int]:
    """Pair rows with earlier ones until a batch is full. Return the next row and the count."""
    rows, prefixes, postings = tables
    # The current row in dense form, and for each row the last one that it was compared with.
    scratch_row, scratch_seen = scratch
    earlier, later, similarities = out
    n_found = 0
    for row in range(first, end):
        if n_found >= BATCH_PAIRS:
            return row, n_found
        for at in range(rows.starts[row], rows.starts[row + 1]):
            scratch_row[rows.columns[at]] = rows.values[at]
        for entry in range(prefixes.starts[row], prefixes.starts[row + 1]):
            column = prefixes.columns[entry]
            for place in range(postings.starts[column], postings.starts[column + 1]):
                other = postings.columns[place]
                if other >= row:
                    break
                bound = prefixes.values[entry] * postings.values[place]
                if scratch_seen[other] == row or bound < threshold:
                    continue
                scratch_seen[other], cosine = row, 0.0
                for at in range(rows.starts[other], rows.starts[other + 1]):
                    cosine += scratch_row[rows.columns[at]] * rows.values[at]
                if cosine >= threshold:
                    earlier[n_found], later[n_found], similarities[n_found] = other, row, cosine
                    n_found += 1
        for at in range(rows.starts[row], rows.starts[row + 1]):
            scratch_row[rows.columns[at]] = 0
    return end, n_found
