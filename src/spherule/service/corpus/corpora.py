"""Creating, changing, reading and deleting corpora."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from spherule import formats
from spherule.errors import InUseError, InvalidDocumentError, NotFoundError, UnavailableError
from spherule.formats import Documents, Schema
from spherule.service.corpus import blocks, filters, ids, segments
from spherule.service.corpus.blocks import NO_ROWS, RowNumbers
from spherule.service.corpus.cache import Cache
from spherule.service.corpus.segments import (
    CONTENT,
    NO_DOCUMENTS,
    NO_IDS,
    Provenance,
    Segment,
    Shape,
    Upload,
)
from spherule.service.corpus.snapshot import Snapshot, as_details
from spherule.service.limits import require_few_fields, require_storable
from spherule.service.records import Corpus, Job, Model, StoredSegment, new_id
from spherule.service.storage import catalog, disk, jobs, receipts
from spherule.service.storage.store import Store, Transaction

Rider = Callable[[Transaction, Corpus], object]
"""Something more for a write's transaction to do. It may write to Redis, but not read."""


@dataclass(frozen=True)
class Added:
    ids: list[str]
    n_added: int
    n_replaced: int
    warnings: list[str]


def load_snapshot(store: Store, corpus: Corpus, revision: int, known: Snapshot | None) -> Snapshot:
    """The corpus at a revision that is its latest, or that an unfinished job pins."""
    names = [segment.name for segment in corpus.segments if segment.revision <= revision]
    return (known or Snapshot()).moved_to(store.corpus_folder(corpus.id), names, corpus.to_schema())


@contextmanager
def writing(store: Store, corpus: Corpus) -> Iterator[Corpus]:
    """Writers take turns, or a stream of small writes could starve a large one."""
    with ExitStack() as stack:
        with store.reading(corpus):
            stack.enter_context(disk.locked(store.corpus_folder(corpus.id)))
        yield store.get(Corpus, corpus.id)


@contextmanager
def _founding(store: Store, corpus: Corpus) -> Iterator[None]:
    """The lock tells a purge that this folder, which no record names yet, is not abandoned."""
    (folder := store.corpus_folder(corpus.id)).mkdir()
    try:
        with disk.locked(folder):
            yield
    finally:
        with suppress(OSError):
            folder.rmdir()  # Only if it is empty.


