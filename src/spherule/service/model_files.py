"""How a model is stored: its centroids in Redis, and the rest in a folder."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spherule import engine
from spherule.service import catalog, disk, segments
from spherule.service.clustering import Clustering
from spherule.service.records import Model
from spherule.service.store import Store


@dataclass(frozen=True)
class Fitted:
    """The part of a model that never changes. Its arrays cover the corpus at the fit's revision."""

    record: Model
    centroids: engine.Centroids
    labels: NDArray[np.int32]
    similarities: NDArray[np.float32]
    cluster_labels: list[str]
    terms: list[list[str]]
    nbytes: int


def pack_centroids(centroids: engine.Centroids) -> memoryview:
    """The centroids as an `.npz` file. The model's record has its format version."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **centroids.to_arrays())
    return buffer.getbuffer()


def save(store: Store, model_id: str, clustering: Clustering, live: NDArray[np.bool_]) -> None:
    """Write a fit of the `live` rows, spread out so that its row numbers are the corpus's."""

    def spread(values: NDArray[Any], filler: int) -> NDArray[Any]:
        everywhere = np.full(len(live), filler, values.dtype)
        everywhere[live] = values
        return everywhere

    with disk.staging(store.data_dir) as folder:
        np.save(folder / "labels.npy", spread(clustering.fit.labels, -1))
        np.save(folder / "similarities.npy", spread(clustering.fit.similarities, 0))
        disk.write_manifest(folder, labels=clustering.cluster_labels, terms=clustering.terms)
        disk.publish(folder, store.model_folder(model_id))


def load(store: Store, model: Model) -> Fitted:
    folder = store.model_folder(model.id)
    with store.reading(model):
        manifest = disk.read_manifest(folder)
        packed = store.get_blob(catalog.centroids_key(model.id))
        store.get(Model, model.id)  # Had it been deleted meanwhile, chunks would be missing.
        return Fitted(
            record=model,
            centroids=engine.Centroids.from_arrays(dict(np.load(io.BytesIO(packed)))),
            labels=disk.load_array(folder / "labels.npy"),
            similarities=disk.load_array(folder / "similarities.npy"),
            cluster_labels=manifest["labels"],
            terms=manifest["terms"],
            nbytes=2 * len(packed) + segments.size_of(folder),
        )
