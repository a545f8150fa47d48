"""How a model is stored: its centroids in Redis, and the rest in a folder."""

import io

import numpy as np

from spherule import engine
from spherule.engine.insights import Baseline, Lineage
from spherule.engine.rows.sharded.spool import SPOOLED_BYTES_PER_ROW
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model.clustering import Clustering
from spherule.service.model.fitted import Fitted
from spherule.service.records import Model
from spherule.service.storage import catalog, disk
from spherule.service.storage.store import Store
from spherule.text.topics import Topic


def pack_centroids(centroids: engine.Centroids) -> memoryview:
    """The centroids as an `.npz` file. The model's record has its format version."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **centroids.to_arrays())
    return buffer.getbuffer()


def save(store: Store, model: Model, clustering: Clustering, snapshot: Snapshot) -> None:
    """Write the folder. All of its text is in the manifest's `topics`."""
    with disk.staging(store.data_dir) as folder:
        disk.require_room(folder, SPOOLED_BYTES_PER_ROW * snapshot.n_rows)
        fitted = Fitted.of(clustering, snapshot, folder)
        np.save(folder / "labels.npy", fitted.labels)
        np.save(folder / "similarities.npy", fitted.similarities)
        np.save(folder / "moved.npy", fitted.moved)
        np.savez(folder / "baseline.npz", **fitted.baseline._asdict())
        np.savez(
            folder / "clusters.npz", silhouettes=fitted.silhouettes, **fitted.lineage._asdict()
        )
        topics = [topic._asdict() for topic in fitted.topics]
        disk.write_manifest(folder, corpus=model.corpus, topics=topics)
        disk.publish(folder, store.model_folder(model.id))


def replace_topics(store: Store, model: Model, topics: list[Topic]) -> None:
    folder = store.model_folder(model.id)
    with disk.staging(store.data_dir) as staged:
        content = disk.read_manifest(folder) | {"topics": [topic._asdict() for topic in topics]}
        disk.write_manifest(staged, **content)
        disk.sync(staged / "manifest.json")
        disk.publish_tree(staged, folder)


def load(store: Store, model: Model) -> Fitted:
    folder = store.model_folder(model.id)
    with store.reading(model):
        manifest = disk.read_manifest(folder)
        packed = store.get_blob(catalog.centroids_key(model.id))
        store.get(Model, model.id)  # Had it been deleted meanwhile, chunks would be missing.
        clusters = dict(np.load(folder / "clusters.npz"))
        return Fitted(
            centroids=engine.Centroids.from_arrays(dict(np.load(io.BytesIO(packed)))),
            labels=disk.load_array(folder / "labels.npy"),
            similarities=disk.load_array(folder / "similarities.npy"),
            moved=disk.load_array(folder / "moved.npy"),
            silhouettes=clusters.pop("silhouettes"),
            lineage=Lineage(next_id=int(clusters.pop("next_id")), **clusters),
            topics=[Topic(**topic) for topic in manifest["topics"]],
            baseline=Baseline(**np.load(folder / "baseline.npz")),
        )
