"""Views of a model's clusters: their list, map, hierarchy, drift and agreement with a field."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from spherule.engine import insights
from spherule.engine.arrays import RowNumbers
from spherule.errors import InvalidOptionError
from spherule.service.corpus import filters
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.serving.exports import Page, with_similarities
from spherule.service.serving.loaded_model import LoadedModel

EXCERPT_LENGTH = 280


def page(model: LoadedModel, cursor: int, limit: int) -> Page:
    """A page of clusters, in the order of the centroids."""
    membership, fitted = model.membership, model.fitted
    positions = range(membership.n_clusters)[cursor : cursor + limit]
    exemplars, nearest = model.exemplars(positions), model.views.nearest(positions)
    described = iter(_describe_exemplars(model, np.concatenate([NO_ROWS, *exemplars])))
    items = [
        {
            "cluster": model.cluster_ids[at],
            "size": int(membership.sizes[at]),
            "label": model.cluster_labels[at],
            "terms": model.topics[at].terms,
            "phrases": model.topics[at].phrases,
            "exemplars": [next(described) for _ in rows],
            "cohesion": _unless_nan(membership.cohesions[at]),
            "silhouette": _unless_nan(fitted.silhouettes[at]),
            "nearest": model.describe_nearest(model.cluster_labels, *near),
        }
        for at, rows, near in zip(positions, exemplars, nearest, strict=True)
    ]
    return items, str(cursor + limit) if cursor + limit < membership.n_clusters else None


def cluster_map(model: LoadedModel, n: int, include: Sequence[str]) -> dict[str, Any]:
    fitted, labels, ids = model.fitted, model.membership.labels, model.cluster_ids
    centres, radii, rows, positions = insights.draw_map(
        fitted.centroids, model.rows, labels, n, discs=model.views.discs
    )
    (xs, ys), sizes = centres.T.tolist(), model.membership.sizes.tolist()
    clusters = _by_cluster(model, size=sizes, x=xs, y=ys, radius=radii.tolist())
    points = model.snapshot.ids_at(rows), labels[rows].tolist(), positions.tolist()
    documents = [
        {"id": id_, "cluster": ids[at], "x": x, "y": y}
        for id_, at, (x, y) in zip(*points, strict=True)
    ]
    documents = model.snapshot.with_details(documents, rows, include)
    return {"model": model.id, "clusters": clusters, "documents": documents}


def hierarchy(model: LoadedModel, n_groups: int | None) -> dict[str, Any]:
    """Nodes are numbered as in a SciPy linkage: the clusters in order, and then the merges."""
    tree, sizes = model.views.tree, model.membership.sizes
    leaves = zip(model.cluster_ids, model.cluster_labels, sizes.tolist(), strict=True)
    nodes: list[dict[str, Any]] = [
        {"node": node, "cluster": cluster, "label": label, "size": size}
        for node, (cluster, label, size) in enumerate(leaves)
    ]
    for children, cost in zip(tree[:, :2].astype(int).tolist(), tree[:, 2].tolist(), strict=True):
        size = sum(nodes[child]["size"] for child in children)
        nodes.append({"node": len(nodes), "children": children, "cost": cost, "size": size})
    groups = None
    if n_groups is not None:
        groups = [
            {
                "clusters": model.fitted.lineage.ids[members].tolist(),
                "label": model.cluster_labels[members[sizes[members].argmax()]],
                "size": int(sizes[members].sum()),
            }
            for members in insights.members_of(insights.cut_tree(tree, n_groups))
        ]
    clusters, merges = nodes[: len(sizes)], nodes[len(sizes) :]
    return {"model": model.id, "clusters": clusters, "merges": merges, "groups": groups}


def drift(model: LoadedModel, last: int | None) -> dict[str, Any]:
    """The drift of the documents that were added since the fit, or of the `last` of them."""
    rows = model.snapshot.live_from(len(model.fitted.labels))[-(last or 0) :]
    members = model.membership
    found = insights.measure_drift(
        model.fitted.baseline,
        members.labels[rows],
        members.similarities[rows],
        members.n_clusters,
        model.record.options.outlier_rate,
    )
    grown = np.isin(np.arange(members.n_clusters), found.grown)
    return {
        "model": model.id,
        "drifted": found.drifted,
        "signs": found.signs,
        "n_documents": found.n_rows,
        "mean_similarity": found.mean_similarity,
        "expected_similarity": found.expected_similarity,
        "outlier_share": found.outlier_share,
        "expected_outlier_share": found.expected_outlier_share,
        "clusters": _by_cluster(
            model,
            share=found.shares.tolist(),
            expected_share=found.expected_shares.tolist(),
            grown=grown.tolist(),
        ),
    }


def agreement(model: LoadedModel, field: str) -> dict[str, Any]:
    snapshot, members = model.snapshot, model.membership
    column = filters.column_of(snapshot, field)
    if pa.types.is_nested(column.type):
        raise InvalidOptionError(f"The field {field!r} holds lists. Name one with a single value.")
    coded = column.combine_chunks().dictionary_encode()
    classes = np.append(coded.indices.fill_null(-1).to_numpy(), -1)[snapshot.entries]
    found = insights.agreement(members.labels, classes, members.n_clusters)
    values = coded.dictionary.take(pa.array(found.top_classes, mask=found.top_classes < 0))
    return {
        "model": model.id,
        "field": field,
        "n_documents": int(np.count_nonzero((members.labels >= 0) & (classes >= 0))),
        "nmi": found.nmi,
        "purity": found.purity,
        "clusters": _by_cluster(
            model, value=values.to_pylist(), purity=list(map(_unless_nan, found.purities))
        ),
    }


def _describe_exemplars(model: LoadedModel, rows: RowNumbers) -> list[dict[str, Any]]:
    items = with_similarities(model, rows, model.membership.similarities[rows], ["text"])
    for item in items:
        if item["text"] and len(item["text"]) > EXCERPT_LENGTH:
            item["text"] = item["text"][: EXCERPT_LENGTH - 1] + "…"
    return items


def _unless_nan(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _by_cluster(model: LoadedModel, **columns: list[Any]) -> list[dict[str, Any]]:
    columns = {"cluster": model.cluster_ids, "label": model.cluster_labels, **columns}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
