"""Split texts into sequences of numbered words, and find which words may be typos."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cache
from hashlib import blake2b
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from spherule.text.copies.fillers import FILLERS

BLANK = 0  # The fingerprint of a text that is only white space.
BLOCK_BYTES = 1 << 22

# Word lengths for typos. Shorter words are often one slip from a real word; longer ones are codes.
MIN_SWAPPED, MIN_SHORTENED, MIN_MISSPELT, MAX_TYPO = 4, 5, 8, 32
MAX_NAME = 7  # A longer word with a capital may as well be a German noun.
NEGATING_INFIXES = "m\u0646"  # Turkish "geliyor" and "gelmiyor"; Persian has the like.
# These have no typos, since each is one slip from another number, as "cuatro" is from "cuarto".
CLOSE_NUMERALS = "eight cuatro dziesięć"

_UNSPACED = r"[[\p{Han}\p{Hiragana}\p{Line_Break=Complex_Context}]&&[\p{L}\p{N}]]"
_SPACED = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_WORD = regex.compile(
    rf"""
    (?: (?<!{_SPACED}|[.\-]) [.\-\u2013] (?=\d) )?                # -5 is not 5,
    {_SPACED} (?: [{_SPACED}\p{{M}}]+ | (?<=\d) [.,:/] (?=\d) )*  # nor 1.5 15.
    | {_UNSPACED} \p{{M}}*
    | [\p{{Sc}}\p{{Sm}}\p{{So}}%--[~|]] \p{{Mn}}*                 # Currencies, operators, emoji.
    | [:;] -? [()] (?!\w)
    | (?<=\p{{L}}) \# (?!\w)                                      # C# is not C.
    """,
    regex.V1 | regex.VERBOSE,
)
_IGNORED = regex.compile(r"[\p{Cf}\p{Variation_Selector}]|(?<=\p{L})['\u2019](?=\p{L})")
_DIGITS = regex.compile(r"\d+")


class Lexicon(NamedTuple):
    """The typos of word `i` are `typos[typo_starts[i] : typo_starts[i + 1]]`.

    Words that typos connect form a family. Families are numbered from the rarest up, except that
    all those with a filler come last.
    """

    typo_starts: NDArray[np.int32]
    typos: NDArray[np.int32]
    families: NDArray[np.int32]
    first_filler_family: int


class Tokens(NamedTuple):
    """Text `i` is `words[starts[i] : starts[i + 1]]`. The two flags are parallel to `words`."""

    starts: NDArray[np.int64]
    words: NDArray[np.int32]
    is_filler: NDArray[np.bool_]  # It depends on case: "LA" and "A" are not articles.
    may_be_name: NDArray[np.bool_]
    fingerprints: NDArray[np.int64]  # Equal where only case, spacing and punctuation differ.
    lexicon: Lexicon


def tokenize(batches: Iterable[pa.LargeStringArray]) -> Tokens:
    numbers: dict[str, int] = {}
    parts = [_read_block(block, numbers) for batch in batches for block in _blocks(batch)]
    lengths, words, is_filler, may_be_name, hashes = map(np.concatenate, zip(*parts, strict=True))
    lexicon = _lexicon(numbers, np.bincount(words, minlength=len(numbers)))
    return Tokens(np.append(0, lengths.cumsum()), words, is_filler, may_be_name, hashes, lexicon)


def _blocks(texts: pa.LargeStringArray) -> Iterator[pa.LargeStringArray]:
    size = 1 + BLOCK_BYTES * len(texts) // (1 + texts.nbytes)
    return (texts[first : first + size].fill_null("") for first in range(0, len(texts), size))


def _split(text: str) -> list[str]:
    if text.isascii() and text.isalnum():
        return [text]
    # NFKD makes a Korean syllable several letters, so a negating syllable cannot pass for a typo.
    return _WORD.findall(_IGNORED.sub("", unicodedata.normalize("NFKD", text)))


def _fold(word: str) -> str:
    """Going through upper case unifies the Turkish dotted and dotless i."""
    return word.upper().casefold().replace("i\u0307", "i")


@cache
def _fillers() -> frozenset[str]:
    return frozenset(map(_fold, _split(FILLERS)))


def _read_block(
    texts: pa.LargeStringArray, out_numbers: dict[str, int]
) -> tuple[NDArray[np.generic], ...]:
    """Each text's number of words, then the `Tokens` fields from `words` to `fingerprints`."""
    # Python splits each distinct run between spaces once, and Arrow repeats the result.
    runs = pc.utf8_split_whitespace(texts)
    coded = runs.values.dictionary_encode()
    split = [_split(run) for run in coded.dictionary.to_pylist()]
    by_run = pa.array(split, pa.large_list(pa.large_string()))
    spelled = by_run.values.dictionary_encode()
    by_run = pa.LargeListArray.from_arrays(by_run.offsets, spelled.indices).take(coded.indices)
    starts, indices = by_run.offsets.take(runs.offsets), by_run.values.to_numpy()

    spellings = spelled.dictionary.to_pylist()
    folded = [_fold(spelling) for spelling in spellings]
    words = np.array([out_numbers.setdefault(word, len(out_numbers)) for word in folded], np.int32)
    is_upper = np.array([spelling.isupper() for spelling in spellings], np.bool_)
    is_filler = ~is_upper & np.array([word in _fillers() for word in folded], np.bool_)
    may_be_name = is_upper | np.array(
        [len(spelling) <= MAX_NAME and spelling[0].isupper() for spelling in spellings], np.bool_
    )

    # Spacing counts between numbers: "1 23" is not "12 3".
    ended = [word if word.isalpha() else _DIGITS.sub(r"\g<0> ", word) for word in folded]
    letters = pa.LargeListArray.from_arrays(starts, pa.array(ended, pa.string()).take(indices))
    fingerprints = [
        _fingerprint(joined or "".join(texts[at].as_py().split()))
        for at, joined in enumerate(pc.binary_join(letters, "").to_pylist())
    ]
    by_word = words[indices], is_filler[indices], may_be_name[indices]
    return np.diff(starts), *by_word, np.array(fingerprints, np.int64)


