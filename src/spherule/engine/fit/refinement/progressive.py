"""What `auto` runs on dense rows: the quality of 20 Lloyd passes for the work of about three.

Rough centroids need few rows, so early passes run on a sample that doubles, and breathe while that
is cheap. The constants come from sweeps on sentence embeddings, word vectors, images and mixtures.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from spherule.engine.fit.partition import Partition
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.fit.refinement.breathing import merge, split
from spherule.engine.matrices import Array, Matrix
from spherule.engine.rows.interface import Rows, Rule

FIRST_SAMPLE, LAST_SAMPLE = 16, 2048  # Rows a cluster. More than the last moves no centroid far.
STAGE_WORK = 0.35  # A stage repeats its pass until it has read this share of the rows,
MOST_PASSES = 4  # but no more often than this.
BREATH = 0.25  # The share of extra clusters while breathing in.
BATCH_ROWS, MOST_BATCHES = 8, 8  # Rows a cluster in a batch, and batches in a pass.
OVERSHOOT = 0.5  # Centroids keep drifting one way, so they are put this many passes ahead.


class Stage(NamedTuple):
    n_rows: int
    n_passes: int
    breathes: bool


def refine(rows: Rows, attempt: Attempt) -> Matrix:
    n_clusters = attempt.n_clusters
    stages = _stages(len(rows), rows.least_batch(n_clusters) // 2, attempt)
    sample = rows.take(_spread_out(rows, stages[-1].n_rows, attempt.rng))
    n_extra = min(math.ceil(BREATH * n_clusters), stages[0].n_rows - n_clusters)

    seeds = attempt.first_centroids(
        sample.take(slice(stages[0].n_rows)), n_extra * stages[0].breathes
    )
    descent = Descent(sample, seeds, attempt, float(rows.weights.sum()))
    for stage in stages:
        for number in range(stage.n_passes):
            partition = descent.partition
            breathes_in = stage.breathes and number == 0
            if descent.n_labelled and (breathes_in or (partition.totals.sizes == 0).any()):
                wanted = partition.n_clusters + n_extra * breathes_in
                descent.restart(split(partition, descent.n_labelled, wanted))
            descent.sweep(stage.n_rows)
        if descent.partition.n_clusters > n_clusters:
            merge(descent.partition, n_clusters)
            descent.restart(descent.partition.centroids())

    if len(sample) < len(rows):
        descent.converge(spare=1)
        descent = Descent(
            rows, descent.partition.centroids(), attempt, descent.weight, in_order=True
        )
        descent.sweep(len(rows))
        # The sample's centroids were off by about 1 / sqrt(a cluster's rows in it), and as large a
        # share of the rows would change next.
        descent.converged = n_clusters / len(sample) <= 3 * attempt.tol
    descent.converge()
    return descent.partition.centroids()


class Descent:
    """Passes that gain more than Lloyd's: centroids move after each batch and overshoot, and a row
    leaves its cluster by Hartigan's rule."""

    def __init__(
        self,
        rows: Rows,
        centroids: Matrix,
        attempt: Attempt,
        weight: float,
        *,
        in_order: bool = False,
    ) -> None:
        self.partition = Partition(rows, centroids.shape[0])
        self.attempt, self.weight, self.n_labelled = attempt, weight, 0
        self.most_batches = 1 if in_order else MOST_BATCHES  # A batch must be a fair sample.
        self.restart(centroids)

    def restart(self, centroids: Matrix) -> None:
        """Go on from centroids that are not where the passes so far have led."""
        self.centroids, self.converged = centroids, False
        self.trail: Matrix | None = None  # Where the means were about a pass ago.

    def sweep(self, n_rows: int) -> None:
        """Pass over the first `n_rows`."""
        partition, attempt = self.partition, self.attempt
        least = max(BATCH_ROWS * attempt.n_clusters, partition.rows.least_batch(attempt.n_clusters))
        n_batches = min(max(n_rows // least, 1), self.most_batches)
        if self.trail is None and (partition.totals.sizes == 0).any():
            n_batches = 1  # A cluster has no mean until it has met all of its rows.
        edges = [n_rows * batch // n_batches for batch in range(n_batches + 1)]
        n_moved = sum(self._step(slice(*edge), n_batches) for edge in itertools.pairwise(edges))

        # A row that gets its first label has not changed its mind. Those that do lie near a
        # border, so what a pass gains goes with the square of their share.
        n_changed, sampled = n_moved - (n_rows - self.n_labelled), partition.totals.weights.sum()
        self.converged = (
            bool(self.n_labelled) and (n_changed / self.n_labelled) ** 2 <= 3 * attempt.tol
        )
        self.n_labelled, share = n_rows, float(sampled) / self.weight
        attempt.record(partition.cost / share, 0.8 * share)

    def converge(self, spare: int = 0) -> None:
        """Pass over every row until few change, or only `spare` iterations are left."""
        attempt = self.attempt
        while not self.converged and len(attempt.history) + spare < attempt.options.max_iter:
            self.sweep(len(self.partition.rows))

    def _step(self, part: slice, n_batches: int) -> int:
        partition, geometry = self.partition, self.partition.rows.geometry
        masses = None
        if self.trail is not None:  # A cluster's last row stays, and an empty one takes any.
            masses = np.where(partition.totals.sizes > 1, geometry.masses(partition.totals), np.inf)
        rule = Rule(held=partition.labels[part], masses=masses, hasty=True)
        n_moved = partition.accept(partition.rows.take(part).nearest(self.centroids, rule), part)

        self.centroids = means = partition.centroids().astype(geometry.dtype, copy=False)
        if self.trail is None or geometry.distance is None:  # Overshooting could leave the domain.
            self.trail = means
        else:
            lead = means - self.trail
            self.centroids = geometry.project(means + OVERSHOOT * lead)
            self.trail = self.trail + lead / n_batches
        return n_moved


def _stages(n_rows: int, least_rows: int, attempt: Attempt) -> list[Stage]:
    n_clusters = attempt.n_clusters
    largest = max(LAST_SAMPLE * n_clusters, 16 * least_rows)
    smallest = max(min(FIRST_SAMPLE * n_clusters, n_rows / 4), 4 * n_clusters, least_rows)
    sizes = [n_rows if n_rows < 2 * largest else largest]
    if attempt.start is not None or attempt.options.init == "greedy":
        return [Stage(n_rows, 1, breathes=False)]  # A sample could lose these centroids' few rows.
    while sizes[0] / 2 >= smallest / math.sqrt(2):
        sizes.insert(0, sizes[0] // 2)

    stages: list[Stage] = []
    for size in sizes:
        n_passes = min(max(round(STAGE_WORK * n_rows / size), 1), MOST_PASSES)
        least_passes = (3, 2, 1)[min(len(stages), 2)]
        breathes = n_clusters > 1 and (least_passes > 1 or n_passes > 2)
        stages.append(Stage(size, max(n_passes, least_passes), breathes))
    if sum(stage.n_passes for stage in stages) >= attempt.options.max_iter:
        return [Stage(n_rows, 1, breathes=False)]  # The few passes allowed go to all rows.
    return stages


def _spread_out(rows: Rows, n_wanted: int, rng: np.random.Generator) -> Array:
    """Distinct row numbers. Every prefix covers the rows evenly, however they are sorted."""
    stride = round(len(rows) * (math.sqrt(5) - 1) / 2)
    while math.gcd(stride, len(rows)) != 1:
        stride += 1
    steps = np.arange(n_wanted)
    return (int(rng.integers(len(rows))) + stride * steps) % len(rows)
