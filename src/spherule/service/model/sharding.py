"""The fit of a corpus too large to hold: shards give the centroids, and a sample describes them."""

import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule import engine, text
from spherule.engine.arrays import Mask, RowNumbers
from spherule.engine.insights import UnknownWords
from spherule.engine.rows.sharded.shards import BYTES_PER_ROW, Shards
from spherule.engine.rows.sharded.spool import SPOOLED_BYTES_PER_ROW, spool
from spherule.errors import UnavailableError
from spherule.options import ModelOptions
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import sizing
from spherule.service.model.clustering import (
    Clustering,
    cluster_documents,
    name_unassigned,
    with_similarities,
)
from spherule.service.model.fitters import Fitter, Inputs
from spherule.service.records import Job
from spherule.service.storage import disk, jobs
from spherule.service.storage.store import Store
from spherule.text.vocabulary import split_rows

SHARDS_PER_BUDGET = 16
LEAST_SHARDS = 8  # So that a cluster's workers all have some.
DASK_PATIENCE_SECONDS = 30


class Piece(NamedTuple):
    """Some rows of a block."""

    block: Block | Path
    """Or its folder."""
    span: slice
    wanted: Mask | None
    """Unless all of the span is."""


def cluster_corpus(
    attempt: jobs.Attempt,
    job: Job,
    snapshot: Snapshot,
    vectors: Sequence[Block],
    options: ModelOptions,
    fitter: Fitter,
    vocabulary: text.Vocabulary | None,
) -> Clustering:
    """Fit these vectors, which the `vocabulary` may have made, or failing those the texts."""
    store, budget = attempt.store, sizing.budget(attempt.store.settings)
    timings = {}
    with disk.staging(store.data_dir) as scratch, _connected(store) as client:
        if not vectors:
            started = time.perf_counter()
            vocabulary = _vectorise(attempt, snapshot, options.language, scratch / "rows")
            vectors = [Block.load(scratch / "rows")]
            timings["features"] = time.perf_counter() - started
            options = options.model_copy(update={"language": vocabulary.language.code})
        elif client:
            home = store.corpus_folder(job.corpus)
            vectors = [
                _kept(block, home, scratch / f"rows-{number}", snapshot.live)
                for number, block in enumerate(vectors)
            ]
        disk.require_room(scratch, SPOOLED_BYTES_PER_ROW * snapshot.n_rows)
        readers = stored = list(_readers(vectors, snapshot, budget, scratch if client else None))
        if vocabulary:
            readers = [partial(_read_terms, read, len(vocabulary.stems)) for read in stored]
        shards = Shards.of(readers, client, partial(attempt.report, "reading", 0))
        weights = _weights(snapshot, scratch)
        fit, lineage = fitter(
            Inputs(
                rows=replace(shards, budget=budget, scratch=scratch),
                weights=weights,
                columns=vocabulary.stems if vocabulary else snapshot.terms,
                options=options,
                on_progress=attempt.listener,
            )
        )
        if vocabulary:
            discounted = _discounted(attempt, fit, stored, vocabulary)
            fit = with_similarities(fit, spool(discounted, scratch)[0], weights)

    seen = snapshot.sample(vectors, budget)
    sampled = replace(fit, labels=fit.labels[seen], similarities=fit.similarities[seen])
    sample = snapshot.documents_at(snapshot.live_at(seen), vectors)
    if not vocabulary:
        sample = replace(sample, vectors=blocks.widened(sample.vectors, shards.shape[1]))
    described = cluster_documents(
        sample,
        options,
        attempt.listener,
        lambda _: (sampled, lineage),
        vocabulary=vocabulary,
        is_sample=len(seen) < snapshot.n_live,
    )
    unassigned = name_unassigned(
        fit.labels, lambda places: snapshot.read_ids(snapshot.live_at(places)), vocabulary
    )
    return replace(
        described,
        fit=fit,
        rows=vectors[0].rows if vocabulary else shards,
        timings=described.timings | timings,
        warnings=[*fit.warnings, *unassigned],
    )


