"""What a refinement is given for one start of a fit, and the defaults that it declares."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from spherule.engine.arrays import Labels, Matrix
from spherule.engine.fit.seeding import SEEDERS, Seeder
from spherule.engine.monitor import Monitor
from spherule.engine.options import FitOptions, Init
from spherule.engine.rows.interface import MemoryRows, Rows


class Defaults(NamedTuple):
    """A refinement's values for the options that the caller left open."""

    init: Init = "mcmc"
    tol: float = 1e-4
    n_init: int = 1
    batch_size: int | None = None
    coreset_size: int | None = None


@dataclass
class Attempt:
    options: FitOptions  # With every `auto` resolved.
    n_clusters: int
    rng: np.random.Generator
    monitor: Monitor
    refine_sample: Callable[[MemoryRows, "Attempt"], Matrix]  # What `auto` runs on a sample.
    start: Matrix | None = None  # The caller's centroids, which take the place of seeding.
    span: tuple[float, float] = (0.0, 1.0)  # This attempt's part of the whole fit's progress.
    history: list[float] = field(default_factory=list)  # The cost after each pass.
    statistics: dict[str, float] = field(default_factory=dict)

    def first_centroids(self, rows: Rows, n_extra: int = 0) -> Matrix:
        if self.start is not None:
            return self.start
        with self.monitor.stage("seeding"):
            return self.seeder.centroids(rows, self.n_clusters + n_extra, self.options, self.rng)

    def first_labels(self, rows: MemoryRows) -> Labels:
        if self.start is not None or self.seeder.labels is None:
            return rows.nearest(self.first_centroids(rows)).labels
        with self.monitor.stage("seeding"):
            return self.seeder.labels(rows, self.n_clusters, self.options, self.rng)

    def record(self, cost: float, fraction: float | None = None) -> None:
        """Record a pass. Without a `fraction`, progress assumes that fits take about 30 passes."""
        self.history.append(cost)
        n_passes = len(self.history)
        if fraction is None:
            fraction = max(n_passes / (n_passes + 10), n_passes / self.options.max_iter)
        low, high = self.span
        self.monitor.advance(low + (high - low) * fraction, n_passes, cost)

    @property
    def seeder(self) -> Seeder:
        return SEEDERS[self.options.init]

    @property
    def tol(self) -> float:
        return float(self.options.tol)

    @property
    def n_passes_left(self) -> int:
        return max(self.options.max_iter - len(self.history), 0)
