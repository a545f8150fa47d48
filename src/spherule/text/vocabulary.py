"""Learn which terms a corpus uses, and turn texts into unit tf-idf rows over them."""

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

FORMAT_VERSION = 1
MAX_TERMS = 1 << 19
# In a smaller corpus, too many texts have nothing but words that no other text uses.
MIN_TEXTS_TO_DROP_RARE = 1000
# Each raises the agreement with human labels in bench/text.py.
IDF_POWER = 1.25
WEAK_TERM_WEIGHT = 0.5
PIECE_WEIGHT = 0.7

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

    @classmethod
    def fit(cls, texts: Texts, language: str = "auto") -> tuple[Self, csr_array]:
        """Give the vocabulary and the texts' rows. A text with no term has a zero row."""
        counts, spellings = count_words(as_arrow(texts))
        merged = []

        def count_texts(targets: Targets, n_stems: int) -> NDArray[np.int64]:
            merged.append(merge_columns(counts, targets, n_stems))
            return np.bincount(merged[0].indices, minlength=n_stems)

        uses = counts.sum(axis=0, dtype=np.float64)
        vocabulary, columns = cls._of(spellings, uses, counts.shape[0], language, count_texts)
        return vocabulary, vocabulary._weigh(merge_columns(merged[0], columns, len(vocabulary.idf)))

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
    ) -> tuple[Self, NDArray[np.int64]]:
        """`count_texts` says how many texts use each stem. Also gives each stem's column, or -1."""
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
        columns = np.full(len(stems), -1)
        columns[kept] = np.arange(len(kept))
        usual = _most_used(targets, uses)[kept].tolist()
        idf = _idf(frequencies[kept], n_texts, [words[word] for word in usual], chosen)
        terms = [spellings[word] for word in usual]
        return cls(chosen, [stems[column] for column in kept.tolist()], terms, idf), columns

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

    def transform(self, texts: Texts) -> csr_array:
        counts, spellings = count_words(as_arrow(texts))
        columns = [self._columns.get(stem, -1) for stem in self.language.stems(fold(spellings))]
        return self._weigh(merge_columns(counts, np.array(columns, np.int32), len(self.stems)))

    def to_bytes(self) -> bytes:
        record = {
            "version": FORMAT_VERSION,
            "language": self.language.code,
            "stop_words": sorted(self.language.stop_words),
            "stems": self.stems,
            "terms": self.terms,
            "idf": self.idf,
        }
        return orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        record = orjson.loads(data)
        if record["version"] != FORMAT_VERSION:
            raise UnknownVersionError(
                f"The vocabulary has format version {record['version']}, but this release of "
                f"spherule reads version {FORMAT_VERSION}."
            )
        language = Language(record["language"], frozenset(record["stop_words"]))
        return cls(language, record["stems"], record["terms"], np.array(record["idf"], np.float32))

    @cached_property
    def _columns(self) -> dict[str | None, int]:
        return {stem: column for column, stem in enumerate(self.stems)}

    def _weigh(self, rows: csr_array) -> csr_array:
        """Turn counts into unit rows, in place."""
        rows.sort_indices()
        rows.data = (1 + np.log(rows.data)) * self.idf[rows.indices]
        lengths = np.diff(rows.indptr)
        squares = np.add.reduceat(
            np.square(rows.data), rows.indptr[:-1][lengths > 0], dtype=np.float64
        )
        rows.data /= np.repeat(np.sqrt(squares).astype(np.float32), lengths[lengths > 0])
        return rows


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
