"""Whether rows that came after the fit still look like those that it was made from."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import special

from spherule.engine.insights.members import Labels, cluster_sizes, rounding_error
from spherule.engine.insights.outliers import OUTLIER_RATE, Baseline

# A sign must be both unlikely by chance and large, or else a million rows would always drift.
FALSE_ALARMS = 0.001  # For each kind of test.
LEAST_FALL = 0.25  # Of the mean similarity, in standard deviations of a row's.
LEAST_RATIO = 1.5  # Of a share to what it was,
LEAST_RISE = 0.02  # and their difference.
LOW_SHARES = (0.1, 0.2)  # A new topic in familiar words gathers there, above the outliers.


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
    similarities: NDArray[Any],
    n_clusters: int,
    outlier_rate: float = OUTLIER_RATE,
) -> Drift:
    """Compare the assignment of later rows with the baseline. A row labelled -1 is an outlier."""
    n_new, n_old = len(labels), len(baseline.labels)
    new, old = similarities.astype(np.float64), baseline.similarities.astype(np.float64)
    new_sizes, old_sizes = (cluster_sizes(each, n_clusters) for each in (labels, baseline.labels))
    new_outliers = baseline.outliers(labels, similarities, outlier_rate).sum()
    old_outliers = baseline.outliers(*baseline, outlier_rate).sum()

    grown = _risen(new_sizes, n_new, old_sizes, n_old, FALSE_ALARMS / n_clusters)
    bars = np.array([baseline.threshold(share) for share in LOW_SHARES])
    new_low, old_low = ((each < bars[:, None]).sum(axis=1) for each in (new, old))
    more_are_low = _risen(new_low, n_new, old_low, n_old, FALSE_ALARMS / len(bars)).any()
    signs = {
        "similarity": n_new > 0 and (more_are_low or _fallen(new, old, similarities.dtype)),
        "outliers": _risen(new_outliers, n_new, old_outliers, n_old, FALSE_ALARMS),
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


def _risen(new: Any, n_new: int, old: Any, n_old: int, chance: float) -> Any:
    """Were the shares equal, each counted row would be a new one with the same chance."""
    before, after = old / n_old, new / max(n_new, 1)
    unlikely = special.bdtrc(new - 1, new + old, n_new / (n_new + n_old)) < chance
    return unlikely & (after >= LEAST_RATIO * before) & (after >= before + LEAST_RISE)


def _fallen(new: NDArray[np.float64], old: NDArray[np.float64], dtype: DTypeLike) -> bool:
    spread = old.std() + 2 * rounding_error(old.mean(), dtype)
    noise = math.sqrt(1 / len(new) + 1 / len(old))
    margin = max(LEAST_FALL, -special.stdtrit(max(len(old) - 1, 1), FALSE_ALARMS) * noise)
    return bool(old.mean() - new.mean() > margin * spread)
