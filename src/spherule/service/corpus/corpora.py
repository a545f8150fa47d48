"""Writes to corpora. Each stages a segment under the corpus's lock, and then commits it."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from spherule import formats
from spherule.engine.arrays import RowNumbers
from spherule.errors import UnavailableError
from spherule.formats import Documents
from spherule.replies import Added
from spherule.service.corpus import appending, filters, segments
from spherule.service.corpus.blocks import NO_ROWS
from spherule.service.corpus.reading import SnapshotCache, no_document
from spherule.service.corpus.segments import CONTENT, NO_DOCUMENTS, Provenance, Segment, Shape
from spherule.service.corpus.snapshot import Snapshot, as_details
from spherule.service.limits import require_few_fields, require_storable
from spherule.service.records import Corpus, Job, Model, StoredSegment, new_id
from spherule.service.storage import catalog, disk, jobs, receipts
from spherule.service.storage.receipts import Receipt
from spherule.service.storage.store import Store, Transaction

Selection = list[str] | filters.Filter
"""Documents, by their ids or by a filter."""


@dataclass(frozen=True)
class Write:
    """Staged segments that are ready to commit, and the corpus's record before and after them."""

    before: Corpus
    after: Corpus
    snapshot: Snapshot
    folders: Sequence[Path]
    n_replaced: int = 0
    warnings: list[str] = field(default_factory=list)


class Corpora:
    """`prepare` is given each new snapshot before its commit, to get ready for its readers."""

    def __init__(
        self, store: Store, snapshots: SnapshotCache, prepare: Callable[[Snapshot], None]
    ) -> None:
        self.store, self._snapshots, self._prepare = store, snapshots, prepare

    def create(
        self, batches: Iterable[Documents], name: str | None, receipt: Receipt | None
    ) -> Corpus:
        with self.creating(batches, name) as write:
            self.commit(write, receipt)
        return write.after

    def add(self, name: str, batches: Iterable[Documents], receipt: Receipt | None) -> Added:
        """Add documents. One with the id of a stored document replaces it."""
        with self.adding(name, batches) as write:
            self.commit(write, receipt)
        ids = write.snapshot.segments[-1].ids.to_pylist()
        n_added = write.after.n_documents - write.before.n_documents
        return Added(ids=ids, n_added=n_added, n_replaced=write.n_replaced, warnings=write.warnings)

    def patch(self, name: str, changes: Iterable[tuple[str, dict[str, Any]]]) -> int:
        """Merge fields into documents' metadata, where None removes one. Count the documents."""
        merged: dict[str, dict[str, Any]] = {}
        for document_id, fields in changes:
            merged.setdefault(document_id, {}).update(fields)
        with self._locked(name) as corpus:
            snapshot = self._snapshots.snapshot(corpus)
            rows = snapshot.find(list(merged))
            if (rows < 0).any():
                raise no_document(name, list(merged)[np.argmin(rows)])
            stored = as_details(snapshot.entries_at(rows, ["metadata"]), len(rows), ["metadata"])
            pairs = zip(stored, merged.values(), strict=True)
            documents = [{"text": "", "metadata": old["metadata"] | new} for old, new in pairs]
            require_storable(changed := formats.from_objects(documents), self.store.settings)
            table = segments.to_table(changed)
            # A copy, since Arrow would write a slice with some of the next document's bytes.
            unchanged = snapshot.entries_at(rows, CONTENT).take(np.arange(len(rows)))
            for column in unchanged.column_names:
                table = table.drop_columns(column).append_column(column, unchanged[column])
            with self._changing(corpus, table, rows, retired=NO_ROWS) as write:
                self.commit(write)
        return len(rows)

    def remove(
        self, name: str, which: Selection, receipt: Receipt | None = None, *, purge: bool = False
    ) -> tuple[int, Job | None]:
        """Delete documents, and count those that were there.

        With `purge`, also queue and return the job that erases every trace of all deleted ones.
        """
        if purge:
            jobs.require_room(self.store)
        with self._locked(name) as corpus:
            snapshot = self._snapshots.snapshot(corpus)
            if isinstance(which, list):
                rows = snapshot.rows_of(which)
            else:
                rows = np.flatnonzero(filters.matching(snapshot, which))
            # A receipt is stored even for no rows, or a retry could delete later documents.
            if not (len(rows) or receipt or purge):
                return 0, None
            with self._changing(corpus, NO_DOCUMENTS, NO_ROWS, retired=rows) as write:
                job = Job.on(write.after, kind="purge") if purge else None
                self.commit(write, receipt, job)
        return len(rows), job

    def delete(self, name: str, *, cascade: bool) -> list[Model]:
        """Delete a corpus. With `cascade`, cancel its jobs, and delete and return its models."""
        corpus, models = catalog.delete_corpus(self.store, name, cascade=cascade)
        self._snapshots.drop(corpus.id)
        self.store.sweep()
        return models

    @contextmanager
    def creating(self, batches: Iterable[Documents], name: str | None = None) -> Iterator[Write]:
        """Stage a new corpus. Unless the block commits the write, nothing is stored."""
        with disk.staging(self.store.data_dir) as folder:
            upload = segments.stage(folder, batches, self.store.settings)
            corpus = Corpus(id=new_id("corpus"), name=name, kind=upload.shape.kind)
            with catalog.creating_corpus(self.store, corpus.id):
                yield _plan_upload(corpus, Snapshot(), upload)

    @contextmanager
    def adding(self, name: str, batches: Iterable[Documents]) -> Iterator[Write]:
        """Stage more documents. Unless the block commits the write, nothing is stored."""
        corpus = catalog.find_corpus(self.store, name)
        shape = Shape(corpus.kind, corpus.n_columns)
        with disk.staging(self.store.data_dir) as folder:
            upload = segments.stage(folder, batches, self.store.settings, shape)
            with catalog.locked_for_writing(self.store, corpus.id) as corpus:
                yield _plan_upload(corpus, self._snapshots.snapshot(corpus), upload)

    def commit(self, write: Write, receipt: Receipt | None = None, job: Job | None = None) -> None:
        """Publish a write's segments. One transaction then shows them and queues the job."""
        store, before = self.store, write.before

        def change(transaction: Transaction) -> None:
            latest = transaction.find(Corpus, before.id) or before
            # A writer that timed out on Redis has freed the lock, but its commit may still land.
            if latest.segments != before.segments:
                raise UnavailableError("Another write overtook this one. Send it again.")
            receipts.claim(transaction, receipt, write.after, job)
            if job:
                jobs.enqueue(transaction, job)
            # Jobs may have changed these two fields since the write began.
            after = write.after.but(features=latest.features, warnings=latest.warnings)
            catalog.put_corpus(transaction, latest, after)

        home = store.corpus_folder(before.id)
        targets = [home / segment.name for segment in write.after.segments[len(before.segments) :]]
        with store.removing_on_failure(*(targets if before.revision else [home])):
            self._prepare(write.snapshot)
            for folder, target in zip(write.folders, targets, strict=True):
                disk.publish(folder, target)
            store.transact(change)
        self._snapshots.update(before.id, lambda known: write.snapshot)

    def _locked(self, name: str) -> AbstractContextManager[Corpus]:
        return catalog.locked_for_writing(self.store, catalog.find_corpus(self.store, name).id)

    @contextmanager
    def _changing(
        self, corpus: Corpus, entries: pa.Table, rows: RowNumbers, retired: RowNumbers
    ) -> Iterator[Write]:
        """Stage a segment that gives `rows` new entries and deletes the `retired` rows."""
        with disk.staging(self.store.data_dir) as folder:
            segments.write_change(folder, entries, rows, retired)
            before = self._snapshots.snapshot(corpus)
            after = appending.with_staged(before, [folder], Provenance())
            yield plan_write(corpus, after, [folder])


