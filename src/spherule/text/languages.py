"""Language detection, stop words, fillers (words that are kept but weigh less) and stemming."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import Stemmer
import stopwords
import stopwordsiso
from numpy.typing import NDArray

from spherule.errors import InvalidOptionError

N_COMMON_WORDS = 500
LONE_CHARACTER_WEIGHT = 0.1  # Many characters of Japanese text are Chinese fillers on their own.
# What a language's fillers must reach for it to be chosen. A few prove nothing, since English
# words such as "car" and "die" are fillers in other languages.
MIN_FIRST_SHARE, MIN_FIRST_WORDS = 0.1, 4
# What a second language's stop words must reach for them to be dropped too.
MIN_SECOND_SHARE, MIN_SECOND_WORDS = 0.03, 15


@dataclass(frozen=True)
class Language:
    code: str
    stop_words: frozenset[str]

    @classmethod
    def named(cls, code: str) -> Self:
        if code not in stopwordsiso.langs():
            known = ", ".join(sorted(stopwordsiso.langs()))
            raise InvalidOptionError(f"language={code!r} is not known. Use auto or one of {known}.")
        return cls(code, _stop_words(code))

    @classmethod
    def detect(cls, words: Sequence[str], uses: NDArray[np.floating]) -> Self:
        """The language whose fillers cover most of the text, or English if none stands out."""
        most_used = np.argsort(-uses, kind="stable")[:N_COMMON_WORDS]
        common = [
            (words[word], uses[word] * (LONE_CHARACTER_WEIGHT if len(words[word]) == 1 else 1))
            for word in most_used
        ]

        def covered(listed: frozenset[str]) -> list[float]:
            return [count for word, count in common if word in listed]

        def evidence(code: str) -> float:
            found = [(word, count) for word, count in common if word in fillers(code)]
            total = sum(count for _, count in found)
            is_many = len(found) >= MIN_FIRST_WORDS and total >= MIN_FIRST_SHARE * uses.sum()
            is_foreign = not all(word.isascii() for word, _ in found)
            return total if code == "en" or is_many or is_foreign else 0

        codes = ["en", *sorted(stopwordsiso.langs())]
        first = max(codes, key=evidence)
        foreign = (_stop_words(code) - fillers(first) for code in codes)
        second = max(foreign, key=lambda listed: sum(covered(listed)))
        counts = covered(second)
        if len(counts) >= MIN_SECOND_WORDS and sum(counts) >= MIN_SECOND_SHARE * uses.sum():
            return cls(first, _stop_words(first) | second)
        return cls.named(first)

    def stems(self, words: Sequence[str]) -> list[str | None]:
        """Return the stem of each folded word, or None for a stop word."""
        try:
            stems = Stemmer.Stemmer(self.code, 0).stemWords(words)
        except KeyError:  # Snowball has no stemmer for it.
            stems = words
        dropped = self.stop_words
        return [None if word in dropped else stem for word, stem in zip(words, stems, strict=True)]


def fold(spellings: Sequence[str]) -> list[str]:
    """Erase the differences of case, width and composition."""
    text = unicodedata.normalize("NFKC", "\n".join(spellings)).casefold().replace("\u00ad", "")
    return text.split("\n") if spellings else []


@cache
def fillers(code: str) -> frozenset[str]:
    """Words that usually say little. Some, like "bill" and "order", are a corpus's very subject."""
    return _as_split(stopwordsiso.stopwords(code))


@cache
def _stop_words(code: str) -> frozenset[str]:
    """The fillers that a second, much shorter list agrees on: articles, pronouns and the like."""
    return _as_split(stopwords.safe_get_stopwords(code)) & fillers(code)


def _as_split(listed: Iterable[str]) -> frozenset[str]:
    """Fold the words, and split them at apostrophes as `count_words` does."""
    return frozenset(part for word in fold(list(listed)) for part in word.split("'"))
