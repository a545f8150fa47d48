"""Comparing new documents with a model's centroids, for `assign` and `transform`."""

from functools import partial
from typing import Any

from spherule.engine.arrays import Dense
from spherule.formats import Documents
from spherule.service.limits import require_small_reply
from spherule.service.model import membership
from spherule.service.serving.loaded_model import LoadedModel
from spherule.service.serving.roles import Role

UNASSIGNED = {"cluster": None, "label": None, "similarity": None, "outlier": True}
MAX_QUICK_PRODUCTS = 4096  # Inner products of a document and a centroid.


def is_quick(model: LoadedModel, documents: Documents) -> bool:
    """Whether `assign` takes about a millisecond at most."""
    n_products = len(documents) * model.membership.n_clusters
    return n_products <= MAX_QUICK_PRODUCTS and model.features.converts_quickly(documents)


def assign(
    model: LoadedModel,
    documents: Documents,
    n_nearest: int | None,
    outlier_rate: float | None,
    role: Role,
    limit: int,
) -> list[dict[str, Any]]:
    n_ranked = min(n_nearest or 1, model.membership.n_clusters)
    require_small_reply(len(documents) * n_ranked, limit, "Send fewer documents at a time.")
    clusters, similarities = model.rank(model.features.rows_for(documents), n_ranked)
    ids, labels, threshold = model.cluster_ids, role.cluster_labels(model), model.outlier_threshold
    if outlier_rate is not None:
        threshold = model.fitted.baseline.threshold(outlier_rate)
    assignments: list[dict[str, Any]] = [
        {"cluster": ids[at], "label": labels[at], "similarity": value, "outlier": value < threshold}
        if at >= 0
        else UNASSIGNED
        for at, value in zip(clusters[:, 0].tolist(), similarities[:, 0].tolist(), strict=True)
    ]
    if not n_nearest:
        return assignments
    ranked = map(partial(model.describe_nearest, labels), clusters.tolist(), similarities.tolist())
    return [one | {"nearest": near} for one, near in zip(assignments, ranked, strict=True)]


def transform(model: LoadedModel, documents: Documents, limit: int) -> Dense:
    centroids, features = model.fitted.centroids, model.features
    require_small_reply(len(documents) * len(centroids), limit, "Send fewer documents at a time.")
    rows, _ = membership.split_unknown(features.rows_for(documents), features.vocabulary)
    return centroids.coordinates(membership.with_n_columns(rows, centroids.space.n_columns))
