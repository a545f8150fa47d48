"""Find the pairs of texts whose similarity reaches a threshold, without aligning every pair.

An edit adds, drops or replaces a word. It is a change, unless it is a typo or only involves
fillers. With the fewest edits, and then the fewest changes, that turn one text into the other,

    similarity = (1 - edits / words of the longer text) / (1 + changes) ** 0.1

The divisor does not shrink with the length, so no amount of shared text hides a change. The
similarity depends on the two texts alone, so a pair scores the same in any part of a corpus.

Each text has a few keys, and only texts that share one are aligned. No pair is missed.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from spherule.text.copies.tokens import BLANK, Tokens, tokenize

CHANGE_EXPONENT = 0.1  # One change gives 0.93 at most, two 0.90, and ten 0.79.

# A cost holds the edits in its high half and the changes in its low half.
EDIT = 1 << 32
CHANGE = EDIT + 1
OUT_OF_REACH = 1 << 62

BATCH_PAIRS = 2**18
BATCH_WORK = 2**24  # In words compared: well under a second.
FNV_PRIME = 0x100000001B3

Numbers = NDArray[np.int64]
Divisors = NDArray[np.float64]  # The similarity's divisor, for each number of changes.
Bags = NDArray[np.int32]  # The families of `Tokens.words`, sorted within each text.
Batch = tuple[Numbers, Numbers, NDArray[np.float64]]  # Earlier texts, later ones, similarities.


class Cutoff(NamedTuple):
    threshold: float
    divisors: Divisors


class InvertedIndex(NamedTuple):
    """Each text's keys, and each key's texts so far: `postings[firsts[key] : ends[key]]`."""

    key_starts: Numbers
    keys: Numbers
    firsts: Numbers
    ends: Numbers
    postings: Numbers


def find_copies(
    texts: Iterable[pa.LargeStringArray], threshold: float, *, every_pair: bool
) -> Iterator[Batch]:
    """Pair each text with the earliest kept text that it copies, or with every earlier one.

    A text is kept if it copies no kept text. Only kept texts are indexed, so many copies of one
    text cost one comparison each. Batches come often, even empty, so that the caller can cancel.
    """
    tokens = tokenize(texts)
    n_texts, longest = len(tokens.fingerprints), int(np.diff(tokens.starts).max())
    cutoff = Cutoff(float(threshold), np.arange(1.0, 2 * longest + 3) ** CHANGE_EXPONENT)
    bags = tokens.lexicon.families[tokens.words]
    key_starts, hashes = _keys(tokens, cutoff, bags)
    _, keys, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    firsts = counts.cumsum() - counts
    index = InvertedIndex(key_starts, keys, firsts, firsts.copy(), np.empty_like(keys))

    scratch = np.full(n_texts, -1), np.empty(longest + 1, np.int64)
    capacity, text = BATCH_PAIRS + n_texts, 0
    out = np.empty(capacity, np.int64), np.empty(capacity, np.int64), np.empty(capacity)
    while text < n_texts:
        text, n_found = _match(tokens, bags, text, cutoff, every_pair, *scratch, index, out)
        yield out[0][:n_found].copy(), out[1][:n_found].copy(), out[2][:n_found].copy()


@njit(nogil=True, cache=True)
def _keys(tokens: Tokens, cutoff: Cutoff, out_bags: Bags) -> tuple[Numbers, Numbers]:
    """Return each text's offset and keys. `out_bags` comes in word order, and leaves sorted.

    If the threshold allows no change, copies have the same families in the same order, fillers
    aside, and a hash of that sequence is the key. Otherwise the keys are a text's rarest families,
    one more than a copy can lack: the prefix filter of Chaudhuri, Ganti and Kaushik (2006).
    """
    threshold, divisors = cutoff
    starts, keys = np.zeros_like(tokens.starts), []
    for text, fingerprint in enumerate(tokens.fingerprints):
        bag = out_bags[tokens.starts[text] : tokens.starts[text + 1]]
        n_content = sequence = 0
        for family in bag:
            if family < tokens.lexicon.first_filler_family:
                n_content, sequence = n_content + 1, (sequence ^ (family + 1)) * FNV_PRIME
        bag.sort()
        if fingerprint != BLANK:
            keys.append(fingerprint)
        if 1 / divisors[1] >= threshold:
            for n_lacked, family in enumerate(bag):
                if _similarity(len(bag), n_lacked, min(n_lacked, n_content), divisors) < threshold:
                    break
                if family != keys[-1]:
                    keys.append(np.int64(family))
        elif len(bag):
            keys.append(sequence)
        starts[text + 1] = len(keys)
    return starts, np.array(keys, np.int64)


@njit(nogil=True, cache=True)
def _match(
    tokens: Tokens,
    bags: Bags,
    first: int,
    cutoff: Cutoff,
    every_pair: bool,
    scratch_met: Numbers,
    scratch_costs: Numbers,
    out_index: InvertedIndex,
    out: Batch,
) -> tuple[int, int]:
    """Pair texts until a batch is full. Return the next text, and the number of pairs."""
    key_starts, keys, firsts, ends, postings = out_index
    earlier, later, similarities = out
    starts, fingerprints = tokens.starts, tokens.fingerprints
    first_filler = tokens.lexicon.first_filler_family
    n_found = work = 0
    for text in range(first, len(fingerprints)):
        if n_found + text > len(earlier) or work >= BATCH_WORK:
            return text, n_found
        before, n_known = text, n_found
        for key in keys[key_starts[text] : key_starts[text + 1]]:
            for place in range(firsts[key], ends[key]):
                other = postings[place]
                if other >= before:
                    break
                if scratch_met[other] == text:
                    continue
                scratch_met[other] = text
                work += starts[text + 1] - starts[text]
                if fingerprints[other] == fingerprints[text]:
                    found = 1.0
                elif _share_enough(bags, starts, other, text, first_filler, cutoff):
                    found = _measure(tokens, other, text, cutoff, scratch_costs)
                else:
                    continue
                if found >= cutoff.threshold:
                    if not every_pair:
                        before, n_found = other, n_known
                    earlier[n_found], later[n_found], similarities[n_found] = other, text, found
                    n_found += 1
        if before == text:
            for key in keys[key_starts[text] : key_starts[text + 1]]:
                postings[ends[key]] = text
                ends[key] += 1
    return len(fingerprints), n_found


@njit(inline="always")
def _share_enough(
    bags: Bags, starts: Numbers, one: int, other: int, first_filler_family: int, cutoff: Cutoff
) -> bool:
    """Whether two texts could be copies, ignoring word order. Rare words rule most out early."""
    threshold, divisors = cutoff
    here, end, there, stop = starts[one], starts[one + 1], starts[other], starts[other + 1]
    n_words = max(end - here, stop - there)
    only_here = only_there = n_changes = 0
    could = True
    while could and here < end and there < stop:
        family = min(bags[here], bags[there])
        is_here, is_there = bags[here] == family, bags[there] == family
        here, there = here + is_here, there + is_there
        if is_here != is_there:
            only_here, only_there = only_here + is_here, only_there + is_there
            if family < first_filler_family:
                n_changes = max(only_here, only_there)
            surplus = (end - here) - (stop - there)
            n_edits = max(only_here + max(surplus, 0), only_there + max(-surplus, 0))
            could = _similarity(n_words, n_edits, n_changes, divisors) >= threshold
    return could


@njit(inline="always")
def _similarity(n_words: int, n_edits: int, n_changes: int, divisors: Divisors) -> float:
    return (n_words - n_edits) / n_words / divisors[n_changes]


@njit(nogil=True, cache=True)
def _measure(tokens: Tokens, one: int, other: int, cutoff: Cutoff, scratch: Numbers) -> float:
    """The similarity of two texts that have words. A value under the threshold may come as 0."""
    starts, divisors = tokens.starts, cutoff.divisors
    n_words = max(starts[one + 1] - starts[one], starts[other + 1] - starts[other])
    cost = _align(tokens, one, other, cutoff, scratch)
    if cost == OUT_OF_REACH:
        return 0.0
    # An alignment with fewer edits may have been pruned for its changes, so align by edits alone.
    by_edits = Cutoff(_similarity(n_words, cost // EDIT, 0, divisors), divisors[:1])
    cost = _align(tokens, one, other, by_edits, scratch)
    return _similarity(n_words, cost // EDIT, cost % EDIT, divisors)


@njit(nogil=True, cache=True)
def _align(tokens: Tokens, one: int, other: int, cutoff: Cutoff, scratch: Numbers) -> int:
    """The least cost of turning one text into the other while the threshold stays in reach.

    This is Wagner and Fischer's table, a row at a time in `scratch`. Only the columns `low:high`
    can still reach the threshold (Ukkonen, 1985), and at a high threshold those are few.
    """
    threshold, divisors = cutoff
    words, is_filler, may_be_name = tokens.words, tokens.is_filler, tokens.may_be_name
    typo_starts, typos = tokens.lexicon.typo_starts, tokens.lexicon.typos

    # A closure, since a function that takes `tokens` counts references to its arrays in each cell.
    def replacement(here: int, there: int) -> int:
        cost = CHANGE
        if words[here] == words[there]:
            cost = 0
        elif is_filler[here] and is_filler[there]:
            cost = EDIT
        elif not (may_be_name[here] and may_be_name[there]):
            for at in range(typo_starts[words[here]], typo_starts[words[here] + 1]):
                if typos[at] == words[there]:
                    cost = EDIT
        return cost

    first, n_rows = tokens.starts[one], tokens.starts[one + 1] - tokens.starts[one]
    start, n_columns = tokens.starts[other], tokens.starts[other + 1] - tokens.starts[other]
    n_words = max(n_rows, n_columns)
    low = high = 0
    for row in range(n_rows + 1):
        here = first + row - 1
        left = diagonal = OUT_OF_REACH
        next_low = next_high = -1
        for column in range(low, n_columns + 1):
            there = start + column - 1
            cost = OUT_OF_REACH if row or column else 0
            above = scratch[column] if column < high else OUT_OF_REACH
            if above < OUT_OF_REACH:
                cost = above + (EDIT if is_filler[here] else CHANGE)
            if left < OUT_OF_REACH:
                cost = min(cost, left + (EDIT if is_filler[there] else CHANGE))
            if diagonal < cost:
                cost = min(cost, diagonal + replacement(here, there))
            n_edits = cost // EDIT + abs((n_rows - row) - (n_columns - column))
            n_changes = min(cost % EDIT, len(divisors) - 1)
            if _similarity(n_words, n_edits, n_changes, divisors) >= threshold:
                next_low, next_high = column if next_low < 0 else next_low, column + 1
            elif column >= high:
                break
            else:
                cost = OUT_OF_REACH
            scratch[column] = left = cost
            diagonal = above
        if next_low < 0:
            return OUT_OF_REACH
        low, high = next_low, next_high
    return int(scratch[n_columns]) if high > n_columns else OUT_OF_REACH