def _fingerprint(letters: str) -> int:
    digest = blake2b(letters.encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True) if letters else BLANK


def _lexicon(numbers: dict[str, int], counts: NDArray[np.intp]) -> Lexicon:
    typos = _typos(numbers.keys())
    pairs = [(numbers[one], numbers[other]) for one, other in typos if one != other]
    ends = np.array(pairs, np.int32).reshape(-1, 2).T
    graph = sparse.csr_array((np.ones(len(pairs), np.bool_), tuple(ends)), (len(numbers),) * 2)
    graph = graph + graph.T
    _, families = connected_components(graph, directed=False)
    has_filler = np.bincount(families, [word in _fillers() for word in numbers]) > 0
    ranks = np.argsort(np.lexsort((np.bincount(families, counts), has_filler))).astype(np.int32)
    return Lexicon(graph.indptr, graph.indices, ranks[families], int(sum(~has_filler)))


def _typos(known: Set[str]) -> Iterator[tuple[str, str]]:
    """The words that are one slip apart: two letters swapped, one left out, or one wrong.

    The first letter must stay, as in "typical" and "atypical", and a wrong one must not be the
    last, as in "employer" and "employee". A number has no typos.
    """
    known = known - set(_split(CLOSE_NUMERALS))
    words = [word for word in known if len(word) <= MAX_TYPO and not _DIGITS.search(word)]
    for at in range(1, MAX_TYPO):
        words = [word for word in words if len(word) > at]
        by_rest = defaultdict(list)
        for word in words:
            head, letter, tail = word[:at], word[at], word[at + 1 :]
            swapped, rest = head + tail[:1] + letter + tail[1:], head + tail
            if swapped in known and (len(word) >= MIN_SWAPPED or word in _fillers()):
                yield word, swapped
            may_negate = letter in NEGATING_INFIXES and letter != head[-1]
            if rest in known and len(word) >= MIN_SHORTENED and not may_negate:
                yield word, rest
            if tail and len(word) >= MIN_MISSPELT:
                by_rest[rest].append(word)
        for alike in by_rest.values():
            yield from combinations(alike, 2)
