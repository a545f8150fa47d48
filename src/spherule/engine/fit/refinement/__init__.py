"""Ways to improve centroids. Each takes rows and an attempt, and gives the centroids."""

from collections.abc import Callable

from spherule.engine.fit.refinement import elkan, hartigan, lloyd, minibatch, progressive
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.fit.refinement.coreset import coreset_size, draw_coreset
from spherule.engine.matrices import Matrix
from spherule.engine.rows.interface import Rows

# Within all three, `progressive` would spend its time between kernels and not in them.
FEW_ROWS, FEW_VALUES, FEW_CLUSTERS = 400, 2**18, 16


def best_suited(rows: Rows, n_clusters: int) -> str:
    """The algorithm that reaches a given cost soonest on such rows."""
    if rows.is_sparse:
        return "hartigan" if rows.geometry.unit_rows else "lloyd"
    small = rows.n_values <= FEW_VALUES and n_clusters <= FEW_CLUSTERS and len(rows) <= FEW_ROWS
    return "hartigan" if small and rows.geometry.unit_rows else "progressive"


def on_coreset(rows: Rows, attempt: Attempt) -> Matrix:
    size = coreset_size(attempt.options, attempt.n_clusters)
    with attempt.monitor.stage("sampling"):
        coreset = draw_coreset(rows, attempt.n_clusters, size, attempt.rng)
    return REFINERS[
        "minibatch" if attempt.options.batch_size else best_suited(coreset, attempt.n_clusters)
    ](coreset, attempt)


REFINERS: dict[str, Callable[[Rows, Attempt], Matrix]] = {
    "lloyd": lloyd.refine,
    "elkan": elkan.refine,
    "hartigan": hartigan.refine,
    "progressive": progressive.refine,
    "minibatch": minibatch.refine,
    "coreset": on_coreset,
}
