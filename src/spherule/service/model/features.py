"""A corpus's rows under one feature set: its vectors, or its texts' tf-idf rows or embeddings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from spherule import text
from spherule.engine.arrays import Mask, Matrix
from spherule.errors import InvalidDocumentError
from spherule.formats import Documents
from spherule.service.corpus import blocks, filters
from spherule.service.corpus.blocks import Block
from spherule.service.corpus.segments import Shape
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model import encoders
from spherule.service.records import FeatureSet

MIN_INDEXED_ROWS = 1000  # An exact search of fewer rows takes no longer than a request's overhead.
MAX_CACHED_SELECTIONS = 16
MAX_BATCH_ROWS = 1 << 16  # 100 MB of the default encoder's embeddings.
MAX_QUICK_TEXT_BYTES = 64 << 10  # Vectorised in about a millisecond.

OnProgress = Callable[[float], None]
Selection = list[tuple[Block, Mask | None]]
"""The blocks that have wanted rows, each with a mask unless all of its rows are wanted."""


def needs_index(record: FeatureSet, n_rows: int) -> bool:
    return n_rows - record.n_tended >= MIN_INDEXED_ROWS


@dataclass(frozen=True, eq=False)
class Features:
    record: FeatureSet
    shape: Shape
    vocabulary: text.Vocabulary | None
    snapshot: Snapshot
    blocks: tuple[Block, ...]
    _selections: dict[str, Selection] = field(default_factory=dict, init=False)

    @property
    def nbytes(self) -> int:
        in_memory = sum(8 * block.rows.size for block in self.blocks if block.name is None)
        return self.snapshot.nbytes + in_memory + MAX_CACHED_SELECTIONS * self.snapshot.n_rows

    @cached_property
    def is_indexed(self) -> bool:
        """Whether all but a few rows are in an index."""
        return sum(len(b) for b in self.blocks if b.index is None) < 2 * MIN_INDEXED_ROWS

    @property
    def has_every_word(self) -> bool:
        """Whether the rows count unknown words too, so that a score of 0 means no shared word."""
        return self.vocabulary is not None and self.vocabulary.counts_unknown

    @property
    def lacks_rows(self) -> bool:
        """Whether a live row is missing, since it was deleted before the rows were stored."""
        live, n_stored = self.snapshot.live, self.record.n_stored
        held = (one.numbers[: np.searchsorted(one.numbers, len(live))] for one in self.blocks)
        n_held = sum(np.count_nonzero(live[numbers]) for numbers in held)
        return bool(n_held < np.count_nonzero(live[:n_stored]))

    def completed(
        self, known: "Features | None" = None, on_progress: OnProgress = lambda _: None
    ) -> "Features":
        """Add, in memory, the rows of the texts that are newer than the stored rows."""
        if not self.record.is_of_texts:
            return self
        later = self.compute_blocks(self.record.n_stored, known, on_progress)
        return replace(self, blocks=(*self.blocks, *later))

    def advanced_to(self, snapshot: Snapshot) -> "Features":
        """These features in a snapshot that has more segments."""
        moved = replace(self, snapshot=snapshot)
        if self.record.is_of_texts:
            later = list(moved.compute_blocks(self.snapshot.n_rows))
        else:
            later = snapshot.vectors[len(self.snapshot.vectors) :]
        return replace(moved, blocks=blocks.extended(self.blocks, later))

    def converts_quickly(self, documents: Documents | None) -> bool:
        """Whether `rows_for` takes about a millisecond at most."""
        if documents is None or documents.texts is None:
            return True
        return self.record.encoder is None and documents.texts.nbytes <= MAX_QUICK_TEXT_BYTES

    def rows_for(self, documents: Documents) -> Matrix:
        """Turn new documents or queries into rows, in the same way as the corpus's documents."""
        if not self.record.is_of_texts:
            self.shape.joined(Shape.of(documents))  # Refuses another kind or length of vector.
            return documents.vectors
        if documents.texts is None:
            raise InvalidDocumentError("This model was fitted on texts. Send texts, not vectors.")
        return self.rows_for_texts(documents.texts)

    def rows_for_texts(self, texts: pa.Array, on_progress: OnProgress = lambda _: None) -> Matrix:
        if self.vocabulary:
            return self.vocabulary.transform(texts, whole=True)
        return encoders.encoder_of(self.record).encode(texts, on_progress)

    def select(self, *conditions: filters.Filter) -> Selection:
        """The live rows that pass all the filters. Recent selections are cached."""
        blocks.require_unchanged(self.blocks)
        key = repr([condition for condition in conditions if condition])
        if (selection := self._selections.get(key)) is None:
            mask = filters.matching(self.snapshot, *conditions)
            masks = ((block, mask[block.numbers]) for block in self.blocks)
            selection = [(block, None if m.all() else m) for block, m in masks if m.any()]
            if len(self._selections) >= MAX_CACHED_SELECTIONS:
                self._selections.clear()
            self._selections[key] = selection
        return selection

    def compute_blocks(
        self,
        first_row: int,
        known: "Features | None" = None,
        on_progress: OnProgress = lambda _: None,
    ) -> Iterator[Block]:
        """The rows of the live texts from `first_row` on. Those that `known` has are reused."""
        snapshot = self.snapshot
        if known and known.record.vocabulary != self.record.vocabulary:
            known = None  # A purge has removed terms from the vocabulary, so the rows differ.
        n_known = max(known.snapshot.n_rows if known else 0, first_row)
        if known and len(numbers := first_row + np.flatnonzero(snapshot.live[first_row:n_known])):
            yield Block(numbers, blocks.take(known.blocks, numbers))
        n_wanted = np.count_nonzero(snapshot.live[n_known:])

        def report(span: slice, share: float) -> None:
            on_progress((span.start + share * (span.stop - span.start)) / n_wanted)

        size = min(snapshot.texts_per_batch, MAX_BATCH_ROWS)
        for numbers, span in snapshot.live_batches(size, n_known):
            report(span, 0)
            texts = snapshot.texts_at(numbers)
            yield Block(numbers, self.rows_for_texts(texts, partial(report, span)))
