"""Find the texts that use a term or a phrase."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.text.languages import Language, fold
from spherule.text.phrases import BREAK, PUNCTUATION
from spherule.text.words import as_arrow, count_words, merge_columns

Positions = NDArray[np.int64]
"""For each term or phrase, the first text that uses it, or -1."""


def first_uses(texts: pa.LargeStringArray, expressions: Sequence[str]) -> Positions:
    """Find each term or phrase as it is spelled, ignoring case."""
    counts, spellings = count_words(texts)
    words = _Postings(counts, fold(spellings))

    @cache
    def normalized(position: int) -> str:
        return _normalized(texts[position].as_py())

    positions = words.firsts(fold(expressions))
    phrases = [at for at, expression in enumerate(expressions) if " " in expression]
    counts, spellings = count_words(as_arrow([expressions[at] for at in phrases]))
    folded = fold(spellings)
    for at, start, stop in zip(phrases, counts.indptr[:-1], counts.indptr[1:], strict=True):
        candidates = words.with_rarest([folded[column] for column in counts.indices[start:stop]])
        phrase = _normalized(expressions[at])
        positions[at] = next((one for one in candidates if phrase in normalized(one)), -1)
    return positions


def first_stems(texts: pa.LargeStringArray, terms: Sequence[str], language: Language) -> Positions:
    """Find each term in any form that has the same stem."""
    counts, spellings = count_words(texts)
    return _Postings(counts, language.stems(fold(spellings))).firsts(language.stems(fold(terms)))


def spelling_in(text: pa.LargeStringArray, term: str, language: Language) -> str:
    """The form that a term has in one text, where `first_stems` found it."""
    _, spellings = count_words(text)
    stem, *stems = language.stems(fold([term, *spellings]))
    return spellings[stems.index(stem)]


class _Postings:
    """An inverted index. Spellings with one key are one word, and those with None are dropped."""

    def __init__(self, counts: csr_array, keys: Sequence[str | None]) -> None:
        self._columns: dict[str | None, int] = {None: -1}
        targets = [self._columns.setdefault(key, len(self._columns) - 1) for key in keys]
        # The last column stays empty, and stands for any word that no text has.
        self._texts = merge_columns(counts, np.array(targets, np.int32), len(self._columns)).tocsc()

    def firsts(self, words: Sequence[str | None]) -> Positions:
        return np.array([next(iter(self._of(word)), -1) for word in words], np.int64)

    def with_rarest(self, words: Sequence[str]) -> list[int]:
        """The texts that have the two rarest of these words."""
        rarest = sorted(map(self._of, words), key=len)[:2]
        return np.intersect1d(rarest[0], rarest[-1], assume_unique=True).tolist() if words else []

    def _of(self, word: str | None) -> NDArray[np.int32]:
        column = self._columns.get(word, -1) % len(self._columns)
        return self._texts.indices[self._texts.indptr[column] : self._texts.indptr[column + 1]]


def _normalized(text: str) -> str:
    """Fold a text, put spaces around each word, and break it where `PhraseFinder` does."""
    words = regex.sub(PUNCTUATION, f" {BREAK} ", text).split()
    return f" {' '.join(fold(words))} "