def plan_write(corpus: Corpus, snapshot: Snapshot, folders: Sequence[Path]) -> Write:
    """The write that leads to `snapshot`, whose last segments are staged in `folders`."""
    if snapshot.schema.fields.keys() - corpus.fields.keys():
        require_few_fields(len(snapshot.schema.fields))
    revision = corpus.revision + 1
    staged = zip(snapshot.segments[-len(folders) :], folders, strict=True)
    after = corpus.with_schema(snapshot.schema).but(
        segments=[*corpus.segments, *(_record_of(one, folder, revision) for one, folder in staged)],
        revision=revision,
        n_rows=snapshot.n_rows,
        n_documents=snapshot.n_live,
    )
    return Write(corpus, after, snapshot, folders)


def _plan_upload(corpus: Corpus, before: Snapshot, upload: segments.Upload) -> Write:
    appended = appending.append(before, upload, corpus.next_id)
    if not corpus.revision:  # The record keeps the warnings of its first upload.
        corpus = corpus.but(warnings=appended.warnings)
    write = plan_write(corpus, appended.snapshot, [upload.folder])
    n_columns = upload.shape.n_columns
    if corpus.kind == "sparse":  # Another writer may have widened the corpus during the staging.
        n_columns = max(corpus.n_columns or 0, n_columns or 0)
    after = write.after.but(next_id=appended.next_id, n_columns=n_columns)
    return replace(write, after=after, n_replaced=appended.n_replaced, warnings=appended.warnings)


def _record_of(segment: Segment, folder: Path, revision: int) -> StoredSegment:
    leaves_stale_data = len(segment.retired) or len(segment.table) > len(segment.ids)
    origin = None if segment.vectors is None else segment.vectors.origin
    return StoredSegment(
        name=segment.name,
        revision=revision,
        n_entries=len(segment.table),
        n_bytes=disk.size_of(folder) + (origin.n_bytes if origin else 0),
        stale_since=time.time() if leaves_stale_data else None,
        is_in_place=origin is not None,
    )
