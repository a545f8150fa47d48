"""A sum that comes out the same in any order, so that it does not matter which worker adds what."""

from dataclasses import dataclass

from spherule.engine.geometry import Totals
from spherule.engine.matrices import is_sparse


@dataclass(frozen=True)
class Unrounded:
    """`low` keeps what rounding takes from `high`, by Knuth's two-sum.

    Together they are exact for thousands of terms that lie within 12 digits of each other. Beyond
    that, the order reaches only digits that `rounded` drops.
    """

    high: Totals
    low: Totals

    @classmethod
    def of(cls, totals: Totals) -> "Unrounded":
        if is_sparse(totals.sums):  # Sorted, SciPy adds them faster and keeps them in order.
            totals.sums.sort_indices()
        return cls(totals, totals - totals)

    def __sizeof__(self) -> int:
        return 16 * int(self.high.sums.size)  # Dask asks, to decide where to add.

    def __add__(self, other: "Unrounded") -> "Unrounded":
        high = self.high + other.high
        taken = high - self.high
        lost = (self.high - (high - taken)) + (other.high - taken)
        return Unrounded(high, self.low + other.low + lost)

    def rounded(self) -> Totals:
        return self.high + self.low
