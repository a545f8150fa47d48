"""Refuses a fit that cannot work, before it starts."""

import math

import psutil

from spherule.engine.fit.refinement import REFINEMENTS
from spherule.engine.fit.seeding import SEEDERS
from spherule.engine.geometry import GEOMETRIES
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Rows
from spherule.errors import InvalidOptionError, LimitExceededError, TooFewRowsError

BYTES_PER_CENTROID_VALUE = 48  # Sums, centroids before and after a pass, and their packed forms.


def check_fit(
    n_rows: int, n_columns: int, options: FitOptions, n_values: int | None = None
) -> None:
    """Raise if rows of this shape cannot be fitted. Assumes that every row gets a cluster."""
    check_shape(n_rows, n_columns, options, n_values)
    check_room(n_rows, options)


def check_shape(n_rows: int, n_columns: int, options: FitOptions, n_values: int | None) -> None:
    """Refuse bad options, too few rows or too little memory. `n_values` counts CSR non-zeros."""
    _check_combination(options)
    n_clusters = 1 if options.n_clusters == "auto" else options.n_clusters
    if n_rows < n_clusters:
        raise TooFewRowsError(
            f"n_clusters={n_clusters} needs at least as many rows, but there are only {n_rows} "
            f"(n_samples={n_rows}). Add rows or lower n_clusters."
        )
    n_centroid_values = min(n_clusters * n_columns, n_values or math.inf)
    needed = BYTES_PER_CENTROID_VALUE * n_centroid_values
    if needed > 2**28 and needed > (present := psutil.virtual_memory().total):
        raise LimitExceededError(
            f"{n_clusters:,} clusters of {n_rows:,} x {n_columns:,} rows need about "
            f"{needed / 1e9:,.1f} GB, but this machine has {present / 1e9:,.1f}. Lower n_clusters."
        )


def check_room(n_rows: int, options: FitOptions) -> None:
    n_clusters, cap = options.n_clusters, options.max_cluster_size
    if cap and n_clusters != "auto" and n_clusters * cap < n_rows:
        raise InvalidOptionError(
            f"{n_clusters} clusters of max_cluster_size={cap} hold {n_clusters * cap} rows, but "
            f"there are {n_rows}. Raise it to {math.ceil(n_rows / n_clusters)}, or add clusters."
        )


def _check_combination(options: FitOptions) -> None:
    geometry, algorithm, metric = GEOMETRIES[options.metric], options.algorithm, options.metric
    refinement, seeder = REFINEMENTS.get(algorithm), SEEDERS.get(options.init)  # None for `auto`.
    conflicts = {
        f"algorithm={algorithm!r} {refinement and refinement.refusal.format(metric=metric)}": (
            refinement and not refinement.suits(geometry)
        ),
        f"alpha weighs cosines, which metric={metric!r} does not use": (
            options.alpha != 1 and not geometry.unit_rows
        ),
        f"batch_size and coreset_size have no part in algorithm={algorithm!r}": (
            refinement and not refinement.samples and (options.batch_size or options.coreset_size)
        ),
        f"chain_length belongs to init='mcmc', not to init={options.init!r}": (
            options.chain_length and seeder and not seeder.chain_length
        ),
        f"coreset_size={options.coreset_size} is less than n_clusters={options.n_clusters}": (
            isinstance(options.n_clusters, int)
            and (options.coreset_size or math.inf) < options.n_clusters
        ),
    }
    for reason, holds in conflicts.items():
        if holds:
            raise InvalidOptionError(f"{reason}. Change one of them, or leave it out.")


def runs_on_shards(options: FitOptions) -> bool:
    """Whether a fit with these options can do without having all the rows in memory."""
    refinement, seeder = REFINEMENTS.get(options.algorithm), SEEDERS.get(options.init)
    if options.max_cluster_size or (refinement and "sharded" not in refinement.kinds):
        return False
    return not refinement or refinement.uses_coreset or not seeder or seeder.runs_on_shards


def require_seedable(rows: Rows, init: str) -> None:
    if rows.kind == "sharded" and not SEEDERS[init].runs_on_shards:
        raise InvalidOptionError(
            f"init={init!r} keeps a value for every row. On shards use 'mcmc'."
        )
