"""Moves centroids from where they are spare to where they are needed.

Lloyd's passes only shift a centroid locally, so two can share one group while another straddles
two. Splitting the costliest clusters, refining, and merging the cheapest pairs mends that (after
Fritzke, "Breathing K-Means", 2020).
"""

from typing import Any

import numpy as np

from spherule.engine.geometry import Totals
from spherule.engine.jit import kernel
from spherule.engine.matrices import Matrix, beside, namespace, stack, to_host
from spherule.engine.partition import Partition
from spherule.engine.rows import UNASSIGNED, Rule

NUDGE = 0.03  # A twin this far towards a member divides the cluster across that direction.


def split(partition: Partition, n_labelled: int, n_extra: int) -> Matrix:
    """Add empty clusters, and give centroids where each is the twin of a costly cluster's."""
    totals, rows, xp = partition.totals, partition.rows, namespace(partition.labels)
    centroids = partition.centroids()
    costliest = xp.argsort(-rows.geometry.costs(totals), stable=True)[:n_extra]
    costs = partition.costs[:n_labelled].clip(min=0)
    by_cluster_and_cost = xp.argsort(
        partition.labels[:n_labelled] + costs / (2 * costs.max() + 1e-30)
    )
    last_members = xp.astype(xp.cumulative_sum(totals.sizes), xp.int64) - 1
    farthest = rows.take(by_cluster_and_cost[last_members[costliest]]).vectors()
    twins = rows.geometry.project(centroids[costliest] * (1 - NUDGE) + farthest * NUDGE)
    blank = xp.zeros_like(totals.tallies[: len(twins)])
    partition.totals = Totals(stack([totals.sums, 0 * twins]), stack([totals.tallies, blank]))
    return stack([centroids, twins])


def merge(partition: Partition, n_clusters: int) -> None:
    """Join the pairs of neighbours whose union costs least (Ward's rule), down to `n_clusters`."""
    while (n_spare := partition.n_clusters - n_clusters) > 0:
        totals, centroids = partition.totals, partition.centroids()
        own = np.arange(partition.n_clusters, dtype=np.int32)
        rule = Rule(held=beside(own, centroids), hasty=True, must_leave=True)
        neighbours = partition.rows.like(centroids).nearest(centroids, rule)
        partners, masses = (
            to_host(neighbours.labels),
            to_host(partition.rows.geometry.masses(totals)),
        )
        prices = to_host(neighbours.costs) / (1 / (masses + 1e-30) + 1 / (masses[partners] + 1e-30))
        # Each pair may be listed from both ends. Dearer pairs wait for a round with fresh prices.
        cheapest = np.argsort(prices, kind="stable")[: 2 * n_spare]
        targets = own.copy()
        _match(cheapest, partners, n_spare, np.zeros(len(own), np.bool_), targets)

        kept = targets == own
        renumbered = np.append((np.cumsum(kept) - 1)[targets], UNASSIGNED).astype(np.int32)
        gone, into, kept = (
            beside(numbers, centroids)
            for numbers in (np.flatnonzero(~kept), targets[~kept], np.flatnonzero(kept))
        )
        totals.sums[into] += totals.sums[gone]
        totals.tallies[into] += totals.tallies[gone]
        partition.totals = Totals(totals.sums[kept], totals.tallies[kept])
        partition.labels = beside(renumbered, centroids)[partition.labels]


@kernel
def _match(clusters: Any, partners: Any, n_wanted: int, taken: Any, out_targets: Any) -> None:
    """Pair clusters with their partners, in order, so that none is in two pairs."""
    for cluster in clusters:
        partner = partners[cluster]
        if n_wanted and not (taken[cluster] or taken[partner]):
            taken[cluster] = taken[partner] = True
            out_targets[cluster] = partner
            n_wanted -= 1
