"""Coarse cells: clusters, fitted to a sample, that keep a search from comparing every two rows.

An index keeps its cells, so `label_rows` fits them fully and gives each row exactly one. A search
for pairs uses its cells once, so `overlapping_cells` fits them roughly and lets them overlap.
"""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from spherule.engine.arrays import Dense, Integers, RowNumbers
from spherule.engine.fit.auto.n_clusters import rough_centroids
from spherule.engine.fit.driver import fit
from spherule.engine.geometry import COSINE
from spherule.engine.matrices import row_products, scale_rows
from spherule.engine.monitor import Monitor
from spherule.engine.options import FitOptions, Metric
from spherule.engine.rows.interface import Rows
from spherule.engine.simd.threads import Threads

CELLS_PER_ROOT = 4  # An index's number of cells, over the square root of its number of rows.
MIN_CELL_ROWS = 64  # On average. An index pads cells to whole panels, so small ones waste memory.
SAMPLE_PER_CELL, ROUGH_SAMPLE_PER_CELL = 48, 32
VALUES_PER_BLOCK, BLOCK_ROWS = 2**22, 1024
N_SYNTHETIC_PAIRS, SYNTHETIC_RECALL = 4000, 0.995


def members_of(labels: Integers, n_clusters: int = 0) -> list[RowNumbers]:
    """The ascending row numbers of each cell or cluster. A row labelled -1 is in none."""
    ends = np.cumsum(np.bincount(labels + 1, minlength=n_clusters + 1))
    keys = (labels + 1).astype(np.min_scalar_type(len(ends)))  # Short keys sort in linear time.
    return np.split(np.argsort(keys, kind="stable"), ends[:-1])[1:]


def read_float32(rows: Rows, numbers: RowNumbers | slice) -> NDArray[np.float32]:
    return rows.take(numbers).vectors().astype(np.float32)


def label_rows(
    rows: Dense, eligible: RowNumbers, metric: Metric, rng: Generator, threads: Threads
) -> Integers:
    """Each row's cell, from a fit to a sample of the `eligible` rows. No cell is empty."""
    n_cells = max(min(round(CELLS_PER_ROOT * math.sqrt(len(rows))), len(rows) // MIN_CELL_ROWS), 1)
    n_sampled = min(SAMPLE_PER_CELL * n_cells, len(rows) // 2, len(eligible))
    sample = rows[np.sort(rng.choice(eligible, n_sampled, replace=False))]
    seed = int(rng.integers(2**32))
    options = FitOptions(n_clusters=min(n_cells, n_sampled), metric=metric, random_state=seed)
    cells = fit(sample, options, n_threads=threads.limit, on_progress=lambda _: threads.heartbeat())
    size = 1 + VALUES_PER_BLOCK // rows.shape[1]
    blocks = [rows[first : first + size] for first in range(0, len(rows), size)]
    labels = threads.map(lambda block: cells.centroids.assign(block, 1).labels, blocks)
    return np.unique(np.concatenate(labels), return_inverse=True)[1]  # Zero rows make a cell.


def overlapping_cells(rows: Rows, threshold: float) -> list[tuple[RowNumbers, RowNumbers]]:
    """Each cell's own rows, and the rows that spill into it because it is nearly their nearest.

    For nearly every pair with a cosine of `threshold` or more, one row is in the other's own cell.
    """
    rng, n_cells = np.random.default_rng(0), round(math.sqrt(len(rows)))
    sample = rows.take(np.sort(rng.choice(len(rows), ROUGH_SAMPLE_PER_CELL * n_cells, False)))
    cells = np.asarray(rough_centroids(sample, n_cells, "cosine", rng, Monitor()), np.float32)
    margin = _spill_margin(sample, cells, threshold, rng)

    def assign(first: int) -> tuple[Integers, RowNumbers, Integers]:
        scores = read_float32(rows, slice(first, first + BLOCK_ROWS)) @ cells.T
        labels, own = scores.argmax(axis=1), np.arange(len(scores))
        near = scores >= scores[own, labels, None] - margin
        near[own, labels] = False
        spilled, spill_cells = np.divmod(np.flatnonzero(near), len(cells))
        return labels, first + spilled, spill_cells.astype(np.int32)

    blocks = rows.threads.map(assign, range(0, len(rows), BLOCK_ROWS))
    labels, spilled, spill_cells = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
    by_cell = zip(members_of(labels, len(cells)), members_of(spill_cells, len(cells)), strict=True)
    return [(members, spilled[places]) for members, places in by_cell]


def _spill_margin(sample: Rows, cells: Dense, threshold: float, rng: Generator) -> float:
    """How far below a row's own cell another may score, and still hold a row that pairs with it.

    This is measured on the hardest pairs: a sampled row, and that row turned towards another until
    their cosine is exactly `threshold`.
    """
    own = np.arange(N_SYNTHETIC_PAIRS)
    origins = read_float32(sample, rng.integers(len(sample), size=len(own)))
    towards = read_float32(sample, rng.integers(len(sample), size=len(own)))
    across = COSINE.project(towards - scale_rows(origins, row_products(origins, towards)))
    turned = threshold * origins + math.sqrt(1 - threshold**2) * across
    one, other = origins @ cells.T, turned @ cells.T
    needed = np.minimum(
        one.max(axis=1) - one[own, other.argmax(axis=1)],
        other.max(axis=1) - other[own, one.argmax(axis=1)],
    )
    return float(np.quantile(needed, SYNTHETIC_RECALL)) + 1e-5
