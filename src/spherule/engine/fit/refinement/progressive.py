"""What `auto` runs on dense rows: the quality of 20 Lloyd passes for the work of about three.

Rough centroids need few rows, so early passes run on a sample that doubles at each stage. The small
stages also split and merge clusters (`breathing.py`). The constants come from sweeps on sentence
embeddings, word vectors, images and mixtures.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from spherule.engine.arrays import Matrix, RowNumbers
from spherule.engine.fit.partition import LabelledPartition
from spherule.engine.fit.refinement.attempt import Attempt, Defaults
from spherule.engine.fit.refinement.breathing import merge, split
from spherule.engine.options import FitOptions
from spherule.engine.rows.dense.rows import DenseRows
from spherule.engine.rows.interface import Rows, Rule

FIRST_SAMPLE, LAST_SAMPLE = 16, 2048  # Rows per cluster. A larger sample moves no centroid far.
STAGE_WORK = 0.35  # A stage repeats its pass until it has read this share of the rows,
MAX_PASSES = 4  # but no more often than this.
EXTRA_SHARE = 0.25  # A breathing stage adds this share of clusters, and then merges them away.
BATCH_ROWS, MAX_BATCHES = 8, 8  # Rows per cluster in a batch, and batches in a pass.
MIN_BATCH_ROWS = 2048  # On fewer rows, the overhead of a step outweighs its products.
OVERSHOOT = 0.5  # Centroids keep drifting one way, so they are put this many passes ahead.


class Stage(NamedTuple):
    n_rows: int
    n_passes: int
    breathes: bool


def refine(rows: DenseRows, attempt: Attempt) -> Matrix:
    n_clusters = attempt.n_clusters
    stages = _stages(len(rows), attempt)
    sample = rows.take(_spread_out(rows, stages[-1].n_rows, attempt.rng))
    n_extra = min(math.ceil(EXTRA_SHARE * n_clusters), stages[0].n_rows - n_clusters)

    first_sample = sample.take(slice(stages[0].n_rows))
    seeds = attempt.first_centroids(first_sample, n_extra * stages[0].breathes)
    descent = Descent(sample, seeds, attempt, float(rows.weights.sum()), in_order=False)
    for stage in stages:
        for number in range(stage.n_passes):
            partition = descent.partition
            breathes_in = stage.breathes and number == 0
            if descent.n_labelled and (breathes_in or (partition.totals.sizes == 0).any()):
                wanted = partition.n_clusters + n_extra * breathes_in
                descent.restart(split(partition, descent.n_labelled, wanted))
            descent.sweep(stage.n_rows)
        if descent.partition.n_clusters > n_clusters:
            merge(descent.partition, sample, n_clusters)
            descent.restart(descent.partition.centroids())

    if len(sample) < len(rows):
        descent.converge(n_reserved=1)
        centroids = descent.partition.centroids()
        descent = Descent(rows, centroids, attempt, descent.weight, in_order=True)
        descent.sweep(len(rows))
        # The sample's centroids were off by about 1 / sqrt(sampled rows per cluster), and about
        # that share of the rows would change in the next pass.
        descent.converged = n_clusters / len(sample) <= 3 * attempt.tol
    descent.converge()
    return descent.partition.centroids()


def defaults(rows: Rows, _options: FitOptions) -> Defaults:
    # Breathing repairs random seeds for less than better seeds cost. With few rows, each row holds
    # its centroid closer and few changes hide more gain, so the tolerance shrinks.
    tol = 0.01 * min(len(rows) / 100_000, 1) ** (2 / 3)
    return Defaults(init="random", tol=float(f"{tol:.1g}"))


class Descent:
    """Passes that gain more than Lloyd's: centroids move after each batch and overshoot, and a row
    leaves its cluster by Hartigan's rule."""

    def __init__(
        self, rows: DenseRows, centroids: Matrix, attempt: Attempt, weight: float, in_order: bool
    ) -> None:
        self.partition = LabelledPartition(rows, centroids.shape[0])
        self.attempt, self.weight, self.n_labelled = attempt, weight, 0
        self.max_batches = 1 if in_order else MAX_BATCHES  # Only shuffled batches are fair.
        self.restart(centroids)

    def restart(self, centroids: Matrix) -> None:
        """Continue from centroids that a split or a merge has changed."""
        self.centroids, self.converged = centroids, False
        self.lagging_means: Matrix | None = None  # Where the means were about a pass ago.

    def sweep(self, n_rows: int) -> None:
        """Pass over the first `n_rows`."""
        partition, attempt = self.partition, self.attempt
        batch_rows = max(BATCH_ROWS * attempt.n_clusters, MIN_BATCH_ROWS)
        n_batches = min(max(n_rows // batch_rows, 1), self.max_batches)
        if self.lagging_means is None and (partition.totals.sizes == 0).any():
            n_batches = 1  # A cluster has no mean until it has met all of its rows.
        edges = [n_rows * batch // n_batches for batch in range(n_batches + 1)]
        n_moved = sum(self._step(slice(*edge), n_batches) for edge in itertools.pairwise(edges))

        # A row's first label is not a change. Rows that change lie near a border, so the gain of
        # a pass is proportional to the square of their share.
        n_changed, sampled = n_moved - (n_rows - self.n_labelled), partition.totals.weights.sum()
        gain = (n_changed / self.n_labelled) ** 2 if self.n_labelled else math.inf
        self.converged = gain <= 3 * attempt.tol
        self.n_labelled, share = n_rows, float(sampled) / self.weight
        attempt.record(partition.cost / share, 0.8 * share)

    def converge(self, n_reserved: int = 0) -> None:
        """Pass over every row until few change, or only `n_reserved` iterations are left."""
        while not self.converged and self.attempt.n_passes_left > n_reserved:
            self.sweep(len(self.partition.rows))

    def _step(self, part: slice, n_batches: int) -> int:
        partition, geometry = self.partition, self.partition.rows.geometry
        masses = None
        if self.lagging_means is not None:
            # An infinite mass lets a cluster keep its last row, and an empty cluster take any row.
            masses = np.where(partition.totals.sizes > 1, geometry.masses(partition.totals), np.inf)
        rule = Rule(current=partition.labels[part], masses=masses, approximate=True)
        n_moved = partition.accept(partition.rows.take(part).nearest(self.centroids, rule), part)

        self.centroids = means = partition.centroids().astype(geometry.dtype, copy=False)
        # Under a divergence that is no true distance, overshooting could leave the domain.
        if self.lagging_means is None or geometry.distance is None:
            self.lagging_means = means
        else:
            lead = means - self.lagging_means
            self.centroids = geometry.project(means + OVERSHOOT * lead)
            self.lagging_means = self.lagging_means + lead / n_batches
        return n_moved


def _stages(n_rows: int, attempt: Attempt) -> list[Stage]:
    n_clusters = attempt.n_clusters
    largest = max(LAST_SAMPLE * n_clusters, 8 * MIN_BATCH_ROWS)
    smallest = max(min(FIRST_SAMPLE * n_clusters, n_rows / 4), 4 * n_clusters, MIN_BATCH_ROWS // 2)
    sizes = [n_rows if n_rows < 2 * largest else largest]
    if attempt.start is not None or attempt.seeder.finds_small_groups:
        return [Stage(n_rows, 1, breathes=False)]  # A sample could miss a small cluster's rows.
    while sizes[0] / 2 >= smallest / math.sqrt(2):
        sizes.insert(0, sizes[0] // 2)

    stages: list[Stage] = []
    for size in sizes:
        n_passes = min(max(round(STAGE_WORK * n_rows / size), 1), MAX_PASSES)
        min_passes = (3, 2, 1)[min(len(stages), 2)]
        breathes = n_clusters > 1 and (min_passes > 1 or n_passes > 2)
        stages.append(Stage(size, max(n_passes, min_passes), breathes))
    if sum(stage.n_passes for stage in stages) >= attempt.options.max_iter:
        return [Stage(n_rows, 1, breathes=False)]  # The few passes allowed go to all rows.
    return stages


def _spread_out(rows: Rows, n_wanted: int, rng: np.random.Generator) -> RowNumbers:
    """Distinct row numbers. Every prefix covers the rows evenly, however they are sorted."""
    stride = round(len(rows) * (math.sqrt(5) - 1) / 2)
    while math.gcd(stride, len(rows)) != 1:
        stride += 1
    steps = np.arange(n_wanted)
    return (int(rng.integers(len(rows))) + stride * steps) % len(rows)
