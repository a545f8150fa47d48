"""Moves centroids from where they are spare to where they are needed.

Lloyd's passes only shift a centroid locally, so two can share one group while another straddles
two. Splitting the costliest clusters, refining, and merging the cheapest pairs mends that (after
Fritzke, "Breathing K-Means", 2020).
"""

import numpy as np

from spherule.engine.arrays import Integers, Labels, Mask, Matrix
from spherule.engine.fit.partition import LabelledPartition
from spherule.engine.geometry import Totals
from spherule.engine.matrices import stack
from spherule.engine.merging import merge_prices
from spherule.engine.rows.dense.rows import DenseRows
from spherule.engine.rows.interface import UNASSIGNED, Rule
from spherule.engine.simd.jit import kernel

NUDGE = 0.03  # How far a centroid's twin starts towards the cluster's farthest row.


def split(partition: LabelledPartition, n_labelled: int, n_clusters: int) -> Matrix:
    """Drop the empty clusters, and split the costliest until there are `n_clusters` centroids."""
    _drop_empty(partition, partition.n_clusters)
    totals, rows = partition.totals, partition.rows
    centroids, n_extra = partition.centroids(), n_clusters - partition.n_clusters
    by_cost = np.argsort(-rows.geometry.costs(totals), stable=True)
    costliest = by_cost[np.arange(n_extra) % len(by_cost)]
    costs = partition.costs[:n_labelled].clip(min=0)
    keys = partition.labels[:n_labelled] + costs / (2 * costs.max() + 1e-30)  # Cluster, then cost.
    last_members = np.cumsum(totals.sizes, dtype=np.int64) - 1
    farthest = rows.take(np.argsort(keys)[last_members[costliest]]).vectors()
    twins = rows.geometry.project(centroids[costliest] * (1 - NUDGE) + farthest * NUDGE)
    blank = 0 * totals.tallies[costliest]
    partition.totals = Totals(stack([totals.sums, 0 * twins]), stack([totals.tallies, blank]))
    return stack([centroids, twins])


def merge(partition: LabelledPartition, rows: DenseRows, n_clusters: int) -> None:
    """Join the pairs of neighbours whose union costs least (Ward's rule), down to `n_clusters`.

    Unlike `merge_all` this needs no table of all pairs: it prices only each cluster's nearest.
    """
    _drop_empty(partition, partition.n_clusters - n_clusters)
    while (n_spare := partition.n_clusters - n_clusters) > 0:
        totals, centroids = partition.totals, partition.centroids()
        own = np.arange(partition.n_clusters, dtype=np.int32)
        rule = Rule(current=own, approximate=True, must_leave=True)
        neighbours = rows.from_centroids(centroids).nearest(centroids, rule)
        partners, masses = neighbours.labels, rows.geometry.masses(totals) + 1e-30
        prices = merge_prices(neighbours.costs, masses, masses[partners])
        # Each pair may be listed from both ends. Costlier pairs wait for a round with fresh prices.
        cheapest = np.argsort(prices, kind="stable")[: 2 * n_spare]
        targets = own.copy()
        _match(cheapest, partners, n_spare, np.zeros(len(own), np.bool_), targets)
        _join(partition, targets)


def _drop_empty(partition: LabelledPartition, limit: int) -> None:
    sizes = partition.totals.sizes
    if (empty := np.flatnonzero(sizes == 0)[:limit]).size:
        targets = np.arange(len(sizes), dtype=np.int32)
        targets[empty] = UNASSIGNED
        _join(partition, targets)


def _join(partition: LabelledPartition, targets: Labels) -> None:
    """Merge each cluster into its target, and renumber the clusters that remain."""
    totals, kept = partition.totals, targets == np.arange(len(targets))
    joining = np.flatnonzero(~kept & (targets != UNASSIGNED))
    renumbered = np.append((np.cumsum(kept) - 1)[targets], UNASSIGNED).astype(np.int32)
    totals.sums[targets[joining]] += totals.sums[joining]
    totals.tallies[targets[joining]] += totals.tallies[joining]
    partition.totals = Totals(totals.sums[kept], totals.tallies[kept])
    partition.labels = renumbered[partition.labels]


@kernel
def _match(
    clusters: Integers, partners: Labels, n_wanted: int, scratch_taken: Mask, out_targets: Labels
) -> None:
    """Pair clusters with their partners, in order, so that none is in two pairs."""
    for cluster in clusters:
        partner = partners[cluster]
        if n_wanted and not (scratch_taken[cluster] or scratch_taken[partner]):
            scratch_taken[cluster] = scratch_taken[partner] = True
            out_targets[cluster] = partner
            n_wanted -= 1
