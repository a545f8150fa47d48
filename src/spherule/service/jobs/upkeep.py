"""The job that the service queues itself: it compacts a corpus, erases, and builds indexes."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from spherule.engine.arrays import Matrix
from spherule.service.corpus import compaction
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.reading import load_snapshot
from spherule.service.corpus.segments import Segment
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import membership
from spherule.service.model.features import MIN_INDEXED_ROWS, Features, needs_index
from spherule.service.model.stored import load_features, load_index, write_block, write_index
from spherule.service.records import Corpus, FeatureSet, Job
from spherule.service.storage import catalog, jobs
from spherule.service.storage.store import Store, Transaction

MAX_SPARE_SEGMENTS = 32
BUSY_SECONDS = 15  # The wait after an upkeep that other jobs kept from the latest revision.
RETRY_SECONDS = 600  # The wait after an upkeep that failed or was canceled.


def schedule(store: Store) -> None:
    """Queue the upkeep that is due. Every worker calls this about once a second."""
    for corpus_id in catalog.due_for_upkeep(store):
        store.transact(partial(_schedule, corpus_id))


def _schedule(corpus_id: str, transaction: Transaction) -> None:
    corpus = transaction.find(Corpus, corpus_id)
    due = _due_at(transaction.store, corpus) if corpus else None
    if corpus and due is not None and due <= time.time():
        due = time.time() + RETRY_SECONDS
        if all(job.kind != "upkeep" for job in jobs.unfinished(transaction, corpus_id)):
            jobs.enqueue(transaction, Job.on(corpus, kind="upkeep"))
    catalog.set_upkeep_time(transaction, corpus_id, due)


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


def run(attempt: jobs.Attempt, job: Job) -> None:
    store = attempt.store
    before = store.get(Corpus, job.corpus)
    # Merge nothing past the oldest revision that a job pins, since that job must still find it.
    revision = min(other.revision for other in jobs.unfinished(store, job.corpus))
    snapshot = load_snapshot(store, before, revision, None)
    after = before
    # This snapshot cannot tell which of the rows made for a later revision are live.
    if all(record.n_stored <= snapshot.n_rows for record in before.features.values()):
        after = rewrite(attempt, before, snapshot, revision, purge=False)
    is_complete = revision == job.revision and after is not before

    def commit(transaction: Transaction, job: Job) -> Job:
        put_rewritten(transaction, before, after)
        if not is_complete:
            catalog.set_upkeep_time(transaction, job.corpus, time.time() + BUSY_SECONDS)
        return jobs.succeed(transaction, job)

    made = [store.corpus_folder(before.id) / name for name in after.folders - before.folders]
    with store.removing_on_failure(*made), catalog.locked_for_writing(store, before.id):
        attempt.step(commit)
    store.sweep()


def rewrite(
    attempt: jobs.Attempt, corpus: Corpus, snapshot: Snapshot, revision: int, *, purge: bool
) -> Corpus:
    """Compact and index a revision into new folders. Return an uncommitted record of them."""
    store, erasure_time = attempt.store, _erasure_time(attempt.store, corpus)
    attempt.report("compacting", 0)
    erase = purge or (erasure_time is not None and erasure_time <= time.time())
    stored = list(compaction.compact(store, corpus, snapshot, erase=erase, purge=purge))
    corpus = corpus.but(segments=stored + corpus.segments[len(snapshot.segments) :])
    compacted = load_snapshot(store, corpus, revision, snapshot)
    features = {
        key: _compact_and_index(attempt, corpus, record, compacted, erase=erase)
        for key, record in corpus.features.items()
    }
    return corpus.but(features=features)


def put_rewritten(transaction: Transaction, before: Corpus, after: Corpus) -> Corpus:
    """Put `after` in the place of `before`, and keep the writes that came meanwhile."""
    latest = changed = transaction.get(Corpus, before.id)
    kept = latest.features.keys() & before.features.keys()
    # If a fit has changed the features meanwhile, drop this work. The next upkeep redoes it.
    if all(latest.features[key] == before.features[key] for key in kept):
        changed = latest.but(
            segments=after.segments + latest.segments[len(before.segments) :],
            features=latest.features | {key: after.features[key] for key in kept},
        )
    return catalog.put_corpus(transaction, latest, changed, after.folders)


def _compact_and_index(
    attempt: jobs.Attempt, corpus: Corpus, record: FeatureSet, snapshot: Snapshot, *, erase: bool
) -> FeatureSet:
    store, names, report = attempt.store, {}, partial(attempt.report, "indexing")
    features = load_features(store, corpus, record.but(indexes={}), snapshot, None)
    if record.is_of_texts:
        kept = list(_compact_text_rows(attempt, corpus, features, erase=erase))
        record = record.but(blocks=kept, n_stored=snapshot.n_rows)
        features = load_features(store, corpus, record.but(indexes={}), snapshot, None)
    large = [block for block in features.blocks if len(block) >= MIN_INDEXED_ROWS]
    curve = record.curve if large else None
    for block in large:
        if (name := record.indexes.get(block.name or "")) is None:
            queries = _sample_queries(store, corpus, features, block)
            name = write_index(store, corpus.id, block, queries, report)
            if block is max(large, key=len):  # Its parts are equal, so the first stands for all.
                index = next(load_index(store.corpus_folder(corpus.id) / name, block)).index
                curve = index.curve if index else None
        names[block.name] = name
    return record.but(indexes=names, n_tended=snapshot.n_rows, curve=curve)


def _compact_text_rows(
    attempt: jobs.Attempt, corpus: Corpus, features: Features, *, erase: bool
) -> Iterator[str]:
    """Make the rows that texts still lack, and store all in tiers. Yield the blocks' names."""
    stored, snapshot, n_stored = features.blocks, features.snapshot, features.record.n_stored
    sizes = [*map(len, stored), int(np.count_nonzero(snapshot.live[n_stored:]))]
    later = features.compute_blocks(n_stored, on_progress=partial(attempt.report, "embedding"))
    for group in compaction.tiers(list(filter(None, sizes))):
        parts = stored[group]
        if group.stop > len(stored):
            yield write_block(attempt.store, corpus.id, chain(parts, later), snapshot)
        elif len(parts) > 1 or (erase and not snapshot.live[parts[0].numbers].all()):
            yield write_block(attempt.store, corpus.id, parts, snapshot)
        else:
            yield parts[0].name or ""


def _sample_queries(
    store: Store, corpus: Corpus, features: Features, block: Block
) -> Matrix | None:
    if (name := features.record.sample_queries) is None:
        return None
    given = Segment.load(store.corpus_folder(corpus.id) / name)
    if given.vectors is None:
        rows = features.rows_for_texts(given.table["text"].combine_chunks())
    else:
        rows = membership.with_n_columns(given.vectors.rows, block.rows.shape[1])
    has_direction = np.flatnonzero(abs(rows).sum(axis=1))
    return rows[has_direction] if len(has_direction) else None
