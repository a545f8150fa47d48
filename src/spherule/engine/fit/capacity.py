"""Limits clusters to `max_cluster_size`. A row counts as one, whatever its weight."""

import math
from typing import NamedTuple

import numpy as np

from spherule.engine.arrays import Mask, Matrix
from spherule.engine.fit.labelling import Labelling
from spherule.engine.fit.partition import centroids_of
from spherule.engine.rows.interface import UNASSIGNED, Nearest, Rows, Rule

MAX_ROUNDS = 12
MIN_GAIN = 0.002


class Capped(NamedTuple):
    labelling: Labelling
    moved: Mask  # The rows that are not at their nearest centroid.


def cap_sizes(rows: Rows, centroids: Matrix, n_clusters: int, cap: int) -> Capped:
    """Assign under the cap, and let the centroids follow their rows while that lowers the cost.

    Every given centroid must be some row's nearest. No cluster of the result is empty.
    """
    best = _assign(rows, _with_copies(rows, centroids, n_clusters, cap), cap)
    assigned = np.flatnonzero(best.labelling.nearest.labels != UNASSIGNED)
    members = rows.take(assigned)
    for _ in range(MAX_ROUNDS if best.moved.any() else 0):
        before, n_filled = best.labelling, len(best.labelling.weights)
        totals = members.tally(before.nearest.labels[assigned], n_filled)
        candidate = _assign(rows, centroids_of(totals, members), cap)
        if candidate.labelling.cost < before.cost and len(candidate.labelling.weights) == n_filled:
            best = candidate
        if best.labelling.cost >= (1 - MIN_GAIN) * before.cost:
            break
    return best


def _with_copies(rows: Rows, centroids: Matrix, n_clusters: int, cap: int) -> Matrix:
    """Where equal rows left too few centroids, repeat the centroids of the fullest clusters."""
    sources = list(range(centroids.shape[0]))
    if len(sources) < n_clusters or len(sources) * cap < len(rows):
        loads = np.bincount(rows.nearest(centroids).labels + 1)[1:]
        n_clusters = max(n_clusters, math.ceil(loads.sum() / cap))
        while len(sources) < n_clusters and loads.max() > cap:
            sources.append(int(loads.argmax()))
            loads[sources[-1]] -= cap
    return centroids[np.array(sources)]


def _assign(rows: Rows, centroids: Matrix, cap: int) -> Capped:
    """A cluster over the cap keeps the rows that would lose most by leaving it.

    The evicted rows choose again among the clusters with room, so each round fills at least one.
    """
    labels, costs, runners_up = rows.nearest(centroids, Rule(runners_up=True))
    first_choices = labels.copy()
    while True:
        sizes = np.bincount(labels + 1, minlength=centroids.shape[0] + 1)[1:]
        crowded = np.flatnonzero(np.append(sizes > cap, False)[labels])
        if not crowded.size:
            break
        crowded = crowded[np.lexsort((costs[crowded] - runners_up[crowded], labels[crowded]))]
        places = np.arange(len(crowded)) - np.searchsorted(labels[crowded], labels[crowded])
        evicted, not_full = np.sort(crowded[places >= cap]), np.flatnonzero(sizes < cap)
        found = rows.take(evicted).nearest(centroids[not_full], Rule(runners_up=True))
        labels[evicted], costs[evicted], runners_up[evicted] = not_full[found[0]], *found[1:]

    renumbered = np.append(np.cumsum(sizes > 0) - 1, UNASSIGNED).astype(np.int32)
    filled, nearest = centroids[np.flatnonzero(sizes)], Nearest(renumbered[labels], costs)
    return Capped(Labelling.of(rows, filled, nearest), labels != first_choices)
