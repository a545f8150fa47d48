"""Split texts into words, in every script, and count them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import regex
from numba import njit
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.errors import InvalidDocumentError

Texts: TypeAlias = Iterable[str | None] | pa.Array | pa.ChunkedArray
Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]

BLOCK_BYTES = 1 << 22
MAX_WORD_BYTES = 96  # Anything longer is a hash or an encoded attachment.
N_CLASSIFIED = 0x40000  # Unicode's later planes hold no letters.

GAP, MARK, LETTER, KATAKANA, IDEOGRAPH, UNSPACED = range(6)
CLASS_PATTERNS = {  # A later class overrides an earlier one.
    LETTER: r"[\p{L}\p{Nd}]",
    IDEOGRAPH: r"[\p{Han}&&\p{L}]",
    UNSPACED: r"[[\p{Hiragana}\p{Line_Break=Complex_Context}]&&\p{L}]",
    KATAKANA: r"[[\p{Katakana}\u30fc\uff70]&&\p{L}]",
    MARK: r"[\p{M}\u00ad\u200c\u200d\uff9e\uff9f]",
}


def as_arrow(texts: Texts) -> pa.LargeStringArray:
    """A missing text, None or NaN, counts as an empty one."""
    if isinstance(texts, str | bytes):
        raise InvalidDocumentError("Expected a list of texts, but got one text. Put it in a list.")
    try:
        if not isinstance(texts, pa.Array | pa.ChunkedArray):
            texts = pa.array(texts, pa.large_string(), from_pandas=True)
        texts = texts.cast(pa.large_string())
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise InvalidDocumentError(f"Every text must be a string of Unicode: {error}") from None
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def count_words(texts: pa.LargeStringArray) -> tuple[csr_array, list[str]]:
    """Return the texts x spellings counts, and the spellings in order of first appearance."""
    texts = texts.fill_null("") if texts.null_count else texts
    if not len(texts):
        return csr_array((0, 0), dtype=np.float32), []
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset).copy()
    data = np.frombuffer(memoryview(texts.buffers()[2] or b"").toreadonly(), np.uint8)
    count_block = partial(_count_block, data, _character_classes())
    if offsets[-1] - offsets[0] <= BLOCK_BYTES:
        counts, spellings = count_block(offsets)
        return counts, spellings.to_pylist()
    cuts = np.searchsorted(offsets, np.arange(offsets[0], offsets[-1], BLOCK_BYTES))
    blocks = [offsets[start : stop + 1] for start, stop in pairwise(np.union1d(cuts, len(texts)))]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return _stack(list(pool.map(count_block, blocks)))


def _count_block(data: Bytes, classes: Bytes, offsets: Offsets) -> tuple[csr_array, pa.Array]:
    n_bytes = offsets[-1] - offsets[0]
    # A character is written at most three times: alone, and in a pair with each neighbour.
    letters, ends = np.empty(3 * n_bytes, np.uint8), np.empty(n_bytes + 1, np.int64)
    indptr = np.empty(len(offsets), np.int64)
    _split(data, offsets, classes, letters, ends, indptr)
    words = pa.LargeStringArray.from_buffers(indptr[-1], pa.py_buffer(ends), pa.py_buffer(letters))
    coded = words.dictionary_encode()
    entries = np.ones(len(words), np.float32), coded.indices.to_numpy(), indptr
    counts = csr_array(entries, (len(indptr) - 1, len(coded.dictionary)))
    return merge_columns(counts, np.arange(counts.shape[1]), counts.shape[1]), coded.dictionary


def _stack(blocks: list[tuple[csr_array, pa.Array]]) -> tuple[csr_array, list[str]]:
    coded = pa.concat_arrays([spellings for _, spellings in blocks]).dictionary_encode()
    parts = [counts for counts, _ in blocks]
    columns = np.split(coded.indices.to_numpy(), np.cumsum([part.shape[1] for part in parts[:-1]]))
    values = np.concatenate([part.data for part in parts])
    indices = np.concatenate([to[part.indices] for part, to in zip(parts, columns, strict=True)])
    indptr = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)]).cumsum()
    counts = csr_array((values, indices, indptr), (len(indptr) - 1, len(coded.dictionary)))
    return counts, coded.dictionary.to_pylist()


def merge_columns(counts: csr_array, targets: NDArray[np.integer], width: int) -> csr_array:
    """Add each column into its target, or drop it where that is -1. Indices come unsorted."""
    values, indices = np.empty(counts.nnz, np.float32), np.empty(counts.nnz, np.int32)
    indptr = counts.indptr.astype(np.int64)
    # Renumber the targets in use, so that one text's cost does not grow with the vocabulary.
    used, slots = np.unique(targets, return_inverse=True)
    given = counts.data, counts.indices.astype(np.int32)
    _merge(*given, slots, used.astype(np.int32), values, indices, indptr)
    n_entries = indptr[-1]
    indptr = indptr.astype(np.int32) if n_entries < 2**31 else indptr
    return csr_array((values[:n_entries], indices[:n_entries], indptr), (counts.shape[0], width))


def are_ngrams(words: list[str]) -> NDArray[np.bool_]:
    """Which words are overlapping characters or pairs, cut from a script without spaces."""
    initials = [ord(word[0]) % N_CLASSIFIED for word in words]
    return _character_classes()[initials] >= IDEOGRAPH


@cache
def _character_classes() -> Bytes:
    characters = np.arange(N_CLASSIFIED, dtype="<u4").tobytes().decode("utf-32-le", "replace")
    classes = np.full(N_CLASSIFIED, GAP, np.uint8)
    for kind, pattern in CLASS_PATTERNS.items():
        for run in regex.finditer(f"(?V1){pattern}+", characters):
            classes[run.start() : run.end()] = kind
    return classes


@njit(nogil=True, cache=True)
def _split(
    data: Bytes,
    offsets: Offsets,
    classes: Bytes,
    out_letters: Bytes,
    out_ends: Offsets,
    out_indptr: Offsets,
) -> None:
    """Write out the words of UTF-8 texts as the two buffers of an Arrow string array.

    A word is a run of letters, or of katakana, with their marks. Scripts without spaces give each
    pair of neighbouring characters instead, and an ideograph also stands alone.
    """
    n_words = out_ends[0] = out_indptr[0] = 0
    for text in range(len(offsets) - 1):
        position, stop = offsets[text], offsets[text + 1]
        previous = -1  # Where the character before starts, if it can begin a pair.
        while position < stop:
            start = position
            kind, position = _next_class(data, position, classes)
            if kind <= MARK:
                previous = -1
                continue
            while position < stop:
                following, after = _next_class(data, position, classes)
                if following != MARK and (following != kind or kind >= IDEOGRAPH):
                    break
                position = after
            if kind != UNSPACED:
                n_words = _write(data, start, position, out_letters, out_ends, n_words)
            if kind >= IDEOGRAPH and previous >= 0:
                n_words = _write(data, previous, position, out_letters, out_ends, n_words)
            previous = start if kind >= IDEOGRAPH else -1
        out_indptr[text + 1] = n_words


@njit(inline="always")
def _next_class(data: Bytes, position: int, classes: Bytes) -> tuple[int, int]:
    """Decode one character, and return its class and the position after it."""
    code = np.int64(data[position])
    length = 1
    if code >= 0x80:
        length = 2 + (code >= 0xE0) + (code >= 0xF0)  # type: ignore[assignment]
        code &= 0x7F >> length
        for following in range(position + 1, min(position + length, len(data))):
            code = code << 6 | data[following] & 0x3F
    return classes[code if code < N_CLASSIFIED else 0], position + length


@njit(inline="always")
def _write(
    data: Bytes, start: int, stop: int, out_letters: Bytes, out_ends: Offsets, n_words: int
) -> int:
    if not 1 < stop - start <= MAX_WORD_BYTES:
        return n_words
    end = out_ends[n_words]
    for offset in range(stop - start):
        out_letters[end + offset] = data[start + offset]
    out_ends[n_words + 1] = end + stop - start
    return n_words + 1


@njit(nogil=True, cache=True)
def _merge(
    values: NDArray[np.float32],
    indices: NDArray[np.int32],
    slots: NDArray[np.int64],
    targets: NDArray[np.int32],
    out_values: NDArray[np.float32],
    out_indices: NDArray[np.int32],
    out_indptr: Offsets,
) -> None:
    """`out_indptr` comes in with the given rows' offsets, and leaves with the merged rows'."""
    written_at = np.full(len(targets), -1)
    n_written = start = 0
    for row in range(len(out_indptr) - 1):
        stop = out_indptr[row + 1]
        for entry in range(start, stop):
            slot = slots[indices[entry]]
            if written_at[slot] >= out_indptr[row]:
                out_values[written_at[slot]] += values[entry]
            elif targets[slot] >= 0:
                out_values[n_written], out_indices[n_written] = values[entry], targets[slot]
                written_at[slot] = n_written
                n_written += 1
        start, out_indptr[row + 1] = stop, n_written
