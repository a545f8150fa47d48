"""The three ways to find a model's centroids: from scratch, by a refit, and by an update."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from spherule.engine import insights
from spherule.engine.arrays import Integers, Matrix, PerRow
from spherule.engine.centroids import Assignment
from spherule.engine.fit import driver, streaming
from spherule.engine.fit.driver import Fit
from spherule.engine.insights import Lineage
from spherule.engine.matrices import is_sparse
from spherule.engine.monitor import Listener, Progress
from spherule.engine.rows.sharded.shards import Shards, per_row, sample_of
from spherule.formats import Documents
from spherule.options import ModelOptions
from spherule.service.model import membership
from spherule.service.storage.model_files import Fitted

ColumnNames = Sequence[str] | None
"""The term that each column counts, for texts and bags of words."""


class Inputs(NamedTuple):
    rows: Matrix | Shards
    weights: PerRow | None
    column_names: ColumnNames
    options: ModelOptions
    on_progress: Listener


Fitter = Callable[[Inputs], tuple[Fit, Lineage]]


def from_scratch(inputs: Inputs) -> tuple[Fit, Lineage]:
    rows, weights, _, options, on_progress = inputs
    fit = driver.fit(rows, options.for_engine(), weights=weights, on_progress=on_progress)
    return fit, Lineage.first(len(fit.centroids))


def refit(parent: Fitted, parent_names: ColumnNames, inputs: Inputs) -> tuple[Fit, Lineage]:
    return insights.refit(
        inputs.rows,
        inputs.options.for_engine(),
        parent.centroids,
        parent.lineage,
        columns=_match_columns(parent_names, parent.centroids.space.n_columns, inputs),
        weights=inputs.weights,
        on_progress=inputs.on_progress,
    )


def update(parent: Fitted, batch: Documents, inputs: Inputs) -> tuple[Fit, Lineage]:
    """Move the centroids towards the batch's vectors, then label all the rows."""
    assert batch.vectors is not None
    started, warnings, options = time.perf_counter(), [], inputs.options
    known = membership.with_n_columns(batch.vectors, parent.centroids.space.n_columns)
    if known.size < batch.vectors.size:
        warnings.append("Columns that the model was not fitted on moved no centroid. Refit.")
    moved = streaming.update(parent.centroids, known, weights=batch.weights, decay=options.decay)
    heartbeat = partial(inputs.on_progress, Progress("labelling", 0, 0, None))
    assigned = per_row(inputs.rows, partial(membership.assign, moved), heartbeat)
    assignment = Assignment(*assigned)
    cost, mean_similarity = moved.summarise(assignment, inputs.weights)
    fit = Fit(
        moved,
        *assignment,
        cost=cost,
        mean_similarity=mean_similarity,
        options=options.for_engine(),
        history=[cost],
        statistics={},
        timings={"updating": time.perf_counter() - started},
        warnings=warnings,
        n_clusters_scores={},
        moved=np.broadcast_to(False, len(assignment.labels)),
    )
    ids = parent.lineage.ids
    return fit, parent.lineage._replace(kept=np.sort(ids), new=ids[:0], gone=ids[:0])


def _match_columns(
    names: ColumnNames, n_columns: int, inputs: Inputs
) -> Integers | Literal["same"] | None:
    """For each of the parent's columns, the column of the rows that has its name, or -1."""
    if not inputs.column_names or not names:
        return "same" if is_sparse(sample_of(inputs.rows)) else None
    new_names = inputs.column_names[: inputs.rows.shape[1]]
    columns = {name: column for column, name in enumerate(new_names) if name}
    matched = [columns.get(name, -1) for name in names[:n_columns]]
    return np.pad(matched, (0, n_columns - len(matched)), constant_values=-1)
