"""Views of a whole model: its map, its hierarchy, its drift, and its agreement with a field."""

from collections.abc import Sequence
from typing import Any

from spherule.engine import insights
from spherule.service.loaded import LoadedModel


def cluster_map(model: LoadedModel, n: int, include: Sequence[str]) -> dict[str, Any]:
    fitted, labels, ids = model.fitted, model.membership.labels, model.cluster_ids
    centres, radii, rows, positions = insights.draw_map(
        fitted.centroids, model.rows, labels, n, discs=fitted.discs
    )
    discs = ids, model.cluster_labels, model.membership.sizes.tolist(), centres.tolist()
    clusters = [
        {"cluster": cluster, "label": label, "size": size, "x": x, "y": y, "radius": radius}
        for cluster, label, size, (x, y), radius in zip(*discs, radii.tolist(), strict=True)
    ]
    points = model.snapshot.ids_at(rows), labels[rows].tolist(), positions.tolist()
    documents = [
        {"id": id_, "cluster": ids[at], "x": x, "y": y}
        for id_, at, (x, y) in zip(*points, strict=True)
    ]
    documents = model.snapshot.with_details(documents, rows, include)
    return {"model": model.id, "clusters": clusters, "documents": documents}
