"""Reading a corpus that is too large for memory as shards, here or on a Dask cluster."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from spherule.engine.arrays import Mask, Matrix, PerRow, RowNumbers
from spherule.engine.fit.driver import Fit
from spherule.engine.insights import UnknownWords
from spherule.engine.rows.sharded.shards import BYTES_PER_ROW, Shards
from spherule.engine.rows.sharded.spool import SPOOLED_BYTES_PER_ROW, spool
from spherule.engine.simd.threads import Heartbeat
from spherule.errors import UnavailableError
from spherule.service.corpus import blocks
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import sizing
from spherule.service.settings import Settings
from spherule.service.storage import disk
from spherule.text.vocabulary import Vocabulary, split_rows

if TYPE_CHECKING:
    from distributed import Client

SHARDS_PER_BUDGET = 16
MIN_SHARDS = 8  # So that every worker of a small Dask cluster gets some.
DASK_TIMEOUT_SECONDS = 30

Readers = Sequence[Callable[[], Matrix]]
"""For each shard, a function that reads its rows."""


class Piece(NamedTuple):
    """The rows that one block gives to one shard."""

    block: Block | Path
    """The block or, for a Dask worker to open, its folder."""
    span: slice
    wanted: Mask | None
    """Which rows of the span belong to the shard. None means all."""


@dataclass(frozen=True)
class Workspace:
    """The scratch folder and the Dask client of one sharded fit."""

    snapshot: Snapshot
    corpus_folder: Path
    scratch: Path
    budget: int
    client: "Client | None"

    def vectorise(self, language: str, heartbeat: Heartbeat) -> tuple[Vocabulary, list[Block]]:
        """Learn a vocabulary and write tf-idf rows, with one batch of texts in memory at a time."""

        def batches() -> Iterator[tuple[RowNumbers, pa.Array]]:
            for rows, _ in self.snapshot.live_batches(self.snapshot.texts_per_batch):
                heartbeat()
                yield rows, self.snapshot.texts_at(rows)

        vocabulary = Vocabulary.learn(lambda: (texts for _, texts in batches()), language)
        made = (Block(rows, vocabulary.transform(texts, whole=True)) for rows, texts in batches())
        blocks.save(self.scratch / "rows", made, self.snapshot.live)
        return vocabulary, [Block.load(self.scratch / "rows")]

    def share(self, vectors: Sequence[Block]) -> Sequence[Block]:
        """Copy the blocks for Dask, since upkeep may delete their folders before it reads them."""
        if not self.client:
            return vectors
        return [
            copy_block(block, self.corpus_folder, self.scratch / f"rows-{n}", self.snapshot.live)
            for n, block in enumerate(vectors)
        ]

    def readers(self, vectors: Sequence[Block]) -> Readers:
        """Shards are cut by row count, so that the model does not depend on how rows are stored."""
        disk.require_room(self.scratch, SPOOLED_BYTES_PER_ROW * self.snapshot.n_rows)
        n_columns = max(block.rows.shape[1] for block in vectors)
        n_values = sum(block.rows.size for block in vectors) // sum(map(len, vectors))
        row_bytes = (4 << n_values.bit_length()) + BYTES_PER_ROW
        n_fitting = 1 + self.budget // SHARDS_PER_BUDGET // row_bytes
        size = min(n_fitting, math.ceil(self.snapshot.n_rows / MIN_SHARDS))
        shards = (blocks.located(vectors, rows) for rows, _ in self.snapshot.live_batches(size))
        return [partial(_read, [self._piece(*at) for at in shard], n_columns) for shard in shards]

    def shards(
        self, readers: Readers, vocabulary: Vocabulary | None, heartbeat: Heartbeat
    ) -> Shards:
        """The matrix to fit. Of tf-idf rows, it has only the columns of the vocabulary's terms."""
        if vocabulary:
            readers = [partial(_read_terms, read, len(vocabulary.stems)) for read in readers]
        shards = Shards.of(readers, self.client, heartbeat)
        return replace(shards, budget=self.budget, scratch=self.scratch)

    def weights(self) -> PerRow | None:
        if not self.snapshot.has_weights:
            return None
        batches = ([self.snapshot.weights_at(rows)] for rows, _ in self.snapshot.live_batches())
        return spool(batches, self.scratch)[0]

    def discount(
        self, fit: Fit, readers: Readers, vocabulary: Vocabulary, heartbeat: Heartbeat
    ) -> PerRow:
        """The fit's similarities, lowered by each text's share of unknown words."""

        def by_shard() -> Iterator[list[PerRow]]:
            n_before = 0
            for read in readers:
                heartbeat()
                unknown = UnknownWords(vocabulary.split(read())[1], vocabulary.unknown_weight)
                span = slice(n_before, n_before := n_before + len(unknown.shares))
                yield [unknown.discount(fit.centroids, fit.similarities[span])]

        return spool(by_shard(), self.scratch)[0]

    def _piece(self, block: Block, positions: RowNumbers) -> Piece:
        span, wanted = slice(int(positions[0]), int(positions[-1]) + 1), None
        if len(positions) < span.stop - span.start:
            wanted = np.zeros(span.stop - span.start, bool)
            wanted[positions - span.start] = True
        source = self.scratch / block.name if self.client and block.name else block
        return Piece(source, span, wanted)


@contextmanager
def open_workspace(
    snapshot: Snapshot, corpus_folder: Path, settings: Settings
) -> Iterator[Workspace]:
    with disk.staging(settings.data_dir.resolve()) as scratch, _connect(settings) as client:
        yield Workspace(snapshot, corpus_folder, scratch, sizing.budget(settings), client)


def copy_block(block: Block, corpus_folder: Path, folder: Path, live: Mask) -> Block:
    """Link a block's files into `folder`. If they are gone, write the rows that are open."""
    if block.name:
        with suppress(OSError), disk.linked(corpus_folder / block.name, folder):
            return Block.load(folder)
    blocks.save(folder, [block], live)
    return Block.load(folder)


def _connect(settings: Settings) -> "AbstractContextManager[Client | None]":
    if (address := settings.dask_scheduler) is None:
        return nullcontext()
    from distributed import Client

    try:
        return Client(address, timeout=DASK_TIMEOUT_SECONDS, set_as_default=False)
    except OSError as error:
        raise UnavailableError(
            f"The Dask scheduler at {address} does not answer. Start it and send the job again, "
            "or unset SPHERULE_DASK_SCHEDULER."
        ) from error


def _read(pieces: Sequence[Piece], n_columns: int) -> Matrix:
    parts = []
    for source, span, wanted in pieces:
        block = Block.load(source) if isinstance(source, Path) else source
        blocks.require_unchanged([block])
        parts.append(block.rows[span] if wanted is None else block.rows[span][wanted])
    return blocks.widened(parts[0] if len(parts) == 1 else blocks.stacked(parts), n_columns)


def _read_terms(read: Callable[[], Matrix], n_terms: int) -> csr_array:
    """Takes a count and not the vocabulary, which would be sent to Dask with every shard."""
    return split_rows(read(), n_terms)[0]
