"""The ways to improve centroids. `REFINEMENTS` has one entry for each `algorithm`."""

from collections.abc import Callable
from dataclasses import dataclass

from spherule.engine.arrays import Matrix
from spherule.engine.fit.refinement import coreset, elkan, hartigan, lloyd, minibatch, progressive
from spherule.engine.fit.refinement.attempt import Defaults
from spherule.engine.geometry import Geometry
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Kind, Rows


@dataclass(frozen=True)
class Refinement:
    refine: Callable[..., Matrix]  # From rows of one of its `kinds`, and an `Attempt`.
    defaults: Callable[[Rows, FitOptions], Defaults] = lambda _rows, _options: Defaults()
    kinds: tuple[Kind, ...] = ("dense", "sparse", "sharded")  # The rows that it runs on.
    suits: Callable[[Geometry], bool] = lambda _geometry: True
    refusal: str = ""  # The error's reason where `suits` is false. It may mention {metric}.
    samples: bool = False  # Whether it takes `batch_size` and `coreset_size`.
    uses_coreset: bool = False  # If so, the seeder sees only the coreset, which `epsilon` sizes.


REFINEMENTS: dict[str, Refinement] = {
    "lloyd": Refinement(lloyd.refine),
    "elkan": Refinement(
        elkan.refine,
        kinds=("dense", "sparse"),
        suits=lambda geometry: geometry.distance is not None,
        refusal="needs the triangle inequality, which metric={metric!r} lacks",
    ),
    "hartigan": Refinement(
        hartigan.refine,
        hartigan.defaults,
        kinds=("dense", "sparse"),
        suits=lambda geometry: geometry.unit_rows,
        refusal="moves rows by their cosine, which metric={metric!r} does not use",
    ),
    "progressive": Refinement(progressive.refine, progressive.defaults, kinds=("dense",)),
    "minibatch": Refinement(minibatch.refine, minibatch.defaults, samples=True),
    "coreset": Refinement(coreset.refine, coreset.defaults, samples=True, uses_coreset=True),
}
