"""The stored formats of models, their vocabularies, their indexes and their near-duplicates."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from spherule.engine.arrays import Labels, PerCluster, PerRow, RowNumbers
from spherule.engine.centroids import Centroids
from spherule.engine.insights import Baseline, Duplicates, Lineage, Pairs
from spherule.engine.search import Index
from spherule.service.storage import disk
from spherule.text import Vocabulary
from spherule.text.topics import Topic

# The stored names of each tuple's fields, in the order of the fields.
BASELINE_KEYS = ("labels", "similarities")
LINEAGE_KEYS = ("ids", "next_id", "kept", "new", "gone")
TOPIC_KEYS = ("label", "terms", "phrases")
COMPARISON_FILES = ("earlier.npy", "later.npy", "similarities.npy")


@dataclass(frozen=True, eq=False)
class Fitted:
    """The part of a model that never changes. It covers the corpus's rows at the fit's revision."""

    centroids: Centroids
    labels: Labels
    similarities: PerRow
    moved: RowNumbers
    """The rows that `max_cluster_size` keeps from their nearest centroid."""
    lineage: Lineage
    topics: list[Topic]
    """These may quote deleted documents, so replies use `LoadedModel.topics` instead."""
    silhouettes: PerCluster
    baseline: Baseline


def pack_centroids(centroids: Centroids) -> memoryview:
    """The centroids as an `.npz` file. The model's record holds the format version."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **centroids.to_arrays())
    return buffer.getbuffer()


def write(folder: Path, fitted: Fitted, corpus_id: str) -> None:
    """Write all but the centroids. The only text from documents is in the manifest's `topics`."""
    np.save(folder / "labels.npy", fitted.labels)
    np.save(folder / "similarities.npy", fitted.similarities)
    np.save(folder / "moved.npy", fitted.moved)
    np.savez(folder / "baseline.npz", **_named(BASELINE_KEYS, fitted.baseline))
    lineage = _named(LINEAGE_KEYS, fitted.lineage)
    np.savez(folder / "clusters.npz", silhouettes=fitted.silhouettes, **lineage)
    topics = [_named(TOPIC_KEYS, topic) for topic in fitted.topics]
    disk.write_manifest(folder, corpus=corpus_id, topics=topics)


def read(folder: Path, packed_centroids: bytes) -> Fitted:
    manifest = disk.read_manifest(folder)
    clusters, baseline = np.load(folder / "clusters.npz"), np.load(folder / "baseline.npz")
    with clusters, baseline:
        ids, next_id, *changes = (clusters[key] for key in LINEAGE_KEYS)
        return Fitted(
            centroids=Centroids.from_arrays(dict(np.load(io.BytesIO(packed_centroids)))),
            labels=disk.load_array(folder / "labels.npy"),
            similarities=disk.load_array(folder / "similarities.npy"),
            moved=disk.load_array(folder / "moved.npy"),
            lineage=Lineage(ids, int(next_id), *changes),
            topics=[Topic(*(topic[key] for key in TOPIC_KEYS)) for topic in manifest["topics"]],
            silhouettes=clusters["silhouettes"],
            baseline=Baseline(*(baseline[key] for key in BASELINE_KEYS)),
        )


def replace_topics(data_dir: Path, folder: Path, topics: list[Topic]) -> None:
    content = disk.read_manifest(folder) | {"topics": [_named(TOPIC_KEYS, one) for one in topics]}
    with disk.staging(data_dir) as staged:
        disk.write_manifest(staged, **content)
        disk.sync(staged / "manifest.json")
        disk.publish_tree(staged, folder)


def write_vocabulary(folder: Path, vocabulary: Vocabulary) -> None:
    (folder / "vocabulary").write_bytes(vocabulary.to_bytes())
    disk.write_manifest(folder)


def read_vocabulary(folder: Path) -> Vocabulary:
    return Vocabulary.from_bytes((folder / "vocabulary").read_bytes())


def write_index(folder: Path, n_parts: int, build: Callable[[int], Index]) -> None:
    """Build and save each part in turn."""
    for number in range(n_parts):
        index = build(number)
        disk.require_room(folder, index.nbytes)
        index.save(_part_folder(folder, number), with_rows=False)
        del index  # Only one part at a time fits in memory.
    disk.write_manifest(folder, n_parts=n_parts)
    disk.sync(*folder.rglob("*"))


def index_parts(folder: Path) -> list[Path]:
    """The folders for `Index.load`, in the order of their rows."""
    n_parts = disk.read_manifest(folder).get("n_parts", 1)  # Format version 1 has no count.
    return [_part_folder(folder, number) for number in range(n_parts)]


def write_comparison(data_dir: Path, folder: Path, found: Duplicates | Pairs) -> None:
    with disk.staging(data_dir) as staged:
        for name, array in zip(COMPARISON_FILES, found, strict=True):
            np.save(staged / name, np.asarray(array))
        disk.write_manifest(staged)
        disk.publish(staged, folder)


def read_comparison(folder: Path, n_rows: int, *, pairs: bool) -> Duplicates | Pairs | None:
    """The near-duplicates among the first `n_rows` rows. None if the folder has been replaced."""
    try:
        disk.read_manifest(folder)  # Refuses an unknown format version.
        earlier, later, similarities = (disk.load_array(folder / name) for name in COMPARISON_FILES)
    except FileNotFoundError:
        return None
    known = later < n_rows
    return (Pairs if pairs else Duplicates)(earlier[known], later[known], similarities[known])


def _part_folder(folder: Path, number: int) -> Path:
    return folder / f"index{number or ''}"


def _named(keys: tuple[str, ...], values: Baseline | Lineage | Topic) -> dict[str, Any]:
    return dict(zip(keys, values, strict=True))
