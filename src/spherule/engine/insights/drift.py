"""Whether rows that arrived after a fit still look like the fitted rows."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import special

from spherule.engine.arrays import Integers, Labels, PerRow
from spherule.engine.insights.members import cluster_sizes, rounding_error
from spherule.engine.insights.outliers import OUTLIER_RATE, Baseline

# A change must be both significant and large, or else a million rows would always drift.
FALSE_ALARM_RATE = 0.001  # For each kind of test.
MIN_FALL = 0.25  # Of the mean similarity, in standard deviations of one row's similarity.
MIN_RATIO, MIN_RISE = 1.5, 0.02  # A share must grow by this factor, and by this difference.
LOW_QUANTILES = (0.1, 0.2)  # A new topic in familiar words scores low, but above the outliers.

Counts = Integers | np.integer


class Drift(NamedTuple):
    """An `expected_` figure is that of held-out fitted rows. Without new rows, a mean is None."""

    signs: list[str]  # Any of "similarity", "outliers" and "shares". Empty if nothing has drifted.
    n_rows: int
    mean_similarity: float | None
    expected_similarity: float
    outlier_share: float | None
    expected_outlier_share: float
    shares: NDArray[np.float64]  # Of each cluster.
    expected_shares: NDArray[np.float64]
    grown: NDArray[np.int64]  # The clusters whose share has clearly risen.

    @property
    def drifted(self) -> bool:
        return bool(self.signs)


def measure_drift(
    baseline: Baseline,
    labels: Labels,
    similarities: PerRow,
    n_clusters: int,
    outlier_rate: float = OUTLIER_RATE,
) -> Drift:
    """Compare the assignment of later rows with the baseline. A row labelled -1 is an outlier."""
    n_new, n_old = len(labels), len(baseline.labels)
    new, old = similarities.astype(np.float64), baseline.similarities.astype(np.float64)
    new_sizes, old_sizes = (cluster_sizes(each, n_clusters) for each in (labels, baseline.labels))
    new_outliers = baseline.outliers(labels, similarities, outlier_rate).sum()
    old_outliers = baseline.outliers(*baseline, outlier_rate).sum()

    grown = _risen(new_sizes, n_new, old_sizes, n_old, FALSE_ALARM_RATE / n_clusters)
    cutoffs = np.array([baseline.threshold(share) for share in LOW_QUANTILES])
    new_low, old_low = ((each < cutoffs[:, None]).sum(axis=1) for each in (new, old))
    more_are_low = _risen(new_low, n_new, old_low, n_old, FALSE_ALARM_RATE / len(cutoffs)).any()
    signs = {
        "similarity": n_new > 0 and (more_are_low or _fallen(new, old, similarities.dtype)),
        "outliers": _risen(new_outliers, n_new, old_outliers, n_old, FALSE_ALARM_RATE),
        "shares": grown.any(),
    }
    return Drift(
        signs=[sign for sign, shows in signs.items() if shows],
        n_rows=n_new,
        mean_similarity=float(new.mean()) if n_new else None,
        expected_similarity=float(old.mean()),
        outlier_share=float(new_outliers / n_new) if n_new else None,
        expected_outlier_share=float(old_outliers / n_old),
        shares=new_sizes / max(n_new, 1),
        expected_shares=old_sizes / n_old,
        grown=np.flatnonzero(grown),
    )


def _risen(new: Counts, n_new: int, old: Counts, n_old: int, alpha: float) -> NDArray[np.bool_]:
    """A binomial test: under equal shares, a counted row is new as often as any other row."""
    before, after = old / n_old, new / max(n_new, 1)
    unlikely = special.bdtrc(new - 1, new + old, n_new / (n_new + n_old)) < alpha
    return unlikely & (after >= MIN_RATIO * before) & (after >= before + MIN_RISE)


def _fallen(new: PerRow, old: PerRow, dtype: DTypeLike) -> bool:
    """A one-sided t-test of the mean similarity."""
    spread = old.std() + 2 * rounding_error(old.mean(), dtype)
    noise = math.sqrt(1 / len(new) + 1 / len(old))
    margin = max(MIN_FALL, -special.stdtrit(max(len(old) - 1, 1), FALSE_ALARM_RATE) * noise)
    return bool(old.mean() - new.mean() > margin * spread)