def _discounted(
    attempt: jobs.Attempt,
    fit: engine.Fit,
    readers: Sequence[Callable[[], csr_array]],
    vocabulary: text.Vocabulary,
) -> Iterator[list[NDArray[np.floating]]]:
    """Each shard's similarities, once its unknown words count against them."""
    n_before = 0
    for read in readers:
        attempt.report("labelling", 1)
        unknown = UnknownWords(vocabulary.split(read())[1], vocabulary.unknown_weight)
        places = slice(n_before, n_before := n_before + len(unknown.shares))
        yield [unknown.discount(fit.centroids, fit.similarities[places])]


def _kept(block: Block, home: Path, folder: Path, live: Mask) -> Block:
    """The block in a folder of the job's own, since upkeep may remove others before Dask reads."""
    if block.name:
        with suppress(OSError):  # It may be gone already, and only what is open of it is left.
            shutil.copytree(home / block.name, folder, copy_function=disk.adopt)
            return Block.load(folder)
    shutil.rmtree(folder, ignore_errors=True)
    blocks.save(folder, [block], live)
    return Block.load(folder)


def _weights(snapshot: Snapshot, scratch: Path) -> Any:
    if not snapshot.has_weights:
        return None
    return spool(([snapshot.weights_at(rows)] for rows, _ in snapshot.live_batches()), scratch)[0]


def _connected(store: Store) -> AbstractContextManager[Any]:
    if (address := store.settings.dask_scheduler) is None:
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

    def batches() -> Iterator[tuple[RowNumbers, Any]]:
        for rows, _ in snapshot.live_batches(snapshot.texts_per_batch):
            attempt.report("features", 0)
            yield rows, snapshot.texts_at(rows)

    vocabulary = text.Vocabulary.learn(lambda: (texts for _, texts in batches()), language)
    made = (Block(rows, vocabulary.transform(texts, whole=True)) for rows, texts in batches())
    blocks.save(folder, made, snapshot.live)
    return vocabulary


def _readers(
    vectors: Sequence[Block], snapshot: Snapshot, budget: int, shared: Path | None
) -> Iterator[Callable[[], Any]]:
    """A function for each shard. With a `shared` folder of the blocks, it can run on any machine.

    Shards are cut by the count of rows, so the model does not depend on how those are stored.
    """
    n_columns = max(block.rows.shape[1] for block in vectors)
    n_values = sum(block.rows.size for block in vectors) // sum(map(len, vectors))
    row_bytes = (4 << n_values.bit_length()) + BYTES_PER_ROW
    size = min(
        1 + budget // SHARDS_PER_BUDGET // row_bytes, math.ceil(snapshot.n_rows / LEAST_SHARDS)
    )
    for wanted, _ in snapshot.live_batches(size):
        pieces = [_piece(*found, shared) for found in blocks.located(vectors, wanted)]
        yield partial(_read, pieces, n_columns)


def _piece(block: Block, places: RowNumbers, shared: Path | None) -> Piece:
    span, wanted = slice(int(places[0]), int(places[-1]) + 1), None
    if len(places) < span.stop - span.start:
        wanted = np.zeros(span.stop - span.start, bool)
        wanted[places - span.start] = True
    return Piece(shared / block.name if shared and block.name else block, span, wanted)


def _read_terms(read: Callable[[], csr_array], n_terms: int) -> csr_array:
    """It takes no vocabulary, which would travel to Dask with every shard."""
    return split_rows(read(), n_terms)[0]


def _read(pieces: Sequence[Piece], n_columns: int) -> Any:
    parts = []
    for source, span, wanted in pieces:
        block = Block.load(source) if isinstance(source, Path) else source
        blocks.require_unchanged([block])
        parts.append(block.rows[span] if wanted is None else block.rows[span][wanted])
    return blocks.widened(parts[0] if len(parts) == 1 else blocks.stacked(parts), n_columns)
