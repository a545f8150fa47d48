"""Choose the terms that say what each cluster is about."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.text.vocabulary import Vocabulary, is_fragment

CANDIDATES_PER_TERM = 4
DOUBTED_USES = 3  # A term that few texts use is heavy in them, but a poor name for a cluster.
HIRAGANA = regex.compile(r"\p{Hiragana}")


def top_terms(
    rows: csr_array,
    labels: NDArray[np.integer],
    n_clusters: int,
    vocabulary: Vocabulary | Sequence[str],
    n_terms: int = 10,
) -> list[list[str]]:
    """List each cluster's terms, best first. Rows labelled -1 are left out.

    A term scores its part in the divergence of the cluster's weights from everyone's: it must be
    both common in the cluster and more common there than elsewhere.
    """
    terms = vocabulary.terms if isinstance(vocabulary, Vocabulary) else vocabulary
    assigned = np.flatnonzero(labels >= 0)
    ones = np.ones(len(assigned), np.float32)
    members = csr_array((ones, (labels[assigned], assigned)), (n_clusters, rows.shape[0]))
    sums = abs(members @ rows)
    overall = np.bincount(sums.indices, sums.data) / max(sums.data.sum(dtype=np.float64), 1e-30)

    n_uses = np.bincount(rows.indices)
    support = n_uses / (n_uses + DOUBTED_USES)

    chosen = []
    for start, stop in pairwise(sums.indptr):
        columns, weights = sums.indices[start:stop], sums.data[start:stop]
        shares = weights / weights.sum(dtype=np.float64)
        # The small constant ranks by weight alone where nothing stands out, as in a lone cluster.
        scores = shares * (np.log(shares / overall[columns]) + 0.01) * support[columns]
        best = np.lexsort((columns, -scores))[: CANDIDATES_PER_TERM * n_terms]
        candidates = [terms[column] for column in columns[best]]
        chosen.append(sorted(candidates, key=_is_hard_to_read)[:n_terms])
    return chosen


def _is_hard_to_read(term: str) -> bool:
    """A pair of characters with hiragana in it is mostly a word's ending, or spans two words."""
    return is_fragment(term) or HIRAGANA.search(term) is not None
