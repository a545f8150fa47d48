"""Refines centroids on a coreset in place of all the rows."""

from spherule.engine.arrays import Matrix
from spherule.engine.fit.coreset import coreset_size, draw_coreset
from spherule.engine.fit.refinement.attempt import Attempt, Defaults
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Rows


def refine(rows: Rows, attempt: Attempt) -> Matrix:
    size = coreset_size(attempt.options, attempt.n_clusters)
    with attempt.monitor.stage("sampling"):
        coreset = draw_coreset(rows, attempt.n_clusters, size, attempt.rng)
    return attempt.refine_sample(coreset, attempt)


def defaults(rows: Rows, options: FitOptions) -> Defaults:
    """A coreset of text is refined by Hartigan's method, which does best from a partition."""
    is_text = rows.take(slice(0)).kind == "sparse" and rows.geometry.unit_rows
    return Defaults(
        init="partition" if is_text and not options.batch_size else "mcmc",
        coreset_size=coreset_size(options, int(options.n_clusters)),
    )
