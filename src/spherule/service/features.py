"""A corpus's rows under one feature set: its vectors, or its texts' tf-idf rows or embeddings."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from spherule import text
from spherule.engine.search import Index
from spherule.errors import InvalidDocumentError
from spherule.formats import Documents
from spherule.service import blocks, disk, filters
from spherule.service.blocks import Block, Mask
from spherule.service.records import Corpus, FeatureSet
from spherule.service.segments import Shape
from spherule.service.snapshot import Snapshot

MIN_INDEXED_ROWS = 1000  # Fewer are searched exactly in about the time that a request takes anyway.
MAX_KEPT_SELECTIONS = 16

Selection = list[tuple[Block, Mask | None]]
"""The blocks that have wanted rows, each with a mask unless all of its rows are wanted."""

_loading_encoder = threading.Lock()
_encoders = cache(text.SentenceEncoder)


def encoder_named(name: str) -> text.SentenceEncoder:
    with _loading_encoder:
        return _encoders(name)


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

    @classmethod
    def load(
        cls,
        folder: Path,
        corpus: Corpus,
        record: FeatureSet,
        snapshot: Snapshot,
        known: "Features | None" = None,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> "Features":
        """Open the stored rows and their indexes, and make the rows of any later texts."""
        vocabulary = (
            known.vocabulary if known and known.record.vocabulary == record.vocabulary else None
        )
        if record.vocabulary and not vocabulary:
            stored_terms = (folder / record.vocabulary / "vocabulary").read_bytes()
            vocabulary = text.Vocabulary.from_bytes(stored_terms)
        if record.is_of_texts:
            stored = [Block.load(folder / name) for name in record.blocks]
        else:
            stored = [
                replace(segment.vectors, name=segment.name)
                for segment in snapshot.segments
                if segment.vectors is not None
            ]
        opened = [_with_index(block, folder, record, known) for block in stored]
        features = cls(record, Shape(corpus.kind, corpus.n_columns), vocabulary, snapshot, ())
        if record.is_of_texts:
            opened += features._made_from(record.n_stored, known, on_progress)
        return replace(features, blocks=tuple(filter(len, opened)))

    @property
    def nbytes(self) -> int:
        in_memory = sum(8 * block.rows.size for block in self.blocks if block.name is None)
        return self.snapshot.nbytes + in_memory + MAX_KEPT_SELECTIONS * self.snapshot.n_rows

    @cached_property
    def is_indexed(self) -> bool:
        """Whether few rows are left to be searched one by one."""
        return sum(len(b) for b in self.blocks if b.index is None) < 2 * MIN_INDEXED_ROWS

    def following(self, snapshot: Snapshot) -> "Features":
        """These features in a snapshot that has more segments."""
        moved = replace(self, snapshot=snapshot)
        if self.record.is_of_texts:
            later = list(moved._made_from(self.snapshot.n_rows, None))
        else:
            later = snapshot.vectors[len(self.snapshot.vectors) :]
        return replace(moved, blocks=blocks.extended(self.blocks, later))

    def rows_for(
        self, documents: Documents, on_progress: Callable[[float], None] = lambda fraction: None
    ) -> Any:
        """Turn new documents or queries into rows, as the corpus's were."""
        if not self.record.is_of_texts:
            self.shape.joined(Shape.of(documents))
            return documents.vectors
        if documents.texts is None:
            raise InvalidDocumentError("This model was fitted on texts. Send texts, not vectors.")
        if self.vocabulary:
            return self.vocabulary.transform(documents.texts)
        return encoder_named(self.record.encoder or "").encode(documents.texts, on_progress)

    def select(self, *conditions: filters.Filter) -> Selection:
        """The live rows that pass some filters. The latest answers are kept."""
        blocks.require_unchanged(self.blocks)
        key = repr([condition for condition in conditions if condition])
        if (selection := self._selections.get(key)) is None:
            mask = filters.matching(self.snapshot, *conditions)
            masks = ((block, mask[block.numbers]) for block in self.blocks)
            selection = [(block, None if m.all() else m) for block, m in masks if m.any()]
            if len(self._selections) >= MAX_KEPT_SELECTIONS:
                self._selections.clear()
            self._selections[key] = selection
        return selection

    def _made_from(
        self,
        first_row: int,
        known: "Features | None",
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> Iterator[Block]:
        """The rows of the live texts from a row on, but for those that are `known` already."""
        numbers = self.snapshot.live_from(first_row)
        n_known = np.searchsorted(numbers, known.snapshot.n_rows) if known else 0
        if known and n_known:
            yield Block(numbers[:n_known], blocks.take(known.blocks, numbers[:n_known]))
        if len(numbers := numbers[n_known:]):
            documents = Documents(self.snapshot.ids.take(numbers), self.snapshot.texts_at(numbers))
            yield Block(numbers, self.rows_for(documents, on_progress))


def _with_index(block: Block, folder: Path, record: FeatureSet, known: Features | None) -> Block:
    if (name := record.indexes.get(block.name or "")) is None:
        return block
    if known and known.record.indexes.get(block.name or "") == name:
        return next((old for old in known.blocks if old.name == block.name), block)
    disk.read_manifest(folder / name)
    return replace(block, index=Index.load(folder / name / "index", rows=block.rows))
