"""Learn which terms a corpus uses, and turn texts into unit tf-idf rows.

An *unknown* word is neither a term nor a stop word. A *whole* row has the terms' columns, followed
by a hashed column for each unknown word. Topics use only the terms; search uses whole rows, so that
it finds a word which the vocabulary does not hold.
"""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import orjson
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.errors import NoTermsError, UnknownVersionError
from spherule.text.languages import Language, fillers, fold
from spherule.text.words import Texts, are_ngrams, as_arrow, count_words, merge_columns

FORMAT_VERSION = 2
# Hashed columns lie between these two numbers, so changing either invalidates stored rows.
MAX_TERMS = 1 << 19
N_WHOLE_COLUMNS = 2**31 - 2  # The most that the engine takes.
# In a smaller corpus, too many texts have nothing but words that no other text uses.
MIN_TEXTS_TO_DROP_RARE = 1000
# Each of the next three raises the agreement with human labels in bench/text.py.
IDF_POWER = 1.25
WEAK_TERM_WEIGHT = 0.5
NGRAM_WEIGHT = 0.7
MAX_UNKNOWN_WEIGHT = 4.0  # A higher one flags hardly more unrelated texts in bench/insights.py.

Targets = NDArray[np.int32]  # For each column of counts, the column that it is added into, or -1.
Counts = NDArray[np.int64]  # For each stem, how many texts use it.


