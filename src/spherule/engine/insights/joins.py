"""Which rows are worth comparing in a search for similar pairs, as tasks for any number of threads.

A task yields batches of (earlier rows, later rows, cosines), each of bounded size.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.fit.auto.n_clusters import rough_centroids
from spherule.engine.geometry import COSINE
from spherule.engine.insights.members import RowNumbers, members_of
from spherule.engine.matrices import row_products, scale_rows
from spherule.engine.monitor import Monitor
from spherule.engine.rows.interface import Rows
from spherule.engine.rows.sparse.rows import SparseRows
from spherule.engine.rows.sparse.table import Csr
from spherule.engine.simd.jit import kernel

Found = Iterator[tuple[RowNumbers, RowNumbers, NDArray[np.float32]]]
Task = Callable[[], Found]
Vectors = NDArray[np.float32]

BLOCK_ROWS = 1024
FEW_ROWS = 4096  # Up to here, every two dense rows are compared.
ROWS_PER_CELL = 32  # Of the sample that the cells are fitted to.
N_DECOYS, DECOY_RECALL = 4000, 0.995
BATCH_PAIRS = 2**18


def dense_tasks(rows: Rows, bar: float) -> list[Task]:
    """Divide the rows into cells. A row meets its own cell, and those that are nearly as near."""
    numbers = np.arange(len(rows))
    if len(rows) <= FEW_ROWS:
        return [partial(_compare, rows, numbers, numbers[:0], bar)]
    rng, n_cells = np.random.default_rng(0), round(math.sqrt(len(rows)))
    sample = rows.take(np.sort(rng.choice(len(rows), ROWS_PER_CELL * n_cells, replace=False)))
    cells = np.asarray(rough_centroids(sample, n_cells, "cosine", rng, Monitor()), np.float32)
    margin = _margin(sample, cells, bar, rng)

    def visit(first: int) -> tuple[Any, ...]:
        scores = _read(rows, slice(first, first + BLOCK_ROWS)) @ cells.T
        homes, own = scores.argmax(axis=1), np.arange(len(scores))
        near = scores >= scores[own, homes, None] - margin
        near[own, homes] = False
        guests, hosts = np.divmod(np.flatnonzero(near), len(cells))
        return homes, first + guests, hosts.astype(np.int32)

    visits = rows.threads.map(visit, range(0, len(rows), BLOCK_ROWS))
    homes, guests, hosts = (np.concatenate(arrays) for arrays in zip(*visits, strict=True))
    both = zip(members_of(homes, len(cells)), members_of(hosts, len(cells)), strict=True)
    return [partial(_compare, rows, members, guests[places], bar) for members, places in both]


def _margin(sample: Rows, cells: Vectors, bar: float, rng: np.random.Generator) -> float:
    """How much farther than its own a cell can be, and still hold a row's partner.

    It is measured on decoys: rows turned towards other rows until their cosine is just `bar`.
    """
    origins, towards = (_read(sample, rng.integers(len(sample), size=N_DECOYS)) for _ in range(2))
    across = COSINE.project(towards - scale_rows(origins, row_products(origins, towards)))
    decoys = bar * origins + math.sqrt(1 - bar**2) * across
    one, other, own = origins @ cells.T, decoys @ cells.T, np.arange(N_DECOYS)
    needed = np.minimum(
        one.max(axis=1) - one[own, other.argmax(axis=1)],
        other.max(axis=1) - other[own, one.argmax(axis=1)],
    )
    return float(np.quantile(needed, DECOY_RECALL)) + 1e-5


def _read(rows: Rows, numbers: Any) -> Vectors:
    return rows.take(numbers).vectors().astype(np.float32)


def _compare(rows: Rows, members: RowNumbers, guests: RowNumbers, bar: float) -> Found:
    for first in range(0, len(members), BLOCK_ROWS):
        block = members[first : first + BLOCK_ROWS]
        vectors, others = (
            _read(rows, block),
            np.concatenate([members[first + BLOCK_ROWS :], guests]),
        )
        for some in (block, *np.split(others, range(BLOCK_ROWS, len(others), BLOCK_ROWS))):
            scores = (vectors if some is block else _read(rows, some)) @ vectors.T
            places = np.flatnonzero(scores >= bar)
            one, other = some[places // len(block)], block[places % len(block)]
            if (once := (one < other) | (some is not block)).any():
                ends = np.minimum(one, other)[once], np.maximum(one, other)[once]
                yield *ends, scores.ravel()[places[once]]


def sparse_tasks(rows: Rows, bar: float) -> list[Task]:
    """Compare the rows that share a rare column (Bayardo, Ma and Srikant, 2007). None is missed.

    With the columns in order of rarity, a cosine is at most the product of the two rows' lengths
    from their first shared column on. So only a row's first few columns can be that one.
    """
    assert isinstance(rows, SparseRows)
    matrix = rows.matrix
    ranks = np.argsort(np.argsort(np.bincount(matrix.indices), kind="stable")).astype(np.int32)
    ordered = sparse.csr_array((matrix.data.copy(), ranks[matrix.indices], matrix.indptr))
    ordered.sort_indices()
    passed = np.concatenate([[0], np.cumsum(ordered.data.astype(np.float64) ** 2)])
    rests = np.repeat(passed[ordered.indptr[1:]], np.diff(ordered.indptr)) - passed[:-1]
    rests = np.sqrt(rests.clip(min=0)) + 1e-6
    heads = sparse.csr_array((rests * (rests >= bar), ordered.indices, ordered.indptr), copy=True)
    heads.eliminate_zeros()
    whole, rare, holders = (Csr.of(each, np.float32) for each in (ordered, heads, heads.T.tocsr()))

    def compare(first: int, end: int) -> Found:
        scratch = np.zeros(ordered.shape[1], np.float32), np.full(len(rows), -1, np.int32)
        room = BATCH_PAIRS + len(rows)
        out = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room, np.float32)
        while first < end:
            first, n_found = _meet(whole, rare, holders, first, end, bar, *scratch, out)
            yield out[0][:n_found].copy(), out[1][:n_found].copy(), out[2][:n_found].copy()

    size = max(BLOCK_ROWS, len(rows) // 256)
    return [partial(compare, at, min(at + size, len(rows))) for at in range(0, len(rows), size)]


@kernel
def _meet(
    rows: Csr,
    heads: Csr,
    holders: Csr,
    first: int,
    end: int,
    bar: float,
    spread: Any,
    met: Any,
    out: Any,
) -> tuple[int, int]:
    """Pair rows with earlier ones until a batch is full. Give the next row and the count."""
    earlier, later, similarities = out
    n_found = 0
    for row in range(first, end):
        if n_found >= BATCH_PAIRS:
            return row, n_found
        for at in range(rows.starts[row], rows.starts[row + 1]):
            spread[rows.columns[at]] = rows.values[at]
        for head in range(heads.starts[row], heads.starts[row + 1]):
            column = heads.columns[head]
            for place in range(holders.starts[column], holders.starts[column + 1]):
                other = holders.columns[place]
                if other >= row:
                    break
                if met[other] == row or heads.values[head] * holders.values[place] < bar:
                    continue
                met[other], cosine = row, 0.0
                for at in range(rows.starts[other], rows.starts[other + 1]):
                    cosine += spread[rows.columns[at]] * rows.values[at]
                if cosine >= bar:
                    earlier[n_found], later[n_found], similarities[n_found] = other, row, cosine
                    n_found += 1
        for at in range(rows.starts[row], rows.starts[row + 1]):
            spread[rows.columns[at]] = 0
    return end, n_found
