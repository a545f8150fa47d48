"""A model's data in bulk: its assignments, its near-duplicates and its centroids."""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from spherule import formats
from spherule.engine import insights
from spherule.engine.arrays import PerRow, RowNumbers
from spherule.engine.insights import Duplicates, Pairs
from spherule.formats.documents.vectors import vector_column
from spherule.formats.schema import Dialect
from spherule.service.corpus.input_columns import COLUMNS
from spherule.service.corpus.segments import METADATA
from spherule.service.limits import require_small_reply
from spherule.service.serving.loaded_model import LoadedModel

OWN_NAMES = ("id", "text", "cluster", "label", "similarity", "moved")

Page = tuple[list[dict[str, Any]], str | None]
"""A page's items, and the cursor of the next page if there is one."""


def listed_rows(model: LoadedModel, cluster: int | None, dropped: RowNumbers) -> RowNumbers:
    """The rows of the corpus, or of one cluster, without the `dropped` duplicates."""
    if cluster is None:
        rows = np.flatnonzero(model.snapshot.live)
    else:
        rows = model.membership.members[model.position_of(cluster)]
    return np.setdiff1d(rows, dropped, assume_unique=True) if len(dropped) else rows


def sampled_rows(
    model: LoadedModel, n: int, balance: insights.Balance, random_state: int, dropped: RowNumbers
) -> RowNumbers:
    labels = model.membership.labels.copy()
    labels[dropped] = -1
    return insights.draw_sample(labels, n, balance, random_state)


def page(
    model: LoadedModel, rows: RowNumbers, include: Sequence[str], cursor: int, limit: int
) -> Page:
    """A page of assignments. The cursor is a row number, so writes between pages shift nothing."""
    rows = rows[np.searchsorted(rows, cursor) :]
    rows, rest = rows[:limit], rows[limit:]
    items = model.snapshot.with_details(_assignments(model, rows).to_pylist(), rows, include)
    return items, str(rest[0]) if len(rest) else None


def style(model: LoadedModel) -> formats.Style:
    """How to write `table`, where a metadata field has a prefix unless it is an input column."""
    schema = model.snapshot.schema
    bare = {name: order for name, order in schema.timestamps.items() if name not in OWN_NAMES}
    prefixed = {METADATA + name: order for name, order in schema.timestamps.items()}
    return formats.Style(schema.layout.dialect if schema.layout else Dialect(), bare | prefixed)


def table(model: LoadedModel, rows: RowNumbers, include: Sequence[str]) -> pa.Table:
    """The assignments of these rows. If the input's columns are included, they replace `id`."""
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


def duplicates_page(
    model: LoadedModel, found: Duplicates | Pairs, include: Sequence[str], cursor: int, limit: int
) -> Page:
    """A page of groups, whose cursor is a kept row, or of pairs, whose cursor is a count."""
    snapshot = model.snapshot
    if isinstance(found, Pairs):
        part = slice(cursor, cursor + limit)
        ends = snapshot.ids_at(found.earlier[part]), snapshot.ids_at(found.later[part])
        pairs = [
            {"ids": [one, other], "similarity": similarity}
            for one, other, similarity in zip(*ends, found.similarities[part].tolist(), strict=True)
        ]
        return pairs, str(cursor + limit) if cursor + limit < len(found.later) else None

    start = int(np.searchsorted(found.kept, cursor))
    kept, counts = np.unique(found.kept[start:], return_counts=True)
    kept, rest, counts = kept[:limit], kept[limit:], counts[:limit]
    part = slice(start, start + counts.sum())
    copies = iter(with_similarities(model, found.dropped[part], found.similarities[part], include))
    groups = [
        {"keep": id_, "duplicates": [next(copies) for _ in range(count)]}
        for id_, count in zip(snapshot.ids_at(kept), counts, strict=True)
    ]
    return snapshot.with_details(groups, kept, include), str(rest[0]) if len(rest) else None


def with_similarities(
    model: LoadedModel, rows: RowNumbers, similarities: PerRow, include: Sequence[str]
) -> list[dict[str, Any]]:
    pairs = zip(model.snapshot.ids_at(rows), similarities.tolist(), strict=True)
    items = [{"id": id_, "similarity": similarity} for id_, similarity in pairs]
    return model.snapshot.with_details(items, rows, include)


def centroids_json(model: LoadedModel, limit: int) -> dict[str, Any]:
    vectors = model.fitted.centroids.vectors
    require_small_reply(vectors.size, limit, "Ask for application/x-npz.")
    reply: dict[str, Any] = {"model": model.id, "clusters": model.cluster_ids, "centroids": vectors}
    if not isinstance(vectors, np.ndarray):
        cuts = vectors.indptr[1:-1]
        rows = zip(np.split(vectors.indices, cuts), np.split(vectors.data, cuts), strict=True)
        reply["centroids"] = [{"indices": indices, "values": values} for indices, values in rows]
    return reply | {"terms": model.column_terms}


def centroids_npy(model: LoadedModel, limit: int) -> bytes:
    vectors = model.fitted.centroids.vectors
    if not isinstance(vectors, np.ndarray):
        require_small_reply(np.prod(vectors.shape), limit, "Ask for application/x-npz.")
        vectors = vectors.toarray()
    np.save(buffer := io.BytesIO(), vectors)
    return buffer.getvalue()


def centroids_npz(model: LoadedModel) -> bytes:
    """A file for `scipy.sparse.load_npz` if the centroids are sparse, or else for `numpy.load`.

    Either way, `numpy.load` finds the ids of the `clusters` and the `model`.
    """
    vectors, buffer = model.fitted.centroids.vectors, io.BytesIO()
    if sparse.issparse(vectors):
        sparse.save_npz(buffer, vectors)
    else:
        np.savez(buffer, centroids=vectors)
    with zipfile.ZipFile(buffer, "a") as archive:
        for name, values in (("clusters", model.fitted.lineage.ids), ("model", model.id)):
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, values)
    return buffer.getvalue()


def centroids_table(model: LoadedModel) -> pa.Table:
    vectors = vector_column(model.fitted.centroids.vectors)
    return pa.table({"cluster": model.fitted.lineage.ids, "vector": vectors})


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
