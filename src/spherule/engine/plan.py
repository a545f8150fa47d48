"""Decides what each `auto` becomes, and refuses a fit that cannot work before it starts."""

import math
from typing import Any

import psutil

from spherule.engine.options import FitOptions
from spherule.engine.rows import Rows
from spherule.engine.seeding import chain_length
from spherule.engine.sparse.rows import SparseRows
from spherule.errors import InvalidOptionError, LimitExceededError, TooFewRowsError

BYTES_PER_CENTROID_VALUE = 48  # Sums, centroids before and after a pass, and their packed forms.
BYTES_PER_ROW = 64


def check_fit(
    n_rows: int, n_columns: int, options: FitOptions, n_values: int | None = None
) -> None:
    """Raise if rows of this shape cannot be fitted. `n_values` counts the non-zeros of CSR rows."""
    n_clusters = 1 if options.n_clusters == "auto" else options.n_clusters
    if n_rows < n_clusters:
        raise TooFewRowsError(
            f"n_clusters={n_clusters} needs at least as many rows, but n_samples={n_rows}. Add rows "
            "or lower n_clusters."
        )
    n_centroid_values = min(n_clusters * n_columns, n_values or math.inf)
    needed = BYTES_PER_CENTROID_VALUE * n_centroid_values + BYTES_PER_ROW * n_rows
    if needed > 2**28 and needed > (present := psutil.virtual_memory().total):
        raise LimitExceededError(
            f"{n_clusters:,} clusters of {n_rows:,} x {n_columns:,} rows need about "
            f"{needed / 1e9:,.1f} GB, but this machine has {present / 1e9:,.1f} GB. Lower n_clusters."
        )


def resolve(options: FitOptions, rows: Rows, *, has_start: bool) -> FitOptions:
    """The options with every `auto` replaced by a choice that suits the rows."""
    moves_fit = isinstance(rows, SparseRows) and rows.geometry.unit_rows
    if options.algorithm == "hartigan" and not moves_fit:
        raise InvalidOptionError(
            "algorithm='hartigan' needs sparse rows under the cosine or inner_product metric."
        )
    n_clusters = options.n_clusters
    if n_clusters == "auto":
        n_clusters = max(round(math.sqrt(len(rows) / 2)), 1)
    chosen: dict[str, Any] = {"n_clusters": min(n_clusters, len(rows))}
    if options.algorithm == "auto":
        chosen["algorithm"] = "hartigan" if moves_fit else "lloyd"
    if options.init == "auto" and not has_start:
        hartigan = chosen.get("algorithm", options.algorithm) == "hartigan"
        chosen["init"] = "partition" if hartigan else "mcmc"
    if chosen.get("init", options.init) == "mcmc":
        chosen["chain_length"] = chain_length(options, chosen["n_clusters"])
    if options.n_init == "auto" or has_start:
        chosen["n_init"] = 1
    return options.model_copy(update=chosen)