class Corpora:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._snapshots = Cache[Snapshot](store.settings.cache_bytes)
        self.before_commit: Callable[[Snapshot], None] = lambda after: None

    def snapshot(self, corpus: Corpus) -> Snapshot:
        return self._snapshots.update(
            corpus.id, lambda known: load_snapshot(self._store, corpus, corpus.revision, known)
        )

    def create(
        self, batches: Iterable[Documents], name: str | None = None, rider: Rider | None = None
    ) -> Corpus:
        with disk.staging(self._store.data_dir) as folder:
            upload = segments.stage(folder, batches, self._store.settings)
            corpus = Corpus(id=new_id("corpus"), name=name, kind=upload.shape.kind)
            with _founding(self._store, corpus):
                return self._append(corpus, upload, rider)[0]

    def create_in_place(self, shards: Sequence[Upload], name: str | None) -> Corpus:
        """Make a corpus with a segment for each shard. Its rows' numbers are their ids."""
        starts = np.cumsum([0, *(len(shard.given_ids) for shard in shards)]).tolist()
        for shard, (start, stop) in zip(shards, pairwise(starts), strict=True):
            shard.seal(pa.array(np.arange(start, stop)).cast(NO_IDS.type), start, NO_ROWS)
        corpus = Corpus(
            id=new_id("corpus"),
            name=name,
            kind="dense",
            n_columns=shards[0].shape.n_columns,
            warnings=[warning for shard in shards for warning in shard.warnings],
            next_id=starts[-1],
        )
        folders = [shard.folder for shard in shards]
        with _founding(self._store, corpus):
            return self._commit(
                corpus, folders, _with_staged(Snapshot(), Provenance(), *folders), None
            )

    def add(self, name: str, batches: Iterable[Documents], rider: Rider | None = None) -> Added:
        """Add documents. One with the id of a stored document replaces it."""
        corpus = catalog.find_corpus(self._store, name)
        shape = Shape(corpus.kind, corpus.n_columns)
        with disk.staging(self._store.data_dir) as folder:
            upload = segments.stage(folder, batches, self._store.settings, shape)
            with writing(self._store, corpus) as latest:
                corpus, segment, n_replaced = self._append(latest, upload, rider)
        n_added = corpus.n_documents - latest.n_documents
        warnings = _warnings(upload.warnings, segment, corpus.to_schema())
        return Added(segment.ids.to_pylist(), n_added, n_replaced, warnings)

    def patch(self, name: str, changes: Iterable[tuple[str, dict[str, Any]]]) -> int:
        """Merge fields into documents' metadata, where None removes one. Counts the documents."""
        merged: dict[str, dict[str, Any]] = {}
        for document_id, fields in changes:
            merged.setdefault(document_id, {}).update(fields)
        with writing(self._store, catalog.find_corpus(self._store, name)) as corpus:
            snapshot = self.snapshot(corpus)
            rows = snapshot.find(list(merged))
            if (rows < 0).any():
                raise no_document(name, list(merged)[np.argmin(rows)])
            stored = zip(
                as_details(snapshot.entries_at(rows, ["metadata"]), len(rows), ["metadata"]),
                merged.values(),
                strict=True,
            )
            documents = [{"text": "", "metadata": old["metadata"] | new} for old, new in stored]
            require_storable(changed := formats.from_objects(documents), self._store.settings)
            table = segments.to_table(changed)
            # A copy, since Arrow would write a slice with some of the next document's bytes.
            unchanged = snapshot.entries_at(rows, CONTENT).take(np.arange(len(rows)))
            for column in unchanged.column_names:
                table = table.drop_columns(column).append_column(column, unchanged[column])
            self._change(corpus, table, rows, NO_ROWS)
        return len(rows)

    def remove(
        self, name: str, which: list[str] | filters.Filter, rider: Rider | None = None
    ) -> int:
        """Delete documents by id or by filter, and count those that were there."""
        with writing(self._store, catalog.find_corpus(self._store, name)) as corpus:
            snapshot = self.snapshot(corpus)
            if isinstance(which, list):
                rows = snapshot.rows_of(which)
            else:
                rows = np.flatnonzero(filters.matching(snapshot, which))
            # Even a request that finds nothing may have a job to queue, or a receipt to leave.
            if len(rows) or rider or receipts.owed.get():
                self._change(corpus, NO_DOCUMENTS, NO_ROWS, rows, rider)
            return len(rows)

    def purge(self, name: str, which: list[str] | filters.Filter) -> tuple[int, Job]:
        """Delete documents, and queue the job that erases every trace of all deleted ones."""
        jobs.require_room(self._store)
        queued = []

        def queue(transaction: Transaction, corpus: Corpus) -> None:
            queued.append(jobs.submit(self._store, transaction, corpus, kind="purge"))

        return self.remove(name, which, queue), queued[-1]

    def remove_one(self, name: str, document_id: str) -> None:
        if not self.remove(name, [document_id]):
            raise no_document(name, document_id)

    def document(self, name: str, document_id: str) -> dict[str, Any]:
        corpus = catalog.find_corpus(self._store, name)
        snapshot = catalog.read_files(self._store, corpus.id, self.snapshot)
        if not len(rows := snapshot.rows_of([document_id])):
            raise no_document(name, document_id)
        [details] = snapshot.details_at(rows, ("text", "weight", "metadata"))
        document = {"id": document_id} | {k: v for k, v in details.items() if v is not None}
        if corpus.kind == "text":
            return document
        vector = blocks.take(snapshot.vectors, rows)
        if corpus.kind == "dense":
            return document | {"vector": vector[0]}
        return document | {"sparse": {"indices": vector.indices, "values": vector.data}}

    def delete(self, name: str, *, cascade: bool = False) -> list[Model]:
        """Delete a corpus. With `cascade` its jobs stop, and its models, which it returns, go."""

        def change(transaction: Transaction) -> list[Model]:
            models = [model for model in transaction.every(Model) if model.corpus == corpus.id]
            unfinished = jobs.unfinished(transaction, corpus.id)
            asked_for = [job for job in unfinished if job.kind != "upkeep"]
            if not cascade and (users := [user.id for user in (*models, *asked_for)]):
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

        with writing(self._store, catalog.find_corpus(self._store, name)) as corpus:
            deleted = self._store.transact(change)
        self._snapshots.drop(corpus.id)
        self._store.sweep()
        return deleted

    def forget_deleted(self) -> None:
        """Unmap the segments that were deleted or merged."""
        for corpus_id in self._snapshots.names():
            corpus, known = self._store.find(Corpus, corpus_id), self._snapshots.peek(corpus_id)
            if not corpus or (known and not set(known.names) <= corpus.folders):
                self._snapshots.drop(corpus_id)

    def _append(
        self, corpus: Corpus, upload: Upload, rider: Rider | None = None
    ) -> tuple[Corpus, Segment, int]:
        """Commit an upload. Returns the corpus, its new segment, and how many it replaced."""
        before = self.snapshot(corpus)
        all_ids, next_id = ids.fill_missing(upload.given_ids, before.ids, corpus.next_id)
        repeats, originals = ids.find_repeats(upload.given_ids)
        replaced = before.rows_of(upload.given_ids.drop_null())
        ids.require_meant(before, upload.given_ids, upload.provenance)
        upload.seal(all_ids, before.n_rows, np.concatenate([replaced, before.n_rows + repeats]))
        after = _with_staged(before, upload.provenance, upload.folder)
        segment = after.segments[-1]
        if len(repeats):
            ids.require_copies(after, repeats, originals, upload.provenance)
        if segment.terms and before.terms and not _extends(segment.terms, before.terms):
            raise InvalidDocumentError(
                "This file's vocabulary is not the corpus's, so its columns count other terms. "
                "Put it in a corpus of its own."
            )
        changes: dict[str, Any] = {"next_id": next_id, "n_columns": upload.shape.n_columns}
        if not corpus.revision:
            changes["warnings"] = _warnings(upload.warnings, segment, after.schema)
        if upload.shape.kind == "sparse":  # Another writer may have widened it meanwhile.
            changes["n_columns"] = max(corpus.n_columns or 0, upload.shape.n_columns or 0)
        corpus = self._commit(corpus, [upload.folder], after, rider, **changes)
        return corpus, segment, len(replaced)

    def _change(
        self,
        corpus: Corpus,
        table: Any,
        rows: RowNumbers,
        retired: RowNumbers,
        rider: Rider | None = None,
    ) -> None:
        with disk.staging(self._store.data_dir) as folder:
            segments.write_change(folder, table, rows, retired)
            after = _with_staged(self.snapshot(corpus), Provenance(), folder)
            self._commit(corpus, [folder], after, rider)

    def _commit(
        self,
        corpus: Corpus,
        folders: list[Path],
        after: Snapshot,
        rider: Rider | None,
        **changes: Any,
    ) -> Corpus:
        """Show the last segments of `after`, which are staged in these folders."""
        revision = corpus.revision + 1
        staged = zip(after.segments[-len(folders) :], folders, strict=True)
        stored = [_record_of(segment, folder, revision) for segment, folder in staged]
        changes |= {"segments": [*corpus.segments, *stored], "revision": revision}
        changes |= {"n_rows": after.n_rows, "n_documents": after.n_live}
        if after.schema.fields.keys() - corpus.fields.keys():
            require_few_fields(len(after.schema.fields))
        self.before_commit(after)

        def change(transaction: Transaction) -> Corpus:
            latest = transaction.find(Corpus, corpus.id) or corpus
            # A writer that gave up waiting for Redis has freed the lock, but may yet commit.
            if latest.segments != corpus.segments:
                raise UnavailableError("Another write overtook this one. Send it again.")
            changed = latest.with_schema(after.schema).but(**changes)
            if rider:
                rider(transaction, changed)
            return catalog.put_corpus(self._store, transaction, latest, changed)

        home = self._store.corpus_folder(corpus.id)
        targets = [home / segment.name for segment in stored]
        with self._store.withdrawing(*(targets if corpus.revision else [home])):
            for folder, target in zip(folders, targets, strict=True):
                disk.publish(folder, target)
            changed = self._store.transact(change)
        self._snapshots.update(corpus.id, lambda known: after)
        return changed


