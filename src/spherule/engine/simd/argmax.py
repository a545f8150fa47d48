"""The steps that dense and sparse kernels share once they have a row's scores."""

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Floats
from spherule.engine.rows.interface import UNASSIGNED, Nearest, Rows, Rule
from spherule.engine.simd.jit import frozen, step
from spherule.engine.simd.lanes import LANES, at_least, load, lowest_bit, maximum, peak


def blank_nearest(n_rows: int, rule: Rule) -> Nearest:
    """Arrays for a kernel to fill. The labels start as the held ones, which it overwrites."""
    labels = np.full(n_rows, UNASSIGNED, np.int32) if rule.held is None else rule.held.copy()
    return Nearest(labels, np.empty(n_rows), np.empty(n_rows if rule.runners_up else 0))


def row_terms(rows: Rows, block: slice) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A block's weights and bases, contiguous and read-only, which is what kernels compile for."""
    weights = np.ascontiguousarray(rows.weights[block], np.float64)
    return frozen(weights), frozen(np.ascontiguousarray(rows.bases[block], np.float64))


@step
def highest(scores: Floats) -> float:
    best = load(scores, 0)
    for at in range(LANES, len(scores), LANES):
        best = maximum(best, load(scores, at))
    return peak(best)


@step
def first_highest(scores: Floats) -> int:
    """The position of the highest score, and the lowest on a tie."""
    best = highest(scores)
    for at in range(0, len(scores), LANES):
        found = at_least(load(scores, at), best)
        if found:
            return at + lowest_bit(found)
    return 0
