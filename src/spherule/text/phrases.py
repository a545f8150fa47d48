"""Strip boilerplate from a sample of texts, and find the phrases that recur in them."""

from collections.abc import Iterator
from statistics import mode
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.text.vocabulary import Vocabulary, is_fragment

MAX_CHARACTERS = 1500  # Only the start of a text is read, since its subject shows early.
ADDRESS = r"[^\s@]+@[^\s@]+|(https?://|www\.)\S+|\w[\w-]*([.!][\w-]+){2,}|&\w+;|#\d+;"
# In a text of several lines: a mail header other than the subject, or a line that names a sender.
HEADER = (
    r"^(From|To|Cc|Date|Sent|Lines|Organization|Distribution|\w+(-\w+)+): "
    r"|^.{0,90}\w[@!]\w.{0,90}$| (writes|wrote)$"
)
MIN_TEXT_SHARE = 0.04  # A phrase must be in this share of a cluster's texts, and in two or more.
PUNCTUATION = r"[^\pL\pM\pN\s-]+|--+"
BREAK = "|"


class Phrase(NamedTuple):
    text: str
    columns: tuple[int, ...]  # The vocabulary's columns of the phrase's terms.
    n_texts: int


def strip_boilerplate(texts: pa.Array) -> pa.Array:
    """Remove addresses, headers, and any line that an earlier text also has.

    Quotations, signatures and templates then count once, however many texts repeat them.
    """
    texts = pc.utf8_slice_codeunits(texts.fill_null(""), 0, MAX_CHARACTERS)
    split = pc.split_pattern(pc.utf8_trim_whitespace(texts), "\n")
    lines = pc.utf8_trim(split.flatten(), " \t\r>|:")
    n_lines = np.diff(split.offsets.to_numpy())
    repeated = np.ones(len(lines), bool)
    repeated[np.unique(lines.dictionary_encode().indices.to_numpy(), return_index=True)[1]] = False
    headers = pc.match_substring_regex(lines, HEADER).to_numpy(zero_copy_only=False)
    lines = pc.if_else((repeated | headers) & np.repeat(n_lines > 1, n_lines), "", lines)
    joined = pc.binary_join(
        pa.ListArray.from_arrays(split.offsets, lines.cast(pa.string())), f" {BREAK} "
    )
    return pc.replace_substring_regex(joined, ADDRESS, BREAK)


class PhraseFinder:
    """Holds all the texts as one sequence of words, each with its vocabulary column or -1."""

    def __init__(self, texts: pa.Array, vocabulary: Vocabulary) -> None:
        marked = pc.replace_substring_regex(texts, PUNCTUATION, f" {BREAK} ")
        split = pc.utf8_split_whitespace(pc.binary_join_element_wise(marked, BREAK, BREAK, " "))
        coded = split.flatten().dictionary_encode()
        self.offsets: NDArray[np.int32] = split.offsets.to_numpy()
        self.words: NDArray[np.int32] = coded.indices.to_numpy()
        self.spellings: list[str] = coded.dictionary.to_pylist()
        columns = _only_columns(vocabulary.transform(coded.dictionary))
        columns[[is_fragment(word) for word in self.spellings]] = -1
        self.columns = columns[self.words]
        stop_words = vocabulary.language.stop_words
        self.is_link = np.array(
            [len(word) > 1 and word.lower() in stop_words for word in self.spellings], bool
        )[self.words]

    def phrases(self, first: int, end: int, terms: NDArray[np.int64]) -> Iterator[Phrase]:
        """Yield the phrases that recur in the texts `first:end` and include one of `terms`.

        A phrase is two terms side by side, or on either side of one stop word.
        """
        low, high = self.offsets[first], self.offsets[end]
        columns, is_link = self.columns[low:high].astype(np.int64), self.is_link[low:high]
        wanted = np.isin(columns, terms)
        for gap in (1, 2):
            left, right = columns[:-gap], columns[gap:]
            usable = (left >= 0) & (right >= 0) & (left != right) & (wanted[:-gap] | wanted[gap:])
            starts = np.flatnonzero(usable if gap == 1 else usable & is_link[1:-1])
            keys = left[starts] << 32 | right[starts]
            texts = np.searchsorted(self.offsets, low + starts, "right")
            order = np.argsort(keys, kind="stable")
            keys, texts, starts = keys[order], texts[order], low + starts[order]
            first_in_text = (np.diff(keys, prepend=-1) != 0) | (np.diff(texts, prepend=-1) != 0)
            starts = starts[first_in_text]
            found, firsts, counts = np.unique(
                keys[first_in_text], return_index=True, return_counts=True
            )
            for at in np.argsort(-counts, kind="stable")[: 2 * len(terms)]:
                if counts[at] >= max(MIN_TEXT_SHARE * (end - first), 2):
                    uses = starts[firsts[at] :][: counts[at], None] + np.arange(gap + 1)
                    usual = mode(map(tuple, self.words[uses].tolist()))
                    text = " ".join(self.spellings[word] for word in usual)
                    yield Phrase(text, divmod(int(found[at]), 1 << 32), int(counts[at]))


def _only_columns(rows: csr_array) -> NDArray[np.int32]:
    """The column of each row that has exactly one entry, and -1 for any other row."""
    return np.where(np.diff(rows.indptr) == 1, np.append(rows.indices, -1)[rows.indptr[:-1]], -1)