def _warnings(reader_warnings: list[str], segment: Segment, schema: Schema) -> list[str]:
    return [*reader_warnings, *schema.warnings(segments.fields_of(segment.table))]


def _with_staged(before: Snapshot, provenance: Provenance, *folders: Path) -> Snapshot:
    staged = [replace(Segment.load(folder), name=new_id("segment")) for folder in folders]
    return before.written(staged, provenance)


def _extends(terms: list[str], known: list[str]) -> bool:
    """A purge blanks the terms that no document uses, and those match any."""
    pairs = zip(terms, known, strict=False)
    return len(terms) >= len(known) and all(old in ("", new) for new, old in pairs)


def _record_of(segment: Segment, folder: Path, revision: int) -> StoredSegment:
    outdates = len(segment.retired) or len(segment.table) > len(segment.ids)
    origin = None if segment.vectors is None else segment.vectors.origin
    return StoredSegment(
        name=segment.name,
        revision=revision,
        n_entries=len(segment.table),
        n_bytes=segments.size_of(folder) + (origin.n_bytes if origin else 0),
        stale_since=time.time() if outdates else None,
        is_in_place=origin is not None,
    )


def no_document(name: str, document_id: str) -> NotFoundError:
    return NotFoundError(f"{name} has no document {document_id!r}.")
