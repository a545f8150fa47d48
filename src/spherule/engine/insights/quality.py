"""How well the clusters are separated, and how well they agree with known classes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from spherule.engine.arrays import Floats, Integers, Labels, Matrix
from spherule.engine.insights.members import cohesions, require_one_each
from spherule.engine.matrices import scale_rows
from spherule.engine.neighbours.cells import members_of
from spherule.engine.neighbours.pairs import unit_rows
from spherule.engine.rows.interface import Rule
from spherule.engine.simd.threads import Threads
from spherule.errors import TooFewRowsError


class Silhouette(NamedTuple):
    mean: float | None  # None with fewer than two clusters.
    by_cluster: NDArray[np.float64]  # NaN for an empty cluster.
    by_row: NDArray[np.float32]  # NaN for a row that is left out or has no direction.


class Agreement(NamedTuple):
    nmi: float  # Mutual information over the mean of the two entropies.
    purity: float  # The share of rows that have their cluster's most common class.
    top_classes: Integers  # Each cluster's most common class, or -1 if it has none.
    purities: NDArray[np.float64]  # That class's share of the cluster, or NaN.


def silhouette(
    matrix: Matrix, labels: Labels, n_clusters: int, n_threads: int | None = None
) -> Silhouette:
    """Rousseeuw's silhouette under the cosine distance, exactly, in time linear in the rows.

    A unit row's mean cosine to a cluster's rows is its inner product with their mean.
    """
    everything, usable = unit_rows(matrix, Threads(n_threads))
    require_one_each(labels, len(everything))
    labels = np.where(usable, labels, -1)
    numbers = np.flatnonzero(labels >= 0)
    by_row = np.full(len(labels), np.nan, np.float32)
    present = np.bincount(labels[numbers], minlength=n_clusters) > 0
    if present.sum() < 2:
        return Silhouette(None, np.full(n_clusters, np.nan), by_row)

    rows, own = everything.take(numbers), (np.cumsum(present) - 1).astype(np.int32)[labels[numbers]]
    totals = rows.tally(own, int(present.sum()))
    means, sizes = scale_rows(totals.sums, 1 / totals.sizes), totals.sizes[own]
    # Dense rows obey `must_leave`. Sparse rows ignore it, but their runner-up is exact.
    found = rows.nearest(means, Rule(current=own, must_leave=True, runners_up=True))
    outside = np.maximum(np.where(found.labels == own, found.runners_up, found.costs), 0)
    inside = found.costs.copy()
    for cluster, members in enumerate(members_of(np.where(found.labels == own, -1, own))):
        if len(members):
            inside[members] = rows.take(members).nearest(means[[cluster]]).costs
    inside = inside.clip(min=0) * sizes / (sizes - 1).clip(min=1)

    larger, resolution = np.maximum(inside, outside), rows.geometry.resolution
    defined = (sizes > 1) & (larger > resolution)
    by_row[numbers] = defined * (outside - inside) / larger.clip(min=resolution)
    mean = float(by_row[numbers].mean(dtype=np.float64))
    return Silhouette(mean, cohesions(labels, by_row, n_clusters), by_row)


def agreement(labels: Labels, classes: Integers, n_clusters: int) -> Agreement:
    """Compare clusters with classes numbered from 0. A row whose class is -1 is left out."""
    require_one_each(labels, len(classes))
    known = (labels >= 0) & (classes >= 0)
    if not known.any():
        raise TooFewRowsError("No row has both a cluster and a class, so nothing can be compared.")
    shape = n_clusters, classes.max() + 1
    counts = sparse.csr_array((np.ones(known.sum()), (labels[known], classes[known])), shape)
    sizes, largest = counts.sum(axis=1), counts.max(axis=1).toarray()
    apart = _entropy(sizes) + _entropy(counts.sum(axis=0))
    return Agreement(
        nmi=min(max(2 * (1 - _entropy(counts.data) / apart), 0.0), 1.0) if apart else 1.0,
        purity=float(largest.sum() / sizes.sum()),
        top_classes=np.where(sizes > 0, counts.argmax(axis=1), -1),
        purities=largest / np.where(sizes > 0, sizes, np.nan),
    )


def _entropy(counts: Floats) -> float:
    return float(special.entr(counts / counts.sum()).sum())
