"""A model's topics, without the terms and phrases that only deleted documents use.

Each term and phrase has a witness: a live row that uses it. A search for another starts only when
the witness is deleted, and reads the whole corpus only if there is none. The outcome depends only
on the live documents, so every process agrees on it, even after the deleted texts are erased.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import RowNumbers
from spherule.service.corpus import blocks
from spherule.service.corpus.snapshot import Snapshot
from spherule.service.model.membership import Membership
from spherule.text import uses
from spherule.text.languages import Language
from spherule.text.topics import Topic

ABSENT, UNKNOWN = -1, -2  # Instead of a witness: there is none, or none has been sought yet.
FIRST_MEMBERS, FIRST_ROWS, GROWTH = 16, 256, 4  # Most searches end early, so batches start small.
MAX_BATCH_ROWS = 1 << 16

Find = Callable[[RowNumbers, Sequence[str]], uses.Positions]
"""Gives, for each expression, the position of the first of these rows that uses it, or -1."""


class Witnesses(NamedTuple):
    """Parallel arrays, with an entry for each expression (term or phrase) of each topic."""

    expressions: NDArray[np.object_]
    clusters: NDArray[np.int64]
    is_term: NDArray[np.bool_]
    rows: RowNumbers
    stem_rows: RowNumbers
    """For a term whose spelling is absent, the first live row that has a word with its stem."""

    @classmethod
    def unknown(cls, topics: Sequence[Topic]) -> Self:
        entries = [(one, at) for at, topic in enumerate(topics) for one in topic.expressions]
        expressions = np.array([one for one, _ in entries], object)
        clusters = np.array([at for _, at in entries], np.int64)
        is_term = np.array([one in topics[at].terms for one, at in entries], bool)
        return cls(expressions, clusters, is_term, *np.full((2, len(entries)), UNKNOWN))


@dataclass(frozen=True, eq=False)
class LiveTopics:
    topics: list[Topic]
    fitted: list[Topic]
    """The topics as the fit made them."""
    language: str
    witnesses: Witnesses | None = None
    n_rows: int = 0
    """How many of the corpus's rows the witnesses were sought in."""

    @classmethod
    def of(cls, fitted: list[Topic], language: str) -> Self:
        return cls(fitted, fitted, language)

    def advanced_to(self, snapshot: Snapshot, members: Membership) -> Self:
        """The topics at a later revision. An added document can bring back a removed term."""
        if snapshot.n_live == snapshot.n_rows:
            return self
        before = self.witnesses or Witnesses.unknown(self.fitted)

        search = _Search(snapshot, partial(_find_uses, snapshot), before.expressions, before.rows)
        search.among_members(members, before.clusters)
        rows, stem_rows = search.completed(self.n_rows), np.full_like(before.rows, UNKNOWN)
        # The language is still "auto" if the terms are column names, which have no stems.
        if (gone := before.is_term & (rows == ABSENT)).any() and self.language != "auto":
            find = partial(_find_stems, snapshot, Language.named(self.language))
            search = _Search(snapshot, find, before.expressions[gone], before.stem_rows[gone])
            stem_rows[gone] = search.completed(self.n_rows)

        after, topics = before._replace(rows=rows, stem_rows=stem_rows), list(self.topics)
        changed = ((rows == ABSENT) != (before.rows == ABSENT)) | (stem_rows != before.stem_rows)
        for cluster in np.unique(after.clusters[changed]).tolist():
            topics[cluster] = self._revised(cluster, after, snapshot)
        return replace(self, topics=topics, witnesses=after, n_rows=snapshot.n_rows)

    def _revised(self, cluster: int, witnesses: Witnesses, snapshot: Snapshot) -> Topic:
        own = np.arange(*np.searchsorted(witnesses.clusters, (cluster, cluster + 1)))
        spellings = {}
        for at in own[witnesses.rows[own] == ABSENT]:
            term, row = witnesses.expressions[at], witnesses.stem_rows[at]
            spellings[term] = ""
            if row >= 0:
                text = snapshot.texts_at(np.array([row]))
                spellings[term] = uses.spelling_in(text, term, Language.named(self.language))
        return self.fitted[cluster].respelled(spellings)


class _Search:
    """Finds a witness for each expression that has none, or whose witness was deleted."""

    def __init__(
        self, snapshot: Snapshot, find: Find, expressions: NDArray[np.object_], rows: RowNumbers
    ) -> None:
        self._snapshot, self._find, self._expressions = snapshot, find, expressions
        self._rows = np.where((rows >= 0) & ~snapshot.live[rows.clip(0)], UNKNOWN, rows)
        self._max_rows = min(snapshot.texts_per_batch, MAX_BATCH_ROWS)

    def among_members(self, members: Membership, clusters: NDArray[np.int64]) -> None:
        """Try the expression's own cluster first, latest rows first as they are deleted last."""
        start, stop = 0, FIRST_MEMBERS
        while lacking := np.unique(clusters[self._rows == UNKNOWN]).tolist():
            rows = np.sort(
                np.concatenate([members.members[at][::-1][start:stop] for at in lacking])
            )
            if not len(rows):
                return
            for first in range(0, len(rows), self._max_rows):
                self._read(rows[first : first + self._max_rows], UNKNOWN)
            start, stop = stop, GROWTH * stop

    def completed(self, n_known: int) -> RowNumbers:
        """Search the corpus. An `ABSENT` expression is known not to be in its first `n_known`."""
        self._read_from(n_known, ABSENT)
        self._read_from(0, UNKNOWN)
        return self._rows.clip(ABSENT)

    def _read_from(self, first: int, state: int) -> None:
        live, size = self._snapshot.live, FIRST_ROWS
        while first < len(live) and (self._rows == state).any():
            size = min(size, self._max_rows)
            self._read(first + np.flatnonzero(live[first : first + size]), state)
            first, size = first + size, GROWTH * size

    def _read(self, rows: RowNumbers, state: int) -> None:
        if len(rows) and len(wanted := np.flatnonzero(self._rows == state)):
            positions = self._find(rows, self._expressions[wanted].tolist())
            self._rows[wanted] = np.where(positions >= 0, rows[positions], state)


def _find_uses(snapshot: Snapshot, rows: RowNumbers, expressions: Sequence[str]) -> uses.Positions:
    """A `Find` that looks in texts and, for a bag of words, at the names of non-zero columns."""
    positions = uses.first_uses(snapshot.texts_at(rows), expressions)
    if not (names := snapshot.terms):
        return positions
    counts = blocks.take(snapshot.vectors, rows)
    assert not isinstance(counts, np.ndarray)
    columns, entries = np.unique(counts.indices, return_index=True)
    firsts = np.searchsorted(counts.indptr, entries, "right") - 1
    pairs = zip(columns.tolist(), firsts.tolist(), strict=True)
    counted = {names[column]: first for column, first in pairs if column < len(names)}
    return np.maximum(positions, [counted.get(expression, -1) for expression in expressions])


def _find_stems(
    snapshot: Snapshot, language: Language, rows: RowNumbers, terms: Sequence[str]
) -> uses.Positions:
    return uses.first_stems(snapshot.texts_at(rows), terms, language)
