"""Creating, changing, reading and deleting corpora."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from spherule.errors import InUseError, NotFoundError, UnavailableError
from spherule.formats import Documents
from spherule.service import catalog, disk, ids, jobs, segments
from spherule.service.cache import Cache
from spherule.service.records import Corpus, Model, new_id
from spherule.service.segments import NO_IDS, Segment, Shape, Upload
from spherule.service.snapshot import Snapshot
from spherule.service.store import Store, Transaction


@dataclass(frozen=True)
class Added:
    ids: list[str]
    n_added: int
    n_replaced: int
    warnings: list[str]


def load_snapshot(store: Store, corpus: Corpus, revision: int, start: Snapshot | None) -> Snapshot:
    """The corpus at a revision, reading only the segments that `start` lacks."""
    start, folder = start or Snapshot(), store.corpus_folder(corpus.id)
    with store.reading(corpus):
        missing = corpus.segments[start.revision : revision]
        return start.extended([Segment.load(folder / segment) for segment in missing])


class Corpora:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._snapshots = Cache[Snapshot](store.settings.cache_bytes)

    def snapshot(self, corpus: Corpus) -> Snapshot:
        """The corpus at its record's revision, or at a later one that is already loaded."""
        return self._snapshots.update(
            corpus.id, lambda known: load_snapshot(self._store, corpus, corpus.revision, known)
        )

    def create(self, batches: Iterable[Documents], name: str | None = None) -> Corpus:
        with disk.staging(self._store.data_dir) as folder:
            upload = segments.stage(folder, batches)
            corpus = Corpus(
                id=new_id("corpus"), name=name, kind=upload.shape.kind, warnings=upload.warnings
            )
            return self._append(corpus, upload)[0]

    def add(self, name: str, batches: Iterable[Documents]) -> Added:
        """Add documents. One with the id of a stored document replaces it."""
        corpus = catalog.find_corpus(self._store, name)
        with disk.staging(self._store.data_dir) as folder:
            upload = segments.stage(folder, batches, Shape(corpus.kind, corpus.n_columns))
            with self._writing(corpus) as latest:
                corpus, segment, n_replaced = self._append(latest, upload)
        n_added = corpus.n_documents - latest.n_documents
        return Added(segment.ids.to_pylist(), n_added, n_replaced, upload.warnings)

    def remove(self, name: str, document_ids: list[str]) -> int:
        """Delete documents, and count those that were there."""
        with self._writing(catalog.find_corpus(self._store, name)) as corpus:
            rows = self.snapshot(corpus).rows_of(pa.array(document_ids, NO_IDS.type))
            if len(rows):
                with disk.staging(self._store.data_dir) as folder:
                    segments.stage_nothing(folder)
                    self._commit(corpus, folder, segments.seal(folder, NO_IDS, rows))
            return len(rows)

    def remove_one(self, name: str, document_id: str) -> None:
        if not self.remove(name, [document_id]):
            raise _no_document(name, document_id)

    def document(self, name: str, document_id: str) -> dict[str, Any]:
        snapshot = self.snapshot(catalog.find_corpus(self._store, name))
        rows = snapshot.rows_of(pa.array([document_id], NO_IDS.type))
        if not len(rows):
            raise _no_document(name, document_id)
        [details] = snapshot.details_at(rows, ("text", "weight", "metadata"))
        document = {"id": document_id} | {k: v for k, v in details.items() if v is not None}
        if snapshot.n_columns is None:
            return document
        vector = snapshot.vectors_at(rows, snapshot.n_columns)
        if isinstance(vector, np.ndarray):
            return document | {"vector": vector[0]}
        return document | {"sparse": {"indices": vector.indices, "values": vector.data}}

    def delete(self, name: str, *, cascade: bool = False) -> list[Model]:
        """Delete a corpus. With `cascade` its jobs stop, and its models, which it returns, go."""

        def change(transaction: Transaction) -> list[Model]:
            models = [model for model in transaction.every(Model) if model.corpus == corpus.id]
            unfinished = [job for job in jobs.unfinished(transaction) if job.corpus == corpus.id]
            if not cascade and (users := [user.id for user in (*models, *unfinished)]):
                raise InUseError(
                    f"{corpus.id} is used by {', '.join(users[:5])}. Delete its models and cancel "
                    "its jobs, or pass cascade=true."
                )
            catalog.remove_models(self._store, transaction, models, cascade=True)
            for job in unfinished:
                jobs.end(transaction, job, status="canceled")
            transaction.delete(corpus)
            transaction.discard(self._store.corpus_folder(corpus.id))
            return models

        with self._writing(catalog.find_corpus(self._store, name)) as corpus:
            deleted = self._store.transact(change)
        self._snapshots.drop(corpus.id)
        self._store.sweep()
        return deleted

    @contextmanager
    def _writing(self, corpus: Corpus) -> Iterator[Corpus]:
        """Writers take turns, or a stream of small writes could starve a large one."""
        with ExitStack() as stack:
            with self._store.reading(corpus):
                stack.enter_context(disk.locked(self._store.corpus_folder(corpus.id)))
            yield self._store.get(Corpus, corpus.id)

    def _append(self, corpus: Corpus, upload: Upload) -> tuple[Corpus, Segment, int]:
        """Commit an upload. Returns the corpus, its new segment, and how many it replaced."""
        before = self.snapshot(corpus)
        all_ids, next_id = ids.fill_missing(upload.given_ids, before.ids, corpus.next_id)
        repeats, originals = ids.find_repeats(upload.given_ids)
        replaced = before.rows_of(upload.given_ids.drop_null())
        retired = np.concatenate([replaced, len(before.ids) + repeats])
        segment = segments.seal(upload.folder, all_ids, retired)
        if len(repeats):
            ids.require_copies(Snapshot((segment,), all_ids, segment.table), repeats, originals)
        corpus = self._commit(corpus.but(next_id=next_id), upload.folder, segment)
        return corpus, segment, len(replaced)

    def _commit(self, corpus: Corpus, folder: Path, segment: Segment) -> Corpus:
        after = self.snapshot(corpus).extended([segment])
        name = new_id("segment")
        disk.publish(folder, self._store.corpus_folder(corpus.id) / name)
        changed = corpus.but(
            segments=[*corpus.segments, name],
            revision=after.revision,
            n_documents=int(after.live.sum()),
            n_columns=after.n_columns,
            fields=after.fields,
        )

        def change(transaction: Transaction) -> Corpus:
            # A writer that gave up waiting for Redis has freed the lock, but may yet commit.
            if (transaction.find(Corpus, corpus.id) or corpus).segments != corpus.segments:
                raise UnavailableError("Another write overtook this one. Send it again.")
            return transaction.put(changed)

        return self._store.transact(change)


def _no_document(name: str, document_id: str) -> NotFoundError:
    return NotFoundError(f"{name} has no document {document_id!r}.")
