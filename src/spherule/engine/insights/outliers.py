"""What ordinary new rows look like to a model, and so which rows are outliers."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from spherule.engine.arrays import Floats, Integers, Labels, Mask, Matrix, PerRow
from spherule.engine.centroids import Centroids
from spherule.engine.insights.members import require_one_each, rounding_error
from spherule.engine.matrices import row_products, with_values
from spherule.engine.rows.inputs import check_matrix, check_weights
from spherule.errors import InvalidOptionError, TooFewRowsError

OUTLIER_RATE = 0.05
MAX_HELD_OUT = 8000  # The rate is then right to a quarter of a percentage point.
FOLD_SHARE = 0.05  # Of the rows. Holding out more at once would make the centroids worse.
MIN_COSINE = 0.1  # Keeps the divergence of a text with no known term finite.


class UnknownWords(NamedTuple):
    """The words of some texts that the vocabulary lacks, which count against their similarity."""

    shares: PerRow  # Of each text's squared tf-idf weights. 1 if the text has no known term.
    weight: float  # How many times an unknown word counts. With 0 it does not count.

    def take(self, numbers: Integers) -> Self:
        return self._replace(shares=self.shares[numbers])

    def discount(self, centroids: Centroids, similarities: Floats) -> Floats:
        """Lower each text's similarity, or its row of similarities, whose order is kept."""
        if not self.weight:
            return similarities
        known = 1 - self.shares
        # The cosine between a text's row and the row that it would have with its unknown words.
        cosines = np.sqrt(known / (known + self.weight**2 * self.shares)).astype(similarities.dtype)
        if similarities.ndim == 2:
            cosines = cosines[:, None]
        if centroids.space.geometry.unit_rows:
            return similarities * cosines
        # Divergences differ in scale, so they grow by a factor. The added 1 lets them grow from 0.
        return similarities - (1 - similarities) * (1 / cosines.clip(min=MIN_COSINE) - 1)


class Baseline(NamedTuple):
    """How a sample of the fitted rows was assigned by centroids that were made without them."""

    labels: Labels
    similarities: PerRow

    def threshold(self, rate: float = OUTLIER_RATE) -> float:
        """The similarity that about `rate` of ordinary new rows fall below."""
        if not 0 <= rate < 1:
            raise InvalidOptionError(f"outlier_rate={rate} is not valid. Give 0 or more, below 1.")
        if rate == 0:
            return -math.inf
        quantile = float(np.quantile(self.similarities, rate, method="weibull"))
        return quantile - rounding_error(quantile, self.similarities.dtype)

    def outliers(self, labels: Labels, similarities: PerRow, rate: float = OUTLIER_RATE) -> Mask:
        """Which rows fit no cluster, including those that were assigned to none."""
        return (labels < 0) | (similarities < self.threshold(rate))


def calibrate(
    centroids: Centroids,
    matrix: Matrix,
    labels: Labels,
    *,
    weights: ArrayLike | None = None,
    learned_columns: bool = False,
    unknown: UnknownWords | None = None,
    random_state: int = 0,
    n_threads: int | None = None,
) -> Baseline:
    """Hold out folds of the fitted rows, and assign each by the centroids of all other rows.

    A fitted row is part of its own centroid, which on sparse rows makes up much of its similarity.
    Set `learned_columns` if the columns are a vocabulary that was learned from these rows: a row
    then also loses the terms that the vocabulary would not have had without its fold. Those
    join its `unknown` words, which count against it as a new text's do.
    """
    matrix = check_matrix(matrix)
    require_one_each(labels, matrix.shape[0])
    rows = replace(centroids.rows(matrix, n_threads), weights=check_weights(weights, len(labels)))
    counted = (labels >= 0) & (rows.weights > 0)
    if not (numbers := np.flatnonzero(counted)).size:
        raise TooFewRowsError("No row has a cluster, so there is nothing to calibrate on.")
    held_out = np.random.default_rng(random_state).permutation(numbers)[:MAX_HELD_OUT]
    n_folds = min(math.ceil(len(held_out) / (FOLD_SHARE * len(numbers)) - 1e-9), len(held_out))
    uses = _column_counts(matrix) if learned_columns else None

    found, similarities = [], []
    for fold in np.array_split(held_out, n_folds):
        others = counted.copy()
        others[fold] = len(numbers) == 1
        own = labels[others].astype(np.int32)
        totals = rows.take(np.flatnonzero(others)).tally(own, len(centroids))
        filled = np.flatnonzero(totals.sizes)
        without = replace(centroids, inner=rows.geometry.centroids(totals)[filled])
        fresh, kept = (matrix[fold], 1.0) if uses is None else _known_terms(matrix[fold], uses)
        nearest, similarity = without.assign(fresh, n_threads)
        if unknown:
            lacking = unknown._replace(shares=1 - kept * (1 - unknown.shares[fold]))
            similarity = lacking.discount(without, similarity)
        found.append(np.append(filled, -1)[nearest])
        similarities.append(similarity)
    return Baseline(np.concatenate(found).astype(np.int32), np.concatenate(similarities))


def _column_counts(matrix: sparse.csr_array) -> Integers:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def _known_terms(fold: sparse.csr_array, uses: Integers) -> tuple[Matrix, PerRow]:
    """Remove the terms that are rarer outside the fold than the vocabulary's rarest term.

    Return the rows at unit length again, and the share of each row's squares that remains.
    """
    elsewhere = uses - _column_counts(fold)
    known = with_values(fold, fold.data * (elsewhere[fold.indices] >= uses[uses > 0].min()))
    after, before = row_products(known, known), row_products(fold, fold)
    kept = np.divide(after, before, out=np.zeros(len(after)), where=before > 0).clip(max=1)
    lengths = np.sqrt(np.where(after > 0, after, 1))
    return with_values(known, known.data / np.repeat(lengths, np.diff(known.indptr))), kept