class _Stemmed:
    """A corpus's distinct spellings and how often each is used, grouped by stem."""

    def __init__(self, spellings: list[str], uses: NDArray[np.float64], language: str) -> None:
        self.spellings, self.uses, self.words = spellings, uses, fold(spellings)
        is_auto = language == "auto"
        self.language = Language.detect(self.words, uses) if is_auto else Language.named(language)
        numbers: dict[str | None, int] = {None: -1}
        stems = self.language.stems(self.words)
        self.targets = np.array([numbers.setdefault(one, len(numbers) - 1) for one in stems], "i4")
        """For each spelling, the position of its stem in `stems`, or -1 for a stop word."""
        self.stems = [stem for stem in numbers if stem is not None]
        if not self.stems:
            raise NoTermsError(_why_empty(spellings, self.language))

    def most_used(self) -> NDArray[np.int64]:
        """For each stem, the position of its most used spelling."""
        order = np.argsort(-self.uses, kind="stable")
        found, first = np.unique(self.targets[order], return_index=True)
        return order[first[found >= 0]]


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One column for each stem. The stop words are kept, so that later texts are treated alike."""

    language: Language
    stems: list[str]
    terms: list[str]
    """Each column's most common spelling."""
    idf: NDArray[np.float32]
    n_texts: int = 0
    """How many texts it was learned from. Format 1 has 0 here, and ignores unknown words."""
    unknown_weight: float = 0.0
    """How many times its tf-idf weight an unknown word counts against a similarity."""

    @classmethod
    def fit(
        cls, texts: Texts, language: str = "auto", *, whole: bool = False
    ) -> tuple[Self, csr_array]:
        """Return the vocabulary, and the rows that its `transform` makes of the texts."""
        counts, spellings = count_words(as_arrow(texts))
        stemmed = _Stemmed(spellings, counts.sum(axis=0, dtype=np.float64), language)
        by_stem = merge_columns(counts, stemmed.targets, len(stemmed.stems))
        frequencies = np.bincount(by_stem.indices, minlength=len(stemmed.stems))
        vocabulary, columns = cls._of(stemmed, frequencies, counts.shape[0])
        return vocabulary, vocabulary._rows(by_stem, stemmed.stems, columns, whole=whole)

    @classmethod
    def learn(cls, batches: Callable[[], Iterable[Texts]], language: str = "auto") -> Self:
        """The same vocabulary as `fit`, from two passes that each hold one batch at a time."""
        uses: Counter[str] = Counter()
        n_texts = 0
        for texts in batches():
            counts, spellings = count_words(as_arrow(texts))
            totals = counts.sum(axis=0, dtype=np.float64).tolist()
            uses.update(dict(zip(spellings, totals, strict=True)))
            n_texts += counts.shape[0]
        stemmed = _Stemmed(list(uses), np.array([*uses.values()], float), language)

        target_of = dict(zip(uses, stemmed.targets.tolist(), strict=True))
        frequencies = np.zeros(n_stems := len(stemmed.stems), np.int64)
        for texts in batches():
            counts, spellings = count_words(as_arrow(texts))
            targets = np.array([target_of[spelling] for spelling in spellings], np.int32)
            by_stem = merge_columns(counts, targets, n_stems)
            frequencies += np.bincount(by_stem.indices, minlength=n_stems)
        return cls._of(stemmed, frequencies, n_texts)[0]

    @classmethod
    def _of(cls, stemmed: _Stemmed, frequencies: Counts, n_texts: int) -> tuple[Self, Targets]:
        """Return the vocabulary, and the column of each stem, or -1 if it is not a term."""
        kept = _choose_columns(frequencies, n_texts)
        columns = np.full(len(stemmed.stems), -1, np.int32)
        columns[kept] = np.arange(len(kept))
        usual = stemmed.most_used()[kept].tolist()
        words = [stemmed.words[at] for at in usual]
        idf = _idf(frequencies[kept], n_texts, words, stemmed.language)
        terms = [stemmed.spellings[at] for at in usual]
        stems = [stemmed.stems[number] for number in kept.tolist()]
        weight = _unknown_weight(frequencies, n_texts)
        return cls(stemmed.language, stems, terms, idf, n_texts, weight), columns

    def limited_to(self, spellings: list[str]) -> Self:
        """Forget every word but these. A column that none of them uses stays, with a blank term."""
        known = set(spellings)
        spelled = dict(zip(self.language.stems(fold(spellings)), spellings, strict=True))
        terms = [
            term if term in known else spelled.get(stem, "")
            for stem, term in zip(self.stems, self.terms, strict=True)
        ]
        stems = [stem if term else "" for stem, term in zip(self.stems, terms, strict=True)]
        return replace(self, stems=stems, terms=terms)

    def transform(self, texts: Texts, *, whole: bool = False) -> csr_array:
        """Unit rows over the terms, or `whole` rows. A text with nothing to count is all zeros."""
        counts, spellings = count_words(as_arrow(texts))
        stems = self.language.stems(fold(spellings))
        columns = np.array([self._columns.get(stem, -1) for stem in stems], np.int32)
        return self._rows(counts, stems, columns, whole=whole)

    def split(self, whole: csr_array) -> tuple[csr_array, NDArray[np.float64]]:
        """Unit rows over the terms, and each row's share of squared length in unknown words."""
        return split_rows(whole, len(self.stems))

    @property
    def counts_unknown(self) -> bool:
        return self.n_texts > 0

    def to_bytes(self) -> bytes:
        record = {
            "version": FORMAT_VERSION,
            "language": self.language.code,
            "stop_words": sorted(self.language.stop_words),
            "stems": self.stems,
            "terms": self.terms,
            "idf": self.idf,
            "n_texts": self.n_texts,
            "unknown_weight": self.unknown_weight,
        }
        return orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        record = orjson.loads(data)
        if record["version"] not in (1, FORMAT_VERSION):
            raise UnknownVersionError(
                f"The vocabulary has format version {record['version']}, but this release of "
                f"spherule reads up to version {FORMAT_VERSION}."
            )
        language = Language(record["language"], frozenset(record["stop_words"]))
        idf = np.array(record["idf"], np.float32)
        unknown = record.get("n_texts", 0), record.get("unknown_weight", 0.0)
        return cls(language, record["stems"], record["terms"], idf, *unknown)

    @cached_property
    def _columns(self) -> dict[str | None, int]:
        return {stem: column for column, stem in enumerate(self.stems)}

    def _rows(
        self, counts: csr_array, stems: Sequence[str | None], columns: Targets, *, whole: bool
    ) -> csr_array:
        """Weigh `counts`, whose column `i` counts `stems[i]` and goes to `columns[i]`, or -1."""
        whole &= self.counts_unknown
        outside = [at for at in np.flatnonzero(columns < 0).tolist() if stems[at]] if whole else []
        unknown = [stems[at] or "" for at in outside]
        columns[outside] = hashed = _hashed(unknown)
        rows = merge_columns(counts, columns, N_WHOLE_COLUMNS if whole else len(self.stems))
        rows.sort_indices()
        idf = self.idf.take(rows.indices, mode="clip")
        if unknown:  # An unknown word weighs as much as a term that one text used.
            own = _idf(np.ones(len(unknown), np.int64), self.n_texts, unknown, self.language)
            entries, order = np.flatnonzero(rows.indices >= MAX_TERMS), np.argsort(hashed)
            idf[entries] = own[order[np.searchsorted(hashed[order], rows.indices[entries])]]
        rows.data = (1 + np.log(rows.data)) * idf
        return _normalized(rows, _squared_lengths(rows))


