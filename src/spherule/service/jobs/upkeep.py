"""The job that the service queues itself: it compacts a corpus, erases, and builds its indexes."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from spherule.service.corpus import compaction
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.corpora import load_snapshot, writing
from spherule.service.corpus.segments import Segment
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import indexes, membership, sizing
from spherule.service.model.features import MIN_INDEXED_ROWS, Features, needs_index
from spherule.service.model.stored import write_block
from spherule.service.records import Corpus, FeatureSet, Job, Progress
from spherule.service.storage import catalog, jobs
from spherule.service.storage.catalog import UNTENDED
from spherule.service.storage.store import Store, Transaction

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

    made = [store.corpus_folder(before.id) / name for name in after.folders - before.folders]
    with store.withdrawing(*made), writing(store, before):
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
    store, names = attempt.store, {}
    folder = store.corpus_folder(corpus.id)
    features = Features.stored(folder, corpus, record.but(indexes={}), snapshot)
    if record.is_of_texts:
        kept = list(_compacted(attempt, corpus, features, erases=erases))
        record = record.but(blocks=kept, n_stored=snapshot.n_rows)
        features = Features.stored(folder, corpus, record.but(indexes={}), snapshot)
    large = [block for block in features.blocks if len(block) >= MIN_INDEXED_ROWS]
    curve = record.curve if large else None
    for block in large:
        if (name := record.indexes.get(block.name or "")) is None:
            write = partial(
                indexes.write,
                block=block,
                n_parts=sizing.n_index_parts(store.settings, block),
                sample_queries=_sample_queries(store, corpus, features, block),
                on_progress=partial(attempt.report, "indexing"),
            )
            name = catalog.write_folder(store, corpus.id, "index", write)
            if block is max(large, key=len):
                curve = indexes.curve(folder / name, block)
        names[block.name] = name
    return record.but(indexes=names, n_tended=snapshot.n_rows, curve=curve)


def _compacted(
    attempt: jobs.Attempt, corpus: Corpus, features: Features, *, erases: bool
) -> Iterator[str]:
    """Store the rows of texts, those that have none yet included, in tiers like the segments."""
    stored, snapshot, n_stored = features.blocks, features.snapshot, features.record.n_stored
    sizes = [*map(len, stored), int(np.count_nonzero(snapshot.live[n_stored:]))]
    later = features.compute_blocks(n_stored, on_progress=partial(attempt.report, "embedding"))
    for group in compaction.tiers(list(filter(None, sizes))):
        parts = stored[group]
        if group.stop > len(stored):
            yield write_block(attempt.store, corpus.id, chain(parts, later), snapshot)
        elif len(parts) > 1 or (erases and not snapshot.live[parts[0].numbers].all()):
            yield write_block(attempt.store, corpus.id, parts, snapshot)
        else:
            yield parts[0].name or ""


def _sample_queries(store: Store, corpus: Corpus, features: Features, block: Block) -> Any:
    if (name := features.record.sample_queries) is None:
        return None
    given = Segment.load(store.corpus_folder(corpus.id) / name)
    if given.vectors is None:
        rows = features.rows_for_texts(given.table["text"].combine_chunks())
    else:
        rows = membership.with_n_columns(given.vectors.rows, block.rows.shape[1])
    has_direction = np.flatnonzero(abs(rows).sum(axis=1))
    return rows[has_direction] if len(has_direction) else None
