"""What a language adds: which words say nothing, and which are forms of one word."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import Stemmer
import stopwordsiso
from numpy.typing import NDArray

from spherule.errors import InvalidOptionError

N_TELLING_WORDS = 500


@dataclass(frozen=True)
class Language:
    code: str
    stop_words: frozenset[str]

    @classmethod
    def named(cls, code: str) -> "Language":
        if not stopwordsiso.has_lang(code):
            known = ", ".join(sorted(stopwordsiso.langs()))
            raise InvalidOptionError(f"language={code!r} is not known. Use auto or one of {known}.")
        return cls(code, _stop_words(code))

    @classmethod
    def detect(cls, words: Sequence[str], counts: NDArray[np.floating]) -> "Language":
        """Choose the language whose stop words cover most of the text, English on a tie."""
        common = [
            (words[i], counts[i]) for i in np.argsort(-counts, kind="stable")[:N_TELLING_WORDS]
        ]

        def coverage(code: str) -> float:
            return sum(count for word, count in common if word in _stop_words(code))

        return cls.named(max(["en", *sorted(stopwordsiso.langs())], key=coverage))

    def stems(self, words: Sequence[str]) -> list[str | None]:
        """Give the stem of each folded word, or None for a stop word."""
        try:
            stems = Stemmer.Stemmer(self.code, 0).stemWords(words)
        except KeyError:  # Snowball has no stemmer for it.
            stems = words
        stop_words = self.stop_words
        return [
            None if word in stop_words else stem for word, stem in zip(words, stems, strict=True)
        ]


def fold(spellings: Sequence[str]) -> list[str]:
    """Erase the differences of case, width and composition."""
    text = unicodedata.normalize("NFKC", "\n".join(spellings)).casefold().replace("\u00ad", "")
    return text.split("\n") if spellings else []


@cache
def _stop_words(code: str) -> frozenset[str]:
    words = fold(sorted(stopwordsiso.stopwords(code)))
    return frozenset(part for word in words for part in word.split("'"))
