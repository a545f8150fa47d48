"""One start of a fit: where it begins, its random stream, and the record of its passes."""

from dataclasses import dataclass, field

import numpy as np

from spherule.engine.fit.partition import centroids_of
from spherule.engine.fit.refinement.coreset import draw_coreset
from spherule.engine.fit.seeding import SEEDERS
from spherule.engine.matrices import Array, Matrix
from spherule.engine.monitor import Monitor
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Rows

LEAST_GREEDY_ROWS = 20_000


@dataclass
class Attempt:
    options: FitOptions  # With every `auto` resolved.
    n_clusters: int
    rng: np.random.Generator
    monitor: Monitor
    start: Matrix | None = None
    span: tuple[float, float] = (0.0, 1.0)  # Its part of the whole fit's progress.
    history: list[float] = field(default_factory=list)  # The cost after each pass.
    statistics: dict[str, float] = field(default_factory=dict)

    def first_centroids(self, rows: Rows, n_extra: int = 0) -> Matrix:
        if self.start is not None:
            return self.start
        with self.monitor.stage("seeding"):
            if self.options.init == "partition":
                labels = self.deal(rows, self.n_clusters + n_extra)
                return centroids_of(rows.tally(labels, self.n_clusters + n_extra), rows)
            if self.options.init == "greedy":  # It makes a pass for each seed.
                size = max(LEAST_GREEDY_ROWS, 16 * self.n_clusters)
                rows = (
                    draw_coreset(rows, self.n_clusters, size, self.rng)
                    if size < len(rows)
                    else rows
                )
            seeds = SEEDERS[self.options.init](
                rows, self.n_clusters + n_extra, self.options, self.rng
            )
            return rows.take(seeds).vectors()

    def deal(self, rows: Rows, n_clusters: int) -> Array:
        """Labels that give every cluster the same number of rows, at random."""
        return (self.rng.permutation(len(rows)) % n_clusters).astype(np.int32)

    def record(self, cost: float, fraction: float | None = None) -> None:
        """Note a pass. Without a `fraction`, assume that most fits end within 30."""
        self.history.append(cost)
        n_passes = len(self.history)
        if fraction is None:
            fraction = max(n_passes / (n_passes + 10), n_passes / self.options.max_iter)
        low, high = self.span
        self.monitor.advance(low + (high - low) * fraction, n_passes, cost)

    @property
    def tol(self) -> float:
        return float(self.options.tol)

    @property
    def spent(self) -> bool:
        return len(self.history) >= self.options.max_iter
