"""Which document is in which cluster, as a page of JSON or as a whole table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from spherule import formats
from spherule.engine.arrays import RowNumbers
from spherule.formats.schema import Dialect
from spherule.service.corpus.input_columns import COLUMNS
from spherule.service.corpus.segments import METADATA
from spherule.service.serving.loaded import LoadedModel
from spherule.service.serving.results import Page

OWN_NAMES = ("id", "text", "cluster", "label", "similarity", "moved")


def page(
    model: LoadedModel, rows: RowNumbers, include: Sequence[str], cursor: int, limit: int
) -> Page:
    """In row order. The cursor is a row, so writes in between shift nothing."""
    rows = rows[np.searchsorted(rows, cursor) :]
    rows, rest = rows[:limit], rows[limit:]
    items = model.snapshot.with_details(_assignments(model, rows).to_pylist(), rows, include)
    return items, str(rest[0]) if len(rest) else None


def style(model: LoadedModel) -> formats.Style:
    """How to write `table`. A field has its prefix there, unless it is an input column."""
    schema = model.snapshot.schema
    bare = {name: order for name, order in schema.timestamps.items() if name not in OWN_NAMES}
    prefixed = {METADATA + name: order for name, order in schema.timestamps.items()}
    return formats.Style(schema.layout.dialect if schema.layout else Dialect(), bare | prefixed)


def table(model: LoadedModel, rows: RowNumbers, include: Sequence[str]) -> pa.Table:
    """The input's columns, if they are included, come first and stand for `id`."""
    ours, details = _assignments(model, rows), model.snapshot.table_at(rows, include)
    theirs = [name for name in details.column_names if name.startswith(COLUMNS)]
    after = {name: ours[name] for name in ours.column_names if name != "id" or not theirs}
    after |= {name: details[name] for name in details.column_names if name not in theirs}
    columns = {}
    for prefixed in theirs:
        name = prefixed.removeprefix(COLUMNS)
        if name == "text" and name in after:
            del after[name]
        columns[METADATA + name if name in after else name] = details[prefixed]
    return pa.table(columns | after)


def _assignments(model: LoadedModel, rows: RowNumbers) -> pa.Table:
    labels, names = model.membership.labels[rows], pa.array(model.cluster_labels, pa.large_string())
    columns = {
        "id": model.snapshot.ids.take(rows),
        "cluster": pa.array(model.fitted.lineage.ids[labels], mask=labels < 0),
        "label": names.take(pa.array(labels, mask=labels < 0)),
        "similarity": pa.array(model.membership.similarities[rows], mask=labels < 0),
    }
    if model.record.options.max_cluster_size:
        columns["moved"] = np.isin(rows, model.fitted.moved)
    return pa.table(columns)
