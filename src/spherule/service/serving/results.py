"""What a model says about its own corpus: clusters, their members, and centroids."""

import io
import zipfile
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from spherule.engine import insights
from spherule.engine.arrays import RowNumbers
from spherule.formats.vector_columns import vector_column
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.limits import require_small_reply
from spherule.service.serving.loaded import LoadedModel

EXCERPT_LENGTH = 280

Page = tuple[list[dict[str, Any]], str | None]


def clusters(model: LoadedModel, cursor: int, limit: int) -> Page:
    """A page in the order of the centroids."""
    membership, fitted = model.membership, model.fitted
    positions = range(membership.n_clusters)[cursor : cursor + limit]
    exemplars, nearest = model.exemplars(positions), fitted.nearest(positions)
    described = iter(_exemplars(model, np.concatenate([NO_ROWS, *exemplars])))
    items = [
        {
            "cluster": model.cluster_ids[at],
            "size": int(membership.sizes[at]),
            "label": model.cluster_labels[at],
            "terms": model.topics[at].terms,
            "phrases": model.topics[at].phrases,
            "exemplars": [next(described) for _ in rows],
            "cohesion": number(membership.cohesions[at]),
            "silhouette": number(fitted.silhouettes[at]),
            "nearest": model.as_neighbours(model.cluster_labels, *near),
        }
        for at, rows, near in zip(positions, exemplars, nearest, strict=True)
    ]
    return items, str(cursor + limit) if cursor + limit < membership.n_clusters else None


def number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _exemplars(model: LoadedModel, rows: RowNumbers) -> list[dict[str, Any]]:
    pairs = zip(
        model.snapshot.ids_at(rows), model.membership.similarities[rows].tolist(), strict=True
    )
    items = [{"id": id_, "similarity": similarity} for id_, similarity in pairs]
    items = model.snapshot.with_details(items, rows, ["text"])
    for item in items:
        if item["text"] and len(item["text"]) > EXCERPT_LENGTH:
            item["text"] = item["text"][: EXCERPT_LENGTH - 1] + "…"
    return items


def listed_rows(model: LoadedModel, cluster: int | None, dropped: RowNumbers) -> RowNumbers:
    """The rows of the corpus, or of one cluster, without the `dropped` duplicates."""
    if cluster is None:
        rows = np.flatnonzero(model.snapshot.live)
    else:
        rows = model.membership.members(model.position_of(cluster))
    return np.setdiff1d(rows, dropped, assume_unique=True) if len(dropped) else rows


def sampled_rows(
    model: LoadedModel, n: int, balance: insights.Balance, random_state: int, dropped: RowNumbers
) -> RowNumbers:
    labels = model.membership.labels.copy()
    labels[dropped] = -1
    return insights.draw_sample(labels, n, balance, random_state)


def centroids_json(model: LoadedModel, limit: int) -> dict[str, Any]:
    vectors: Any = model.fitted.centroids.vectors
    require_small_reply(vectors.size, limit, "Ask for application/x-npz.")
    if sparse.issparse(vectors):
        cuts = vectors.indptr[1:-1]
        rows = zip(np.split(vectors.indices, cuts), np.split(vectors.data, cuts), strict=True)
        vectors = [{"indices": indices, "values": values} for indices, values in rows]
    terms = model.column_terms
    return {"model": model.id, "clusters": model.cluster_ids, "centroids": vectors, "terms": terms}


def centroids_npy(model: LoadedModel, limit: int) -> bytes:
    vectors: Any = model.fitted.centroids.vectors
    if sparse.issparse(vectors):
        require_small_reply(np.prod(vectors.shape), limit, "Ask for application/x-npz.")
        vectors = vectors.toarray()
    np.save(buffer := io.BytesIO(), vectors)
    return buffer.getvalue()


def centroids_npz(model: LoadedModel) -> bytes:
    """For `scipy.sparse.load_npz` if the centroids are sparse, and `numpy.load` if not.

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
