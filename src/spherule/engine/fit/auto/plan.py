"""Decides what each `auto` becomes, and refuses a fit that cannot work before it starts."""

import math
from typing import Any

import numpy as np
import psutil

from spherule.engine.fit.refinement import best_suited
from spherule.engine.fit.refinement.coreset import coreset_size
from spherule.engine.fit.seeding import chain_length
from spherule.engine.geometry import GEOMETRIES
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Rows
from spherule.engine.rows.sharded.rows import ShardedRows
from spherule.engine.rows.sharded.shards import BYTES_PER_ROW
from spherule.errors import InvalidOptionError, LimitExceededError, TooFewRowsError

BYTES_PER_CENTROID_VALUE = 48  # Sums, centroids before and after a pass, and their packed forms.
SHARDED_INITS = ("mcmc", "random")


def check_fit(
    n_rows: int, n_columns: int, options: FitOptions, n_values: int | None = None
) -> None:
    """Raise if rows of this shape cannot be fitted, were each of them to get a cluster."""
    check_shape(n_rows, n_columns, options, n_values)
    check_room(n_rows, options)


def check_shape(n_rows: int, n_columns: int, options: FitOptions, n_values: int | None) -> None:
    """`n_values` counts the non-zeros of CSR rows."""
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
    samples = algorithm in ("auto", "minibatch", "coreset")
    conflicts = {
        f"algorithm='elkan' needs the triangle inequality, which metric={metric!r} lacks": (
            algorithm == "elkan" and geometry.distance is None
        ),
        f"algorithm='hartigan' moves rows by their cosine, which metric={metric!r} does not use": (
            algorithm == "hartigan" and not geometry.unit_rows
        ),
        f"alpha weighs cosines, which metric={metric!r} does not use": (
            options.alpha != 1 and not geometry.unit_rows
        ),
        f"batch_size and coreset_size have no part in algorithm={algorithm!r}": (
            not samples and bool(options.batch_size or options.coreset_size)
        ),
        f"chain_length belongs to init='mcmc', not to init={options.init!r}": (
            bool(options.chain_length) and options.init not in ("auto", "mcmc")
        ),
        f"coreset_size={options.coreset_size} is less than n_clusters={options.n_clusters}": (
            isinstance(options.n_clusters, int)
            and (options.coreset_size or math.inf) < options.n_clusters
        ),
    }
    for reason, holds in conflicts.items():
        if holds:
            raise InvalidOptionError(f"{reason}. Change one of them, or leave it out.")


def resolve(options: FitOptions, rows: Rows, *, has_start: bool) -> FitOptions:
    """The options with every other `auto` than `n_clusters` replaced to suit the rows."""
    n_clusters = min(int(options.n_clusters), len(rows), options.coreset_size or len(rows))
    algorithm = _algorithm(options, rows, n_clusters)
    chosen: dict[str, Any] = {"n_clusters": n_clusters, "algorithm": algorithm}
    if options.init == "auto" and not has_start:
        chosen["init"] = _init(options, algorithm, rows)
    if chosen.get("init", options.init) == "mcmc":
        chosen["chain_length"] = chain_length(options, n_clusters)
    if algorithm == "minibatch":
        chosen["batch_size"] = options.batch_size or max(4096, 4 * n_clusters)
    if algorithm == "coreset":
        chosen["coreset_size"] = coreset_size(options, n_clusters)
        is_ours = options.algorithm == "auto" and not options.coreset_size
        if is_ours and isinstance(rows, ShardedRows):
            chosen["coreset_size"] = _sharded_coreset_size(options, rows, n_clusters)
    elif not has_start:
        require_seedable(rows, chosen.get("init", options.init))
    if options.tol == "auto":
        chosen["tol"] = _progressive_tol(len(rows)) if algorithm == "progressive" else 1e-4
    if options.n_init == "auto" or has_start:
        chosen["n_init"] = (
            _n_init(rows, n_clusters) if algorithm == "hartigan" and not has_start else 1
        )
    return options.model_copy(update=chosen)


def second_try(asked: FitOptions, plan: FitOptions) -> FitOptions | None:
    """The plan to follow if this one overlooks a group, where the choice of seeds was ours."""
    if asked.init == asked.algorithm == "auto" and not asked.chain_length and plan.init != "greedy":
        return plan.model_copy(update={"init": "greedy", "chain_length": None, "n_init": 2})
    return None


def require_seedable(rows: Rows, init: str) -> None:
    if rows.is_sharded and init not in SHARDED_INITS:
        raise InvalidOptionError(
            f"init={init!r} keeps a value for every row. On shards use 'mcmc'."
        )


def _algorithm(options: FitOptions, rows: Rows, n_clusters: int) -> str:
    if options.coreset_size:
        return "coreset"
    if options.algorithm == "auto":
        if rows.is_sharded:
            return "coreset"
        return "minibatch" if options.batch_size else best_suited(rows, n_clusters)
    able = {
        "progressive": not (rows.is_sparse or rows.is_sharded),
        "hartigan": not rows.is_sharded,
        "elkan": not rows.is_sharded,
    }
    if not able.get(options.algorithm, True):
        kind = "sharded rows" if rows.is_sharded else "sparse rows"
        raise InvalidOptionError(
            f"algorithm={options.algorithm!r} does not run on {kind}. Use 'auto'."
        )
    return options.algorithm


def _sharded_coreset_size(options: FitOptions, rows: ShardedRows, n_clusters: int) -> int:
    """As large as does any good, within the memory budget."""
    value_bytes = 3 * np.dtype(rows.geometry.dtype).itemsize  # Gathered, stacked and sampled.
    room = rows.budget // 2 * len(rows) // (value_bytes * rows.n_values + BYTES_PER_ROW * len(rows))
    return max(min(max(coreset_size(options, n_clusters), 2**18), room), 8 * n_clusters)


def _init(options: FitOptions, algorithm: str, rows: Rows) -> str:
    if options.chain_length or options.alpha != 1 or (options.epsilon and algorithm != "coreset"):
        return "mcmc"
    # Breathing mends random seeds for less than better ones cost. On text, a seed's own terms would
    # shape its cluster for good, and a random partition has no such bias.
    if algorithm == "coreset" and not options.batch_size:
        algorithm = "hartigan" if rows.is_sparse and rows.geometry.unit_rows else algorithm
    for_hartigan = "partition" if rows.is_sparse else "greedy"
    return {"progressive": "random", "hartigan": for_hartigan}.get(algorithm, "mcmc")


def _progressive_tol(n_rows: int) -> float:
    """Fewer rows stick more to their clusters, and so have further to go when few change."""
    return float(f"{0.01 * min(n_rows / 100_000, 1) ** (2 / 3):.1g}")


def _n_init(rows: Rows, n_clusters: int) -> int:
    """Few clusters make luck matter most, and a small problem can afford to try again."""
    return 4 if rows.is_sparse and rows.n_values * max(n_clusters, 10) <= 5e6 else 1
