"""The job that the service queues itself: it compacts a corpus, erases, and builds its indexes."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spherule.engine.search import Index
from spherule.formats import Documents
from spherule.service import catalog, compaction, disk, jobs, membership, sizing
from spherule.service.blocks import Block, require_unchanged
from spherule.service.catalog import UNTENDED
from spherule.service.corpora import load_snapshot, writing
from spherule.service.features import MIN_INDEXED_ROWS, Features, needs_index
from spherule.service.fitting import write_block
from spherule.service.records import Corpus, FeatureSet, Job, Progress
from spherule.service.segments import Segment
from spherule.service.snapshot import Snapshot
from spherule.service.store import Store, Transaction

MAX_SPARE_SEGMENTS = 32
BUSY_SECONDS = 15
RETRY_SECONDS = 600  # After an upkeep that failed or was canceled.


def schedule(store: Store) -> None:
    """Queue the upkeep that is due. Every worker calls this about once a second."""
    for corpus_id in store.redis.zrangebyscore(UNTENDED, 0, time.time(), 0, 100):
        store.transact(partial(_schedule, store, corpus_id.decode()))


def _schedule(store: Store, corpus_id: str, transaction: Transaction) -> None:
    corpus = transaction.find(Corpus, corpus_id)
    due = _due_at(store, corpus) if corpus else None
    if corpus is None or due is None:
        transaction.writes.zrem(UNTENDED, corpus_id)
        return
    if due <= time.time():
        due = time.time() + RETRY_SECONDS
        if all(job.kind != "upkeep" for job in jobs.unfinished(transaction, corpus_id)):
            jobs.submit(store, transaction, corpus, kind="upkeep")
    transaction.writes.zadd(UNTENDED, {corpus_id: due})


def _due_at(store: Store, corpus: Corpus) -> float | None:
    n_tiers = len(compaction.segment_tiers(corpus.segments))
    if len(corpus.segments) - n_tiers > MAX_SPARE_SEGMENTS or any(
        needs_index(record, corpus.n_rows) for record in corpus.features.values()
    ):
        return 0
    return _erasure_time(store, corpus)


def _erasure_time(store: Store, corpus: Corpus) -> float | None:
    times = [segment.stale_since for segment in corpus.segments if segment.stale_since]
    return min(times) + store.settings.erase_after_seconds if times else None


def tend(attempt: jobs.Attempt, job: Job) -> None:
    store = attempt.store
    before = store.get(Corpus, job.corpus)
    # A job that is tried again must find the revision that it pinned.
    revision = min(other.revision for other in jobs.unfinished(store, job.corpus))
    snapshot = load_snapshot(store, before, revision, None)
    after = before
    # Rows that were made for a later revision cannot be judged by this one.
    if all(record.n_stored <= snapshot.n_rows for record in before.features.values()):
        after = tended(attempt, before, snapshot, revision)
    is_whole = revision == job.revision and after is not before

    def commit(transaction: Transaction, job: Job) -> Job:
        put_tended(store, transaction, before, after)
        if not is_whole:
            transaction.writes.zadd(UNTENDED, {job.corpus: time.time() + BUSY_SECONDS})
        done = Progress(stage="done", fraction=1)
        return jobs.end(transaction, job, status="succeeded", progress=done)

    with writing(store, before):
        attempt.step(commit)
    store.sweep()


def tended(
    attempt: jobs.Attempt,
    corpus: Corpus,
    snapshot: Snapshot,
    revision: int,
    purge: compaction.Purge | None = None,
) -> Corpus:
    """Write the folders that compact and index a revision, and give a record that names them."""
    store, erasure_time = attempt.store, _erasure_time(attempt.store, corpus)
    attempt.report("compacting", 0)
    erases = purge is not None or (erasure_time is not None and erasure_time <= time.time())
    stored = list(compaction.compact(store, corpus, snapshot, erases=erases, purge=purge))
    corpus = corpus.but(segments=stored + corpus.segments[len(snapshot.segments) :])
    compacted = load_snapshot(store, corpus, revision, snapshot)
    features = {
        key: _tend_features(attempt, corpus, record, compacted, erases=erases)
        for key, record in corpus.features.items()
    }
    return corpus.but(features=features)


def put_tended(store: Store, transaction: Transaction, before: Corpus, after: Corpus) -> Corpus:
    """Put `after` in the place of `before`, and keep the writes that came meanwhile."""
    latest = changed = transaction.get(Corpus, before.id)
    kept = latest.features.keys() & before.features.keys()
    # Otherwise a fit has added to them meanwhile, and the next upkeep starts from that.
    if all(latest.features[key] == before.features[key] for key in kept):
        changed = latest.but(
            segments=after.segments + latest.segments[len(before.segments) :],
            features=latest.features | {key: after.features[key] for key in kept},
        )
    return catalog.put_corpus(store, transaction, latest, changed, after.folders)


def _tend_features(
    attempt: jobs.Attempt, corpus: Corpus, record: FeatureSet, snapshot: Snapshot, *, erases: bool
) -> FeatureSet:
    store, indexes = attempt.store, {}
    load = partial(Features.load, store.corpus_folder(corpus.id), corpus, snapshot=snapshot)
    features = load(record.but(indexes={}), on_progress=partial(attempt.report, "embedding"))
    if record.is_of_texts:
        names = list(_compacted(store, corpus, features, erases=erases))
        record = record.but(blocks=names, n_stored=snapshot.n_rows)
        features = load(record.but(indexes={}), known=None)
    large = [block for block in features.blocks if len(block) >= MIN_INDEXED_ROWS]
    large = [
        block
        for block in large
        if block.name in record.indexes or sizing.can_index(store.settings, block)
    ]
    curve = record.curve if large else None
    for block in large:
        if (name := record.indexes.get(block.name or "")) is None:
            index = Index.build(
                block.rows,
                sample_queries=_sample_queries(store, corpus, features, block),
                on_progress=lambda progress: attempt.report("indexing", progress.fraction),
            )
            require_unchanged([block])
            name = catalog.write_folder(store, corpus.id, "index", partial(_write_index, index))
            curve = index.curve if block is max(large, key=len) else curve
        indexes[block.name] = name
    return record.but(indexes=indexes, n_tended=snapshot.n_rows, curve=curve)


def _compacted(store: Store, corpus: Corpus, features: Features, *, erases: bool) -> Iterator[str]:
    """Store the rows that were made from texts, in tiers like the segments."""
    live = features.snapshot.live
    for group in compaction.tiers(list(map(len, features.blocks))):
        first, *others = parts = features.blocks[group]
        if first.name and not others and not (erases and not live[first.numbers].all()):
            yield first.name
        else:
            yield write_block(store, corpus.id, parts, features.snapshot)


def _sample_queries(store: Store, corpus: Corpus, features: Features, block: Block) -> Any:
    if (name := features.record.sample_queries) is None:
        return None
    given = Segment.load(store.corpus_folder(corpus.id) / name)
    if given.vectors is None:
        rows = features.rows_for(Documents(given.ids, given.table["text"].combine_chunks()))
    else:
        rows = membership.within(given.vectors.rows, block.rows.shape[1])
    has_direction = np.flatnonzero(abs(rows).sum(axis=1))
    return rows[has_direction] if len(has_direction) else None


def _write_index(index: Index, folder: Path) -> None:
    index.save(folder / "index", with_rows=False)
    disk.write_manifest(folder)
    disk.sync(*folder.rglob("*"))
