"""Choose the terms that say what each cluster is about."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.text.vocabulary import Vocabulary, is_fragment

CANDIDATES_PER_TERM = 4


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
    sums = abs(members @ csr_array(rows))
    overall = np.bincount(sums.indices, sums.data) / max(sums.data.sum(dtype=np.float64), 1e-30)

    chosen = []
    for start, stop in pairwise(sums.indptr):
        columns, weights = sums.indices[start:stop], sums.data[start:stop]
        shares = weights / weights.sum(dtype=np.float64)
        # The small constant ranks by weight alone where nothing stands out, as in a lone cluster.
        scores = shares * (np.log(shares / overall[columns]) + 0.01)
        best = np.lexsort((columns, -scores))[: CANDIDATES_PER_TERM * n_terms]
        candidates = [terms[column] for column in columns[best]]
        chosen.append(sorted(candidates, key=is_fragment)[:n_terms])
    return chosen
