"""Learn which terms a corpus uses, and turn texts into unit tf-idf rows.

Topics are made of the terms alone. A text's whole row goes on after their columns: each unknown
word, one that is neither a term nor a stop word, has the column of its hash. So it can be searched
for, though the vocabulary does not hold it.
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
from spherule.text.words import Texts, are_pieces, as_arrow, count_words, merge_columns

FORMAT_VERSION = 2
# Hashes lie between these two, so stored rows depend on both.
MAX_TERMS = 1 << 19
N_WHOLE_COLUMNS = 2**31 - 2  # The most that the engine takes.
# In a smaller corpus, too many texts have nothing but words that no other text uses.
MIN_TEXTS_TO_DROP_RARE = 1000
# Each raises the agreement with human labels in bench/text.py.
IDF_POWER = 1.25
WEAK_TERM_WEIGHT = 0.5
PIECE_WEIGHT = 0.7
MAX_UNKNOWN_WEIGHT = 4.0  # More flags hardly any more unrelated texts in bench/insights.py.

Targets = NDArray[np.int32]
"""For each spelling, the number of its stem, or -1."""


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """One column for each stem. It keeps its stop words, so later texts are treated alike."""

    language: Language
    stems: list[str]
    terms: list[str]
    """Each column's most common spelling."""
    idf: NDArray[np.float32]
    n_texts: int = 0
    """That it was learned from. One of format 1 has 0, and ignores unknown words."""
    unknown_weight: float = 0.0
    """How many times its tf-idf weight an unknown word counts against a similarity."""

    @classmethod
    def fit(
        cls, texts: Texts, language: str = "auto", *, whole: bool = False
    ) -> tuple[Self, csr_array]:
        """Give the vocabulary, and the rows that its `transform` makes of the texts."""
        counts, spellings = count_words(as_arrow(texts))
        merged = []

        def count_texts(targets: Targets, n_stems: int) -> NDArray[np.int64]:
            merged.append(merge_columns(counts, targets, n_stems))
            return np.bincount(merged[0].indices, minlength=n_stems)

        uses = counts.sum(axis=0, dtype=np.float64)
        vocabulary, stems, columns = cls._of(
            spellings, uses, counts.shape[0], language, count_texts
        )
        return vocabulary, vocabulary._rows(merged[0], stems, columns, whole=whole)

    @classmethod
    def learn(cls, batches: Callable[[], Iterable[Texts]], language: str = "auto") -> Self:
        """The vocabulary that `fit` gives, from two readings that hold one batch at a time."""
        uses: Counter[str] = Counter()
        n_texts = 0
        for texts in batches():
            counts, spellings = count_words(as_arrow(texts))
            totals = counts.sum(axis=0, dtype=np.float64).tolist()
            uses.update(dict(zip(spellings, totals, strict=True)))
            n_texts += counts.shape[0]

        def count_texts(targets: Targets, n_stems: int) -> NDArray[np.int64]:
            target_of = dict(zip(uses, targets.tolist(), strict=True))
            frequencies = np.zeros(n_stems, np.int64)
            for texts in batches():
                counts, spellings = count_words(as_arrow(texts))
                own = np.array([target_of[spelling] for spelling in spellings], np.int32)
                frequencies += np.bincount(
                    merge_columns(counts, own, n_stems).indices, None, n_stems
                )
            return frequencies

        return cls._of(
            list(uses), np.array([*uses.values()], float), n_texts, language, count_texts
        )[0]

    @classmethod
    def _of(
        cls,
        spellings: list[str],
        uses: NDArray[np.float64],
        n_texts: int,
        language: str,
        count_texts: Callable[[Targets, int], NDArray[np.int64]],
    ) -> tuple[Self, list[str], Targets]:
        """`count_texts` says how many texts use each stem. Also gives them, and their columns."""
        words = fold(spellings)
        chosen = Language.detect(words, uses) if language == "auto" else Language.named(language)

        numbers: dict[str | None, int] = {None: -1}
        targets = np.array(
            [numbers.setdefault(stem, len(numbers) - 1) for stem in chosen.stems(words)], np.int32
        )
        stems = [stem for stem in numbers if stem is not None]
        if not stems:
            raise NoTermsError(_why_empty(spellings, chosen))

        frequencies = count_texts(targets, len(stems))
        kept = _choose_columns(frequencies, n_texts)
        columns = np.full(len(stems), -1, np.int32)
        columns[kept] = np.arange(len(kept))
        usual = _most_used(targets, uses)[kept].tolist()
        idf = _idf(frequencies[kept], n_texts, [words[word] for word in usual], chosen)
        terms = [spellings[word] for word in usual]
        kept_stems = [stems[number] for number in kept.tolist()]
        weight = _unknown_weight(frequencies, n_texts)
        return cls(chosen, kept_stems, terms, idf, n_texts, weight), stems, columns

    def limited_to(self, spellings: list[str]) -> Self:
        """The same columns, with no word but these. A column that none of them uses is blank."""
        known = set(spellings)
        spelled = dict(zip(self.language.stems(fold(spellings)), spellings, strict=True))
        terms = [
            term if term in known else spelled.get(stem, "")
            for stem, term in zip(self.stems, self.terms, strict=True)
        ]
        stems = [stem if term else "" for stem, term in zip(self.stems, terms, strict=True)]
        return replace(self, stems=stems, terms=terms)

    def transform(self, texts: Texts, *, whole: bool = False) -> csr_array:
        """Rows of the terms, in which a text with none is all zeros, or else `whole` rows."""
        counts, spellings = count_words(as_arrow(texts))
        stems = self.language.stems(fold(spellings))
        columns = np.array([self._columns.get(stem, -1) for stem in stems], np.int32)
        return self._rows(counts, stems, columns, whole=whole)

    def split(self, whole: csr_array) -> tuple[csr_array, NDArray[np.float64]]:
        """The rows of the terms, and the share of each whole row's squares that they lack."""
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
        """Each column of `counts` is of a stem, and goes to a term's column or has -1."""
        whole &= self.counts_unknown
        places = [at for at in np.flatnonzero(columns < 0).tolist() if stems[at]] if whole else []
        unknown = [stems[at] or "" for at in places]
        columns[places] = hashed = _hashed(unknown)
        rows = merge_columns(counts, columns, N_WHOLE_COLUMNS if whole else len(self.stems))
        rows.sort_indices()
        idf = self.idf.take(rows.indices, mode="clip")
        if unknown:  # Each weighs as if one text had used it.
            own = _idf(np.ones(len(unknown), np.int64), self.n_texts, unknown, self.language)
            later, order = np.flatnonzero(rows.indices >= MAX_TERMS), np.argsort(hashed)
            idf[later] = own[order[np.searchsorted(hashed[order], rows.indices[later])]]
        rows.data = (1 + np.log(rows.data)) * idf
        return _divided(rows, _squared_lengths(rows))


