"""What a model says about its own corpus: clusters, assignments and centroids."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from spherule.errors import NotFoundError
from spherule.service.blocks import RowNumbers
from spherule.service.limits import require_small_reply
from spherule.service.models import LoadedModel

EXCERPT_LENGTH = 280

Page = tuple[list[dict[str, Any]], str | None]


def clusters(model: LoadedModel, cursor: int, limit: int) -> Page:
    membership, fitted = model.membership, model.fitted
    numbers = range(membership.n_clusters)[cursor : cursor + limit]
    exemplars = [membership.exemplars(cluster) for cluster in numbers]
    described = iter(_exemplars(model, np.concatenate([np.empty(0, np.int64), *exemplars])))
    items = [
        {
            "cluster": cluster,
            "size": int(membership.sizes[cluster]),
            "label": fitted.cluster_labels[cluster],
            "terms": fitted.terms[cluster],
            "cohesion": membership.cohesion(cluster),
            "exemplars": [next(described) for _ in rows],
        }
        for cluster, rows in zip(numbers, exemplars, strict=True)
    ]
    return items, str(cursor + limit) if cursor + limit < membership.n_clusters else None


def _exemplars(model: LoadedModel, rows: RowNumbers) -> list[dict[str, Any]]:
    items = _assignments(model, rows).drop_columns("cluster").to_pylist()
    items = model.snapshot.with_details(items, rows, ["text"])
    for item in items:
        if item["text"] and len(item["text"]) > EXCERPT_LENGTH:
            item["text"] = item["text"][: EXCERPT_LENGTH - 1] + "…"
    return items


def assignments(
    model: LoadedModel, cluster: int | None, include: Sequence[str], cursor: int, limit: int
) -> Page:
    """A page in row order. The cursor is a row, so writes in between shift nothing."""
    rows = _rows_in(model, cluster)
    rows = rows[np.searchsorted(rows, cursor) :]
    rows, rest = rows[:limit], rows[limit:]
    items = model.snapshot.with_details(_assignments(model, rows).to_pylist(), rows, include)
    return items, str(rest[0]) if len(rest) else None


def assignments_table(model: LoadedModel, cluster: int | None, include: Sequence[str]) -> pa.Table:
    rows = _rows_in(model, cluster)
    table, details = _assignments(model, rows), model.snapshot.table_at(rows, include)
    for name in details.column_names:
        table = table.append_column(name, details[name])
    return table


def _rows_in(model: LoadedModel, cluster: int | None) -> RowNumbers:
    if cluster is None:
        return np.flatnonzero(model.snapshot.live)
    if cluster >= (n_clusters := model.membership.n_clusters):
        raise NotFoundError(f"{model.id} has clusters 0 to {n_clusters - 1}, and no {cluster}.")
    return model.membership.members(cluster)


def _assignments(model: LoadedModel, rows: RowNumbers) -> pa.Table:
    labels = model.membership.labels[rows]
    return pa.table(
        {
            "id": model.snapshot.ids.take(rows),
            "cluster": pa.array(labels, mask=labels < 0),
            "similarity": pa.array(model.membership.similarities[rows], mask=labels < 0),
        }
    )


def centroids_json(model: LoadedModel, limit: int) -> dict[str, Any]:
    vectors: Any = model.fitted.centroids.vectors
    require_small_reply(vectors.size, limit, "Ask for application/x-npz.")
    if sparse.issparse(vectors):
        cuts = vectors.indptr[1:-1]
        rows = zip(np.split(vectors.indices, cuts), np.split(vectors.data, cuts), strict=True)
        vectors = [{"indices": indices, "values": values} for indices, values in rows]
    vocabulary = model.features.vocabulary
    terms = model.snapshot.terms if vocabulary is None else vocabulary.terms
    return {"model": model.id, "centroids": vectors, "terms": terms}


def centroids_npy(model: LoadedModel, limit: int) -> bytes:
    vectors: Any = model.fitted.centroids.vectors
    if sparse.issparse(vectors):
        require_small_reply(np.prod(vectors.shape), limit, "Ask for application/x-npz.")
        vectors = vectors.toarray()
    np.save(buffer := io.BytesIO(), vectors)
    return buffer.getvalue()


def centroids_npz(model: LoadedModel) -> bytes:
    """For `scipy.sparse.load_npz` if the centroids are sparse, and `numpy.load` if not."""
    vectors, buffer = model.fitted.centroids.vectors, io.BytesIO()
    if sparse.issparse(vectors):
        sparse.save_npz(buffer, vectors)
    else:
        np.savez(buffer, centroids=vectors)
    return buffer.getvalue()
