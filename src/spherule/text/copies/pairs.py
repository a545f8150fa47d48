"""Finds the texts whose similarity reaches a threshold, without aligning every two.

An edit adds, drops or replaces a word. It is a change, unless it is a typo or only involves
fillers. With the fewest edits, and then the fewest changes, that turn one text into the other,

    similarity = (1 - edits / words of the longer text) / (1 + changes) ** 0.1

The divisor does not shrink with the length, so no amount of shared text hides a change. No other
text has a part in it, so any part of a corpus is judged as the whole is.

Each text has a few keys, and only texts that share one are aligned. No pair is missed.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from spherule.text.copies.wording import BLANK, Lexicon, Wording, read_wording

CHANGE_EXPONENT = 0.1  # One change gives 0.93 at most, two 0.90, and ten 0.79.

# A cost holds the edits in its high half and the changes in its low half.
EDIT = 1 << 32
CHANGE = EDIT + 1
OUT_OF_REACH = 1 << 62

BATCH_PAIRS = 2**18
BATCH_WORK = 2**24  # In words compared: well under a second.
FNV_PRIME = 0x100000001B3

Numbers = NDArray[np.int64]
Divisors = NDArray[np.float64]  # Of the similarity, by the number of changes.
Bags = NDArray[np.int32]  # Beside `Wording.words`: their families, sorted within each text.
Batch = tuple[Numbers, Numbers, NDArray[np.float64]]  # Earlier texts, later ones, similarities.


class Index(NamedTuple):
    """Each text's keys, and each key's texts so far: `holders[firsts[key] : ends[key]]`."""

    key_starts: Numbers
    keys: Numbers
    firsts: Numbers
    ends: Numbers
    holders: Numbers


def find_copies(
    texts: Iterable[pa.LargeStringArray], threshold: float, *, every_pair: bool
) -> Iterator[Batch]:
    """Pair each text with the earliest kept one that it copies, or with every earlier one.

    A text is kept if it copies no kept one. Only those are indexed, so a crowd of copies costs one
    comparison each. Batches come often, even if they are empty.
    """
    wording, lexicon = read_wording(texts)
    n_texts, longest = len(wording.fingerprints), int(np.diff(wording.starts).max())
    divisors = np.arange(1, 2 * longest + 3, dtype=np.float64) ** CHANGE_EXPONENT
    bags = lexicon.families[wording.words]
    key_starts, hashes = _keys(wording, lexicon, threshold, divisors, bags)
    _, keys, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    firsts = counts.cumsum() - counts
    index = Index(key_starts, keys, firsts, firsts.copy(), np.empty_like(keys))

    scratch = np.full(n_texts, -1), np.empty(longest + 1, np.int64)
    room, text = BATCH_PAIRS + n_texts, 0
    out = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
    while text < n_texts:
        text, n_found = _meet(
            wording, lexicon, bags, index, text, threshold, divisors, every_pair, *scratch, out
        )
        yield out[0][:n_found].copy(), out[1][:n_found].copy(), out[2][:n_found].copy()


@njit(nogil=True, cache=True)
def _keys(
    wording: Wording, lexicon: Lexicon, threshold: float, divisors: Divisors, out_bags: Bags
) -> tuple[Numbers, Numbers]:
    """Give each text's keys. `out_bags` comes in the order of the words, and leaves sorted.

    Where one change is too many, copies have the same families in the same order, fillers aside.
    That is one key, which no two different reports on a form share. Otherwise the keys are a text's
    rarest families, one more than a copy can lack (Chaudhuri, Ganti and Kaushik, 2006).
    """
    starts, keys = np.zeros_like(wording.starts), []
    for text, fingerprint in enumerate(wording.fingerprints):
        bag = out_bags[wording.starts[text] : wording.starts[text + 1]]
        n_telling = sequence = 0
        for family in bag:
            if family < lexicon.first_filler_family:
                n_telling, sequence = n_telling + 1, (sequence ^ (family + 1)) * FNV_PRIME
        bag.sort()
        if fingerprint != BLANK:
            keys.append(fingerprint)
        if 1 / divisors[1] >= threshold:
            for n_lacked, family in enumerate(bag):
                if _similarity(len(bag), n_lacked, min(n_lacked, n_telling), divisors) < threshold:
                    break
                if family != keys[-1]:
                    keys.append(np.int64(family))
        elif len(bag):
            keys.append(sequence)
        starts[text + 1] = len(keys)
    return starts, np.array(keys, np.int64)


@njit(nogil=True, cache=True)
def _meet(
    wording: Wording,
    lexicon: Lexicon,
    bags: Bags,
    out_index: Index,
    first: int,
    threshold: float,
    divisors: Divisors,
    every_pair: bool,
    out_met: Numbers,
    out_costs: Numbers,
    out: Batch,
) -> tuple[int, int]:
    """Pair texts with indexed ones until a batch is full. Give the next text and the count."""
    key_starts, keys, firsts, ends, holders = out_index
    earlier, later, similarities = out
    starts, fingerprints = wording.starts, wording.fingerprints
    first_filler = lexicon.first_filler_family
    n_found = work = 0
    for text in range(first, len(fingerprints)):
        if n_found + text > len(earlier) or work >= BATCH_WORK:
            return text, n_found
        before, n_known = text, n_found
        for key in keys[key_starts[text] : key_starts[text + 1]]:
            for place in range(firsts[key], ends[key]):
                other = holders[place]
                if other >= before:
                    break
                if out_met[other] == text:
                    continue
                out_met[other] = text
                work += starts[text + 1] - starts[text]
                if fingerprints[other] == fingerprints[text]:
                    found = 1.0
                elif _share_enough(bags, starts, other, text, first_filler, threshold, divisors):
                    found = _measure(wording, lexicon, other, text, threshold, divisors, out_costs)
                else:
                    continue
                if found >= threshold:
                    if not every_pair:
                        before, n_found = other, n_known
                    earlier[n_found], later[n_found], similarities[n_found] = other, text, found
                    n_found += 1
        if before == text:
            for key in keys[key_starts[text] : key_starts[text + 1]]:
                holders[ends[key]] = text
                ends[key] += 1
    return len(fingerprints), n_found


@njit(inline="always")
def _share_enough(
    bags: Bags,
    starts: Numbers,
    one: int,
    other: int,
    first_filler_family: int,
    threshold: float,
    divisors: Divisors,
) -> bool:
    """Whether two texts could be copies in some order of their words. Rare ones decide it soon."""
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
def _measure(
    wording: Wording,
    lexicon: Lexicon,
    one: int,
    other: int,
    threshold: float,
    divisors: Divisors,
    out_costs: Numbers,
) -> float:
    """The similarity of two texts that have words. Under the threshold, it may be given as 0."""
    starts = wording.starts
    n_words = max(starts[one + 1] - starts[one], starts[other + 1] - starts[other])
    cost = _align(wording, lexicon, one, other, threshold, divisors, out_costs)
    if cost == OUT_OF_REACH:
        return 0.0
    # A way with fewer edits may have been cut off for its changes, so look again without them.
    by_edits = _similarity(n_words, cost // EDIT, 0, divisors)
    cost = _align(wording, lexicon, one, other, by_edits, divisors[:1], out_costs)
    return _similarity(n_words, cost // EDIT, cost % EDIT, divisors)


@njit(nogil=True, cache=True)
def _align(
    wording: Wording,
    lexicon: Lexicon,
    one: int,
    other: int,
    threshold: float,
    divisors: Divisors,
    out_costs: Numbers,
) -> int:
    """The least cost of turning one text into the other while the threshold stays in reach.

    This is Wagner and Fischer's table, a row at a time in `out_costs`. Only the columns `low:high`
    can still reach the threshold (Ukkonen, 1985), and at a high one those are few.
    """
    is_filler = wording.is_filler
    first, n_rows = wording.starts[one], wording.starts[one + 1] - wording.starts[one]
    start, n_columns = wording.starts[other], wording.starts[other + 1] - wording.starts[other]
    n_words = max(n_rows, n_columns)
    low = high = 0
    for row in range(n_rows + 1):
        here = first + row - 1
        left = diagonal = OUT_OF_REACH
        next_low = next_high = -1
        for column in range(low, n_columns + 1):
            there = start + column - 1
            cost = OUT_OF_REACH if row or column else 0
            above = out_costs[column] if column < high else OUT_OF_REACH
            if above < OUT_OF_REACH:
                cost = above + (EDIT if is_filler[here] else CHANGE)
            if left < OUT_OF_REACH:
                cost = min(cost, left + (EDIT if is_filler[there] else CHANGE))
            if diagonal < cost:
                cost = min(cost, diagonal + _replacement(wording, lexicon, here, there))
            n_edits = cost // EDIT + abs((n_rows - row) - (n_columns - column))
            n_changes = min(cost % EDIT, len(divisors) - 1)
            if _similarity(n_words, n_edits, n_changes, divisors) >= threshold:
                next_low, next_high = column if next_low < 0 else next_low, column + 1
            elif column >= high:
                break
            else:
                cost = OUT_OF_REACH
            out_costs[column] = left = cost
            diagonal = above
        if next_low < 0:
            return OUT_OF_REACH
        low, high = next_low, next_high
    return int(out_costs[n_columns]) if high > n_columns else OUT_OF_REACH


@njit(inline="always")
def _replacement(wording: Wording, lexicon: Lexicon, here: int, there: int) -> int:
    one, other = wording.words[here], wording.words[there]
    cost = CHANGE
    if one == other:
        cost = 0
    elif wording.is_filler[here] and wording.is_filler[there]:
        cost = EDIT
    elif not (wording.may_be_name[here] and wording.may_be_name[there]):
        for at in range(lexicon.typo_starts[one], lexicon.typo_starts[one + 1]):
            if lexicon.typos[at] == other:
                cost = EDIT
    return cost