def split_rows(whole: csr_array, n_terms: int) -> tuple[csr_array, NDArray[np.float64]]:
    is_term = whole.indices < n_terms
    n_before = np.zeros(len(is_term) + 1, whole.indptr.dtype)
    np.cumsum(is_term, out=n_before[1:])
    parts = whole.data[is_term], whole.indices[is_term], n_before[whole.indptr]
    rows = csr_array(parts, (whole.shape[0], n_terms))
    n_known = np.diff(rows.indptr)
    is_whole = (n_known == np.diff(whole.indptr)) & (n_known > 0)
    squares = np.where(is_whole, 1, _squared_lengths(rows).clip(max=1))
    return _divided(rows, squares), 1 - squares


def _divided(rows: csr_array, squares: NDArray[np.float64]) -> csr_array:
    """Divide the rows by lengths that are given as their squares, in place."""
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


def _unknown_weight(frequencies: NDArray[np.int64], n_texts: int) -> float:
    """An unknown word says much among bank queries, which seldom bring one, and little in news.

    A further text brings as many as the fitted ones have words of their own (Good and Turing).
    """
    n_per_text = max(int(np.count_nonzero(frequencies == 1)), 1) / n_texts
    return min(max(1 - math.log(n_per_text), 1.0), MAX_UNKNOWN_WEIGHT)


def _choose_columns(frequencies: NDArray[np.int64], n_texts: int) -> NDArray[np.int64]:
    """Most frequent first, so that the columns which a fit touches most lie together."""
    n_shared = np.count_nonzero(frequencies > 1)
    n_kept = n_shared if n_shared and n_texts >= MIN_TEXTS_TO_DROP_RARE else len(frequencies)
    return np.argsort(-frequencies, kind="stable")[: min(n_kept, MAX_TERMS)]


def _idf(
    frequencies: NDArray[np.int64], n_texts: int, words: list[str], language: Language
) -> NDArray[np.float32]:
    """A term in every text weighs nearly nothing, so no upper cut-off is needed."""
    listed = fillers(language.code)
    is_weak = [word in listed or is_fragment(word) for word in words]
    rarity = np.log((n_texts + 1) / frequencies) ** IDF_POWER
    rarity[is_weak] *= WEAK_TERM_WEIGHT
    rarity[are_pieces(words)] *= PIECE_WEIGHT
    return rarity.astype(np.float32)


def is_fragment(term: str) -> bool:
    """A bare number or a single character, which means little apart from its neighbours."""
    return len(term) == 1 or term.isdigit()


def _most_used(targets: NDArray[np.int32], uses: NDArray[np.floating]) -> NDArray[np.int64]:
    """For each target from 0 up, the spelling that was used most."""
    order = np.argsort(-uses, kind="stable")
    found, first = np.unique(targets[order], return_index=True)
    return order[first[found >= 0]]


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
