"""The ways to a model's centroids: afresh, from an ancestor's, or by moving those with a batch."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from spherule import engine
from spherule.engine import insights
from spherule.engine.fit import driver
from spherule.engine.insights import Lineage
from spherule.engine.matrices import is_sparse
from spherule.engine.monitor import Listener
from spherule.engine.rows.sharded.shards import per_row, sample_of
from spherule.formats import Documents
from spherule.options import ModelOptions
from spherule.service.model import membership

Names = Sequence[str] | None
"""What each column counts, where that is known."""


class Inputs(NamedTuple):
    rows: engine.Matrix | engine.Shards
    weights: Any
    columns: Names
    options: ModelOptions
    on_progress: Listener


class Ancestor(NamedTuple):
    """The model that an update or a refit starts from."""

    centroids: engine.Centroids
    lineage: Lineage
    columns: Names = None


Fitter = Callable[[Inputs], tuple[engine.Fit, Lineage]]


def afresh(inputs: Inputs) -> tuple[engine.Fit, Lineage]:
    rows, weights, _, options, on_progress = inputs
    fit = driver.fit(rows, options.for_engine(), weights=weights, on_progress=on_progress)
    return fit, Lineage.first(len(fit.centroids))


def from_ancestor(ancestor: Ancestor, inputs: Inputs) -> tuple[engine.Fit, Lineage]:
    return insights.refit(
        inputs.rows,
        inputs.options.for_engine(),
        ancestor.centroids,
        ancestor.lineage,
        columns=_new_columns(ancestor, inputs.rows, inputs.columns),
        weights=inputs.weights,
        on_progress=inputs.on_progress,
    )


def by_update(ancestor: Ancestor, batch: Documents, inputs: Inputs) -> tuple[engine.Fit, Lineage]:
    """Move the centroids towards the batch's vectors, then label all the rows."""
    assert batch.vectors is not None
    started, warnings, options = time.perf_counter(), [], inputs.options
    known = membership.within(batch.vectors, ancestor.centroids.space.n_columns)
    if known.size < batch.vectors.size:
        warnings.append("Columns that the model was not fitted on moved no centroid. Refit.")
    moved = engine.update(ancestor.centroids, known, weights=batch.weights, decay=options.decay)
    heartbeat = partial(inputs.on_progress, engine.Progress("labelling", 0, 0, None))
    placed = engine.Assignment(*per_row(inputs.rows, partial(membership.place, moved), heartbeat))
    cost, mean_similarity = moved.summarise(placed, inputs.weights)
    fit = engine.Fit(
        moved,
        *placed,
        cost=cost,
        mean_similarity=mean_similarity,
        options=options.for_engine(),
        history=[cost],
        statistics={},
        timings={"updating": time.perf_counter() - started},
        warnings=warnings,
        n_clusters_scores={},
        moved=np.broadcast_to(False, len(placed.labels)),
    )
    ids = ancestor.lineage.ids
    return fit, ancestor.lineage._replace(kept=np.sort(ids), new=ids[:0], gone=ids[:0])


def _new_columns(ancestor: Ancestor, rows: engine.Matrix, names: Names) -> Any:
    """Where each of the ancestor's columns is among those of the rows, or -1."""
    if not names or not ancestor.columns:
        return "same" if is_sparse(sample_of(rows)) else None
    n_columns = ancestor.centroids.space.n_columns
    places = {name: column for column, name in enumerate(names[: rows.shape[1]]) if name}
    found = [places.get(name, -1) for name in ancestor.columns[:n_columns]]
    return np.pad(found, (0, n_columns - len(found)), constant_values=-1)
