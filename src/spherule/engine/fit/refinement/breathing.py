"""Moves centroids from where they are spare to where they are needed.

Lloyd's passes only shift a centroid locally, so two can share one group while another straddles
two. Splitting the costliest clusters, refining, and merging the cheapest pairs mends that (after
Fritzke, "Breathing K-Means", 2020).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from spherule.engine.fit.partition import Partition
from spherule.engine.geometry import Totals
from spherule.engine.matrices import Matrix, stack
from spherule.engine.rows.interface import UNASSIGNED, Rule
from spherule.engine.simd.jit import kernel

NUDGE = 0.03  # A twin this far towards a member divides the cluster across that direction.


def split(partition: Partition, n_labelled: int, n_clusters: int) -> Matrix:
    """Make room for `n_clusters`, and give centroids where each added one is the twin of a
    costly cluster's. Empty clusters, as copies among the seeds leave them, count as room."""
    _drop_empty(partition, partition.n_clusters)
    totals, rows = partition.totals, partition.rows
    centroids, n_extra = partition.centroids(), n_clusters - partition.n_clusters
    by_cost = np.argsort(-rows.geometry.costs(totals), stable=True)
    costliest = by_cost[np.arange(n_extra) % len(by_cost)]
    costs = partition.costs[:n_labelled].clip(min=0)
    by_cluster_and_cost = np.argsort(
        partition.labels[:n_labelled] + costs / (2 * costs.max() + 1e-30)
    )
    last_members = np.cumsum(totals.sizes, dtype=np.int64) - 1
    farthest = rows.take(by_cluster_and_cost[last_members[costliest]]).vectors()
    twins = rows.geometry.project(centroids[costliest] * (1 - NUDGE) + farthest * NUDGE)
    blank = 0 * totals.tallies[costliest]
    partition.totals = Totals(stack([totals.sums, 0 * twins]), stack([totals.tallies, blank]))
    return stack([centroids, twins])


def merge(partition: Partition, n_clusters: int) -> None:
    """Join the pairs of neighbours whose union costs least (Ward's rule), down to `n_clusters`."""
    _drop_empty(partition, partition.n_clusters - n_clusters)
    while (n_spare := partition.n_clusters - n_clusters) > 0:
        totals, centroids = partition.totals, partition.centroids()
        own = np.arange(partition.n_clusters, dtype=np.int32)
        rule = Rule(held=own, hasty=True, must_leave=True)
        neighbours = partition.rows.like(centroids).nearest(centroids, rule)
        partners, masses = neighbours.labels, partition.rows.geometry.masses(totals)
        prices = neighbours.costs / (1 / (masses + 1e-30) + 1 / (masses[partners] + 1e-30))
        # Each pair may be listed from both ends. Dearer pairs wait for a round with fresh prices.
        cheapest = np.argsort(prices, kind="stable")[: 2 * n_spare]
        targets = own.copy()
        _match(cheapest, partners, n_spare, np.zeros(len(own), np.bool_), targets)

        _join(partition, targets)


def _drop_empty(partition: Partition, most: int) -> None:
    sizes = partition.totals.sizes
    if (empty := np.flatnonzero(sizes == 0)[:most]).size:
        targets = np.arange(len(sizes), dtype=np.int32)
        targets[empty] = UNASSIGNED
        _join(partition, targets)


def _join(partition: Partition, targets: NDArray[np.int32]) -> None:
    """Put each cluster into its target, and number those that are their own target afresh."""
    totals, kept = partition.totals, targets == np.arange(len(targets))
    joining = np.flatnonzero(~kept & (targets != UNASSIGNED))
    renumbered = np.append((np.cumsum(kept) - 1)[targets], UNASSIGNED).astype(np.int32)
    totals.sums[targets[joining]] += totals.sums[joining]
    totals.tallies[targets[joining]] += totals.tallies[joining]
    partition.totals = Totals(totals.sums[kept], totals.tallies[kept])
    partition.labels = renumbered[partition.labels]


@kernel
def _match(clusters: Any, partners: Any, n_wanted: int, taken: Any, out_targets: Any) -> None:
    """Pair clusters with their partners, in order, so that none is in two pairs."""
    for cluster in clusters:
        partner = partners[cluster]
        if n_wanted and not (taken[cluster] or taken[partner]):
            taken[cluster] = taken[partner] = True
            out_targets[cluster] = partner
            n_wanted -= 1
