"""The fit of a corpus too large to hold: shards give the centroids, and a sample describes them."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from spherule import engine, text
from spherule.engine.insights import Lineage
from spherule.engine.sharded.shards import BYTES_PER_ROW, Shards
from spherule.errors import UnavailableError
from spherule.service import blocks, clustering, disk, jobs
from spherule.service.blocks import Block, RowNumbers
from spherule.service.clustering import Clustering
from spherule.service.options import ModelOptions
from spherule.service.records import Job
from spherule.service.snapshot import Snapshot

SHARD_BYTES = 64 << 20
LEAST_SHARDS = 8  # So that a cluster's workers all have some.
DASK_PATIENCE_SECONDS = 30

Piece = tuple[Block | Path, slice | RowNumbers]
"""A block or its folder, and some places in it."""


def cluster_corpus(
    attempt: jobs.Attempt,
    job: Job,
    snapshot: Snapshot,
    vectors: Sequence[Block],
    options: ModelOptions,
) -> Clustering:
    """Fit these vectors, or failing those the texts."""
    store, numbers = attempt.store, snapshot.live_from(0)
    address, vocabulary, timings = store.settings.dask_scheduler, None, {}

    def report(progress: engine.Progress) -> None:
        attempt.report(*progress)

    with disk.staging(store.data_dir) as scratch, _connected(address) as client:
        if not vectors:
            started = time.perf_counter()
            vocabulary = _vectorise(attempt, snapshot, options.language, scratch / "rows")
            vectors, timings = (
                [Block.load(scratch / "rows")],
                {"features": time.perf_counter() - started},
            )
            options = options.model_copy(update={"language": vocabulary.language.code})
        elif client:  # Upkeep may replace these folders while Dask has yet to read them.
            for name in filter(None, (block.name for block in vectors)):
                folder = store.corpus_folder(job.corpus) / name
                shutil.copytree(folder, scratch / name, copy_function=disk.adopt)
        readers = list(_readers(vectors, numbers, scratch if client else None))
        shards = Shards.of(readers, client, partial(attempt.report, "reading", 0))
        weights = snapshot.weights_at(numbers)
        fit = engine.fit(shards, options.for_engine(), weights=weights, on_progress=report)

    seen = snapshot.sample(vectors)
    places = np.searchsorted(numbers, seen)
    sampled = replace(fit, labels=fit.labels[places], similarities=fit.similarities[places])
    sample = snapshot.documents_at(seen, vectors)
    sample = replace(sample, vectors=blocks.widened(sample.vectors, shards.shape[1]))
    outcome = sampled, Lineage.first(len(fit.centroids))
    described = clustering.described(sample, options, lambda *_: outcome, report)
    everything = replace(
        sample, ids=snapshot.ids.take(numbers), vectors=None if vocabulary else sample.vectors
    )
    return replace(
        described,
        fit=fit,
        rows=vectors[0].rows if vocabulary else shards,
        vocabulary=vocabulary,
        timings=described.timings | timings,
        warnings=[*fit.warnings, *clustering.name_unassigned(everything, fit.labels)],
    )


def _connected(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    from distributed import Client

    try:
        return Client(address, timeout=DASK_PATIENCE_SECONDS, set_as_default=False)
    except OSError as error:
        raise UnavailableError(
            f"The Dask scheduler at {address} does not answer. Start it and send the job again, "
            "or unset SPHERULE_DASK_SCHEDULER."
        ) from error


def _vectorise(
    attempt: jobs.Attempt, snapshot: Snapshot, language: str, folder: Path
) -> text.Vocabulary:
    """Learn the vocabulary and write the rows, with one batch of texts in memory at a time."""

    def batches() -> Iterator[Any]:
        for texts in snapshot.live_texts():
            attempt.report("features", 0)
            yield texts

    vocabulary = text.Vocabulary.learn(batches, language)
    folder.mkdir()
    for texts in batches():
        disk.append_rows(folder, vocabulary.transform(texts))
    np.save(folder / "numbers.npy", snapshot.live_from(0))
    disk.write_manifest(folder, n_columns=len(vocabulary.stems))
    return vocabulary


def _readers(
    vectors: Sequence[Block], numbers: RowNumbers, shared: Path | None
) -> Iterator[Callable[[], Any]]:
    """A function for each shard. With a `shared` folder of the blocks, it can run on any machine.

    Shards are cut by the count of rows, so the model does not depend on how those are stored.
    """
    n_columns = max(block.rows.shape[1] for block in vectors)
    n_values = sum(block.rows.size for block in vectors) // sum(map(len, vectors))
    row_bytes = (4 << n_values.bit_length()) + BYTES_PER_ROW
    n_shards = max(LEAST_SHARDS, len(numbers) * row_bytes // SHARD_BYTES)
    for wanted in filter(len, np.array_split(numbers, n_shards)):
        pieces: list[Piece] = []
        for block, places in blocks.located(vectors, wanted):
            if not shared:
                pieces.append((block, blocks.as_slice(places)))
            elif block.name:
                pieces.append((shared / block.name, blocks.as_slice(places)))
            else:
                pieces.append((block.at(places), slice(None)))
        yield partial(_read, pieces, n_columns)


def _read(pieces: Sequence[Piece], n_columns: int) -> Any:
    opened = [Block.load(one) if isinstance(one, Path) else one for one, _ in pieces]
    blocks.require_unchanged(opened)
    parts = [block.rows[places] for block, (_, places) in zip(opened, pieces, strict=True)]
    return blocks.widened(parts[0] if len(parts) == 1 else blocks.stacked(parts), n_columns)
