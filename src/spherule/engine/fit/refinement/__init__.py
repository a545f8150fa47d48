"""The ways to improve centroids. `REFINEMENTS` has one entry for each `algorithm`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from spherule.engine.arrays import Matrix
from spherule.engine.fit.refinement import (
    elkan,
    hartigan,
    lloyd,
    minibatch,
    on_coreset,
    progressive,
)
from spherule.engine.fit.refinement.attempt import Attempt, Defaults
from spherule.engine.geometry import Geometry
from spherule.engine.options import Algorithm, FitOptions, require_same_names
from spherule.engine.rows.dense.rows import DenseRows
from spherule.engine.rows.interface import MemoryRows, Rows
from spherule.engine.rows.sharded.rows import ShardedRows


@dataclass(frozen=True)
class Refinement:
    # For each class of rows that it runs on, a function from such rows and an attempt to centroids.
    functions: Mapping[type, Callable[..., Matrix]]
    defaults: Callable[[Rows, FitOptions], Defaults] = lambda _rows, _options: Defaults()
    suits: Callable[[Geometry], bool] = lambda _geometry: True
    refusal: str = ""  # The error's reason where `suits` is false. It may mention {metric}.
    samples: bool = False  # Whether it takes `batch_size` and `coreset_size`.
    uses_coreset: bool = False  # If so, the seeder sees only the coreset, which `epsilon` sizes.

    def runs_on(self, kind: type[Rows]) -> bool:
        return issubclass(kind, tuple(self.functions))

    def refine(self, rows: Rows, attempt: Attempt) -> Matrix:
        kind = next(kind for kind in self.functions if isinstance(rows, kind))
        return self.functions[kind](rows, attempt)


REFINEMENTS: dict[str, Refinement] = {
    "lloyd": Refinement({MemoryRows: lloyd.refine, ShardedRows: lloyd.refine_shards}),
    "elkan": Refinement(
        {MemoryRows: elkan.refine},
        suits=lambda geometry: geometry.distance is not None,
        refusal="needs the triangle inequality, which metric={metric!r} lacks",
    ),
    "hartigan": Refinement(
        {MemoryRows: hartigan.refine},
        hartigan.defaults,
        suits=lambda geometry: geometry.unit_rows,
        refusal="moves rows by their cosine, which metric={metric!r} does not use",
    ),
    "progressive": Refinement({DenseRows: progressive.refine}, progressive.defaults),
    "minibatch": Refinement({Rows: minibatch.refine}, minibatch.defaults, samples=True),
    "coreset": Refinement(
        {Rows: on_coreset.refine}, on_coreset.defaults, samples=True, uses_coreset=True
    ),
}
require_same_names(Algorithm, REFINEMENTS)