def split_rows(whole: csr_array, n_terms: int) -> tuple[csr_array, NDArray[np.float64]]:
    rows = whole[:, :n_terms]
    n_known = np.diff(rows.indptr)
    is_whole = (n_known == np.diff(whole.indptr)) & (n_known > 0)
    squares = np.where(is_whole, 1, _squared_lengths(rows).clip(max=1))
    return _normalized(rows, squares), 1 - squares


def _normalized(rows: csr_array, squares: NDArray[np.float64]) -> csr_array:
    """Divide each row, in place, by the square root of its entry in `squares`."""
    rows.data /= np.repeat(np.sqrt(squares).astype(np.float32), np.diff(rows.indptr))
    return rows


def _squared_lengths(rows: csr_array) -> NDArray[np.float64]:
    squares, filled = np.zeros(rows.shape[0]), np.diff(rows.indptr) > 0
    starts = rows.indptr[:-1][filled]
    squares[filled] = np.add.reduceat(np.square(rows.data), starts, dtype=np.float64)
    return squares


def _hashed(stems: list[str]) -> NDArray[np.int64]:
    hashes = np.fromiter(map(zlib.crc32, map(str.encode, stems)), np.int64, len(stems))
    return MAX_TERMS + hashes % (N_WHOLE_COLUMNS - MAX_TERMS)


def _unknown_weight(frequencies: Counts, n_texts: int) -> float:
    """An unknown word counts for more where new texts seldom bring one, as in bank queries.

    By Good-Turing, a new text has about as many as a fitted text has words that no other text uses.
    """
    n_per_text = max(int(np.count_nonzero(frequencies == 1)), 1) / n_texts
    return min(max(1 - math.log(n_per_text), 1.0), MAX_UNKNOWN_WEIGHT)


def _choose_columns(frequencies: Counts, n_texts: int) -> NDArray[np.int64]:
    """Most frequent first, so that the columns which a fit touches most lie together."""
    n_shared = np.count_nonzero(frequencies > 1)
    n_kept = n_shared if n_shared and n_texts >= MIN_TEXTS_TO_DROP_RARE else len(frequencies)
    return np.argsort(-frequencies, kind="stable")[: min(n_kept, MAX_TERMS)]


def _idf(
    frequencies: Counts, n_texts: int, words: list[str], language: Language
) -> NDArray[np.float32]:
    """A term in every text weighs nearly nothing, so no upper cut-off is needed."""
    listed = fillers(language.code)
    is_weak = [word in listed or is_fragment(word) for word in words]
    rarity = np.log((n_texts + 1) / frequencies) ** IDF_POWER
    rarity[is_weak] *= WEAK_TERM_WEIGHT
    rarity[are_ngrams(words)] *= NGRAM_WEIGHT
    return rarity.astype(np.float32)


def is_fragment(term: str) -> bool:
    """A bare number or a single character, which means little apart from its neighbours."""
    return len(term) == 1 or term.isdigit()


def _why_empty(spellings: Sequence[str], language: Language) -> str:
    if not spellings:
        return (
            "The texts hold no words: they are empty, or only punctuation and single letters. "
            "Check that the right field was taken as the text."
        )
    return (
        f"The texts hold only stop words of the language {language.code!r}, such as "
        f"{', '.join(map(repr, spellings[:3]))}. Send fuller texts, or set another language."
    )
