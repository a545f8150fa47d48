"""Loading the snapshots of stored corpora, and keeping the latest ones in memory."""

from typing import Any

import numpy as np

from spherule.errors import NotFoundError
from spherule.service.corpus import blocks
from spherule.service.corpus.cache import Cache
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.records import Corpus
from spherule.service.storage import catalog
from spherule.service.storage.store import Store


def load_snapshot(store: Store, corpus: Corpus, revision: int, known: Snapshot | None) -> Snapshot:
    """The corpus at its latest revision, or at one that an unfinished job pins."""
    names = [segment.name for segment in corpus.segments if segment.revision <= revision]
    return (known or Snapshot()).moved_to(store.corpus_folder(corpus.id), names, corpus.to_schema())


class SnapshotCache(Cache[Snapshot]):
    """Snapshots by the id of their corpus. A process's writes and loaded models share one cache."""

    def __init__(self, store: Store) -> None:
        super().__init__(store.settings.cache_bytes)
        self._store = store

    def snapshot(self, corpus: Corpus) -> Snapshot:
        return self.update(
            corpus.id, lambda known: load_snapshot(self._store, corpus, corpus.revision, known)
        )

    def forget_deleted(self) -> None:
        """Unmap the segments that were deleted or merged, which frees their disk space."""
        for corpus_id, snapshot in self.items():
            corpus = self._store.find(Corpus, corpus_id)
            if not corpus or not set(snapshot.names) <= corpus.folders:
                self.drop(corpus_id)

    def document(self, name: str, document_id: str) -> dict[str, Any]:
        corpus = catalog.find_corpus(self._store, name)
        snapshot = catalog.read_files(self._store, corpus.id, self.snapshot)
        if not len(rows := snapshot.rows_of([document_id])):
            raise no_document(name, document_id)
        [details] = snapshot.details_at(rows, ("text", "weight", "metadata"))
        document = {"id": document_id} | {k: v for k, v in details.items() if v is not None}
        if not snapshot.vectors:
            return document
        vector = blocks.take(snapshot.vectors, rows)
        if isinstance(vector, np.ndarray):
            return document | {"vector": vector[0]}
        return document | {"sparse": {"indices": vector.indices, "values": vector.data}}


def no_document(name: str, document_id: str) -> NotFoundError:
    return NotFoundError(f"{name} has no document {document_id!r}.")
