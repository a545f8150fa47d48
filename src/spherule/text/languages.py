"""What a language adds: which words say nothing or little, and which are forms of one word."""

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

N_TELLING_WORDS = 500
LONE_CHARACTER_SAY = 0.1  # Japanese is full of characters that alone are Chinese fillers.
# Many an English word, such as "car" or "die", is a filler elsewhere. A few such prove nothing.
MIN_FIRST_SHARE = 0.1
MIN_FIRST_WORDS = 4
# What a second language's stop words must reach for them to be dropped too.
MIN_SECOND_SHARE = 0.03
MIN_SECOND_WORDS = 15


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
        """Choose the language whose fillers cover most of the text, and English in doubt."""
        most_used = np.argsort(-uses, kind="stable")[:N_TELLING_WORDS]
        common = [
            (words[word], uses[word] * (LONE_CHARACTER_SAY if len(words[word]) == 1 else 1))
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
        """Give the stem of each folded word, or None for a stop word."""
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
    return frozenset(part for word in fold(list(listed)) for part in word.split("'"))
