"""Holds clusters to `max_cluster_size`. A row counts as one, whatever its weight."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.fit.labelling import Labelling
from spherule.engine.fit.partition import centroids_of
from spherule.engine.matrices import Matrix
from spherule.engine.rows.interface import UNASSIGNED, Nearest, Rows, Rule

MOST_ROUNDS = 12
LEAST_GAIN = 0.002


class Capped(NamedTuple):
    labelling: Labelling
    moved: NDArray[np.bool_]  # The rows that are not at their nearest centroid.


def hold_to_size(rows: Rows, centroids: Matrix, n_clusters: int, cap: int) -> Capped:
    """Assign under the cap, and let the centroids follow their rows while that lowers the cost.

    Every given centroid must be some row's nearest. No cluster of the result is empty.
    """
    best = _assign(rows, _with_copies(rows, centroids, n_clusters, cap), cap)
    assigned = np.flatnonzero(best.labelling.nearest.labels != UNASSIGNED)
    members = rows.take(assigned)
    for _ in range(MOST_ROUNDS if best.moved.any() else 0):
        before, n_filled = best.labelling, len(best.labelling.weights)
        totals = members.tally(before.nearest.labels[assigned], n_filled)
        rival = _assign(rows, centroids_of(totals, members), cap)
        if rival.labelling.cost < before.cost and len(rival.labelling.weights) == n_filled:
            best = rival
        if best.labelling.cost >= (1 - LEAST_GAIN) * before.cost:
            break
    return best


def _with_copies(rows: Rows, centroids: Matrix, n_clusters: int, cap: int) -> Matrix:
    """Where equal rows left too few centroids, let the fullest clusters stand more than once."""
    sources = list(range(centroids.shape[0]))
    if len(sources) < n_clusters or len(sources) * cap < len(rows):
        loads = np.bincount(rows.nearest(centroids).labels + 1)[1:]
        n_clusters = max(n_clusters, math.ceil(loads.sum() / cap))
        while len(sources) < n_clusters and loads.max() > cap:
            sources.append(int(loads.argmax()))
            loads[sources[-1]] -= cap
    return centroids[np.array(sources)]


def _assign(rows: Rows, centroids: Matrix, cap: int) -> Capped:
    """A cluster that is too full keeps the rows with most to lose. The others choose again among
    the clusters with room, so each round closes at least one for good."""
    labels, costs, runners_up = _nearest(rows, centroids)
    first_choices = labels.copy()
    while True:
        sizes = np.bincount(labels + 1, minlength=centroids.shape[0] + 1)[1:]
        crowded = np.flatnonzero(np.append(sizes > cap, False)[labels])
        if not crowded.size:
            break
        crowded = crowded[np.lexsort((costs[crowded] - runners_up[crowded], labels[crowded]))]
        places = np.arange(len(crowded)) - np.searchsorted(labels[crowded], labels[crowded])
        evicted, roomy = np.sort(crowded[places >= cap]), np.flatnonzero(sizes < cap)
        found = _nearest(rows.take(evicted), centroids[roomy])
        labels[evicted], costs[evicted], runners_up[evicted] = roomy[found[0]], *found[1:]

    renumbered = np.append(np.cumsum(sizes > 0) - 1, UNASSIGNED).astype(np.int32)
    filled, nearest = centroids[np.flatnonzero(sizes)], Nearest(renumbered[labels], costs, None)
    return Capped(Labelling.of(rows, filled, nearest), labels != first_choices)


def _nearest(rows: Rows, centroids: Matrix) -> Nearest:
    return rows.nearest(centroids, Rule(runners_up=True))
