"""What a sample of a cluster's texts says in its own words, and the phrases that it uses."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.text.vocabulary import Vocabulary, is_fragment

MOST_CHARACTERS = 1500  # Of a text. Its subject shows early.
ADDRESS = r"[^\s@]+@[^\s@]+|(https?://|www\.)\S+|\w[\w-]*([.!][\w-]+){2,}|&\w+;|#\d+;"
# In a text of several lines: a mail header other than the subject, or a line that names a sender.
HEADER = (
    r"^(From|To|Cc|Date|Sent|Lines|Organization|Distribution|\w+(-\w+)+): "
    r"|^.{0,90}\w[@!]\w.{0,90}$| (writes|wrote)$"
)
LEAST_TEXTS = 0.04  # The share of a cluster's texts that a phrase must be in, and at least two.
PUNCTUATION = r"[^\pL\pM\pN\s-]+|--+"
BREAK = "|"


class Phrase(NamedTuple):
    text: str
    columns: tuple[int, ...]  # Of its terms.
    n_texts: int


def own_words(texts: pa.Array) -> pa.Array:
    """The texts without addresses, headers, and lines that an earlier text has.

    Quotations, signatures and templates then count once, however many texts repeat them.
    """
    texts = pc.utf8_slice_codeunits(texts.fill_null(""), 0, MOST_CHARACTERS)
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


class Prose:
    """Texts as one run of words, each with its column in the vocabulary or else -1."""

    def __init__(self, texts: pa.Array, vocabulary: Vocabulary) -> None:
        marked = pc.replace_substring_regex(texts, PUNCTUATION, f" {BREAK} ")
        split = pc.utf8_split_whitespace(pc.binary_join_element_wise(marked, BREAK, BREAK, " "))
        coded = split.flatten().dictionary_encode()
        self.starts: NDArray[np.int32] = split.offsets.to_numpy()
        self.words: NDArray[np.int32] = coded.indices.to_numpy()
        self.spellings: list[str] = coded.dictionary.to_pylist()
        columns = _only_columns(vocabulary.transform(coded.dictionary))
        columns[[is_fragment(word) for word in self.spellings]] = -1
        self.columns = columns[self.words]
        stop_words = vocabulary.language.stop_words
        self.links = np.array(
            [len(word) > 1 and word.lower() in stop_words for word in self.spellings], bool
        )[self.words]

    def phrases(self, first: int, end: int, terms: NDArray[np.int64]) -> Iterator[Phrase]:
        """Two terms side by side, or around one stop word, that recur in the texts
        `first:end`. One of them is among `terms`."""
        low, high = self.starts[first], self.starts[end]
        columns, links = self.columns[low:high].astype(np.int64), self.links[low:high]
        wanted = np.isin(columns, terms)
        for gap in (1, 2):
            left, right = columns[:-gap], columns[gap:]
            usable = (left >= 0) & (right >= 0) & (left != right) & (wanted[:-gap] | wanted[gap:])
            places = np.flatnonzero(usable if gap == 1 else usable & links[1:-1])
            keys, texts = (
                left[places] << 32 | right[places],
                np.searchsorted(self.starts, low + places, "right"),
            )
            order = np.argsort(keys, kind="stable")
            keys, texts, places = keys[order], texts[order], low + places[order]
            once = (np.diff(keys, prepend=-1) != 0) | (np.diff(texts, prepend=-1) != 0)
            places = places[once]
            found, firsts, counts = np.unique(keys[once], return_index=True, return_counts=True)
            for at in np.argsort(-counts, kind="stable")[: 2 * len(terms)]:
                if counts[at] >= max(LEAST_TEXTS * (end - first), 2):
                    text = self._usual(places[firsts[at] :][: counts[at]], gap + 1)
                    yield Phrase(text, divmod(int(found[at]), 1 << 32), int(counts[at]))

    def _usual(self, places: NDArray[np.int64], n_words: int) -> str:
        uses = Counter(map(tuple, self.words[places[:, None] + np.arange(n_words)].tolist()))
        return " ".join(self.spellings[word] for word in uses.most_common(1)[0][0])


def _only_columns(rows: csr_array) -> NDArray[np.int32]:
    return np.where(np.diff(rows.indptr) == 1, np.append(rows.indices, -1)[rows.indptr[:-1]], -1)
