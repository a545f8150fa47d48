"""Kernels over dense rows. `matrix[numbers[i]]` is row i, so a sample needs no copy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Dense, Floats, Labels, PerCluster, PerRow, RowNumbers, Vector
from spherule.engine.rows.hartigan_rule import cost_of_joining, saving_by_leaving
from spherule.engine.rows.interface import UNASSIGNED, Nearest
from spherule.engine.simd.codes import Panels, encode_row, multiply
from spherule.engine.simd.jit import kernel, step
from spherule.engine.simd.lanes import (
    LANES,
    at_least,
    convert,
    fill,
    first_highest,
    highest,
    load,
    load_tail,
    lowest_bit,
    prefetch,
    store,
    total,
)
from spherule.engine.simd.threads import Queue, claim

LOOKAHEAD = 6  # Rows between asking memory for one and reading it.
WIDE = np.zeros(1)  # Passed to `fill` and `convert` to ask for float64 lanes.


class Block(NamedTuple):
    """A run of `DenseRows`, as kernels take it."""

    matrix: Dense
    numbers: RowNumbers
    unit_rows: bool
    weights: Floats
    bases: Floats


class Targets(NamedTuple):
    """Float centroids, with columns padded to whole lanes, and the terms of their score bounds."""

    normals: Dense
    biases: Floats
    row_centre: Vector
    normal_centre: Vector
    offset: float  # A score is at most its bound + <row, normal_centre> + offset + rounding,
    rounding: float  # where rounding is this
    rounding_by_length: float  # plus this times the row's length.


class Strip(NamedTuple):
    """Scratch space for as many rows as stay in the cache together."""

    rows: Dense
    lengths: Floats
    bounds: NDArray[np.float32]
    codes: NDArray[np.uint8]
    terms: NDArray[np.float32]


@step
def dot(left: Vector, right: Vector) -> float:
    even = odd = fill(left, 0)
    for at in range(0, len(left) - LANES, 2 * LANES):
        even = even + load(left, at) * load(right, at)
        odd = odd + load(left, at + LANES) * load(right, at + LANES)
    if len(left) % (2 * LANES):
        even = even + load(left, len(left) - LANES) * load(right, len(left) - LANES)
    return total(even + odd)


@step
def _length(values: Vector, upcoming: Vector) -> float:
    """The Euclidean length of `values`. Prefetches the row `upcoming` meanwhile."""
    whole = len(values) - len(values) % LANES
    tail = convert(load_tail(values, whole), WIDE)
    squares = tail * tail
    for at in range(0, whole, LANES):
        prefetch(upcoming, at)
        wide = convert(load(values, at), WIDE)
        squares = squares + wide * wide
    prefetch(upcoming, whole)
    prefetch(upcoming, len(values) - 1)
    return math.sqrt(total(squares))


@step
def read_row(block: Block, row: int, out_row: Vector) -> float:
    """Copy a row, at unit length if the geometry wants that. Return its original length."""
    return _read(block, row, min(row + LOOKAHEAD, len(block.numbers) - 1), out_row)


@step
def _read(block: Block, row: int, upcoming: int, out_row: Vector) -> float:
    values = block.matrix[block.numbers[row]]
    length = _length(values, block.matrix[block.numbers[upcoming]])
    factor = 1 / length if block.unit_rows and length > 0 else 1.0
    if 1e-30 < factor < 1e30:
        scale, last = fill(out_row, factor), len(out_row) - LANES
        for at in range(0, last, LANES):
            store(out_row, at, convert(load(values, at), out_row) * scale)
        store(out_row, last, convert(load_tail(values, last), out_row) * scale)
    else:  # The factor itself would leave float32's range.
        for at in range(0, len(out_row), LANES):
            store(out_row, at, convert(load_tail(values, at), WIDE) * fill(WIDE, factor))
    return length


@kernel
def measure_rows(block: Block, out_lengths: PerRow) -> None:
    for row, number in enumerate(block.numbers):
        upcoming = block.numbers[min(row + LOOKAHEAD, len(block.numbers) - 1)]
        out_lengths[row] = _length(block.matrix[number], block.matrix[upcoming])


@kernel
def read_rows(block: Block, out_rows: Dense, out_lengths: PerRow) -> None:
    for row in range(len(block.numbers)):
        out_lengths[row] = read_row(block, row, out_rows[row])


@kernel
def multiply_rows(
    block: Block, normals: Dense, scratch_row: Vector, first: int, out_products: Floats
) -> None:
    for row in range(len(block.numbers)):
        read_row(block, row, scratch_row)
        for number in range(len(normals)):
            out_products[number, first + row] = dot(scratch_row, normals[number])


@step
def _score(vector: Vector, targets: Targets, cluster: int) -> float:
    return dot(vector, targets.normals[cluster]) + targets.biases[cluster]


@kernel
def choose(
    block: Block,
    first: int,
    n_rows: int,
    scratch: Strip,
    targets: Targets,
    masses: PerCluster,
    out: Nearest,
) -> None:
    """Label a strip of rows, scoring in floats each centroid that its bound does not rule out.

    Invariant: with infinite `masses` the label is the float argmax, the lowest on a tie, whatever
    label the row had. With finite masses a row leaves only by Hartigan's rule, and it always
    leaves a cluster whose mass is zero. `out.labels` has the current labels on entry.
    """
    labels, costs, runners_up = out
    for row in range(first, first + n_rows):
        vector, bounds = scratch.rows[row - first], scratch.bounds[row - first]
        length, base = scratch.lengths[row - first], block.bases[row]
        if not length < 1e150 or (block.unit_rows and length == 0):
            labels[row], costs[row] = UNASSIGNED, base if length == 0 else np.nan
            continue
        offset = dot(vector, targets.normal_centre) + targets.offset + targets.rounding
        offset += targets.rounding_by_length * (1.0 if block.unit_rows else length)

        own = labels[row] if labels[row] != UNASSIGNED else first_highest(bounds)
        own = min(own, len(masses) - 1)
        own_score = _score(vector, targets, own)
        share = block.weights[row] / masses[own]
        leaving = saving_by_leaving(base - own_score, block.weights[row], masses[own])
        best, best_score = own, own_score if share == 0 else base - leaving * (1 + share)

        bounds[own] = -np.inf
        runner_up = -np.inf
        threshold = np.float32(best_score - offset)
        for at in range(0, len(bounds), LANES):
            candidates = at_least(load(bounds, at), threshold)
            while candidates:
                other = at + lowest_bit(candidates)
                candidates &= candidates - 1
                if other == own or other >= len(masses):
                    continue
                score, bounds[other] = _score(vector, targets, other), -np.inf
                runner_up = max(runner_up, min(score, best_score))
                if score > best_score or (score == best_score and other < best):
                    best, best_score, threshold = other, score, np.float32(score - offset)

        joining = cost_of_joining(base - best_score, block.weights[row], masses[best])
        if best == own or (share > 0 and joining >= leaving):
            best, best_score = own, own_score
        labels[row], costs[row] = best, base - best_score
        if len(runners_up):
            runners_up[row] = base - max(runner_up, highest(bounds) + offset)


@kernel
def scan_by_tiles(
    queue: Queue,
    block: Block,
    scratch: Strip,
    targets: Targets,
    panels: Panels,
    error_scale: float,
    masses: PerCluster,
    out: Nearest,
) -> None:
    while True:
        first, end = claim(queue, len(scratch.rows))
        if first == end:
            return
        for slot in range(end - first):
            scratch.lengths[slot] = read_row(block, first + slot, scratch.rows[slot])
        for slot in range(end - first):
            vector, codes = scratch.rows[slot], scratch.codes[slot]
            encode_row(vector, targets.row_centre, panels, error_scale, codes, scratch.terms[slot])
        multiply(scratch.codes, scratch.terms, end - first, panels, scratch.bounds)
        choose(block, first, end - first, scratch, targets, masses, out)


@kernel
def move_rows(
    block: Block,
    sources: Labels,
    targets: Labels,
    low: int,
    high: int,
    scratch_row: Vector,
    scratch_movers: RowNumbers,
    out: tuple[Dense, Floats],
) -> None:
    """Take each row out of its source's totals and into its target's, for the clusters low:high."""
    sums, tallies = out
    for first in range(0, len(sources), len(scratch_movers)):
        n_movers = 0
        for row in range(first, min(first + len(scratch_movers), len(sources))):
            source, target = sources[row], targets[row]
            scratch_movers[n_movers] = row
            in_range = ((low <= source) & (source < high)) | ((low <= target) & (target < high))
            n_movers += in_range & (source != target)
        for position in range(n_movers):
            row = scratch_movers[position]
            upcoming = scratch_movers[min(position + LOOKAHEAD, n_movers - 1)]
            _read(block, row, upcoming, scratch_row)
            for cluster, sign in ((sources[row], -1.0), (targets[row], 1.0)):
                if low <= cluster < high:
                    weight = sign * block.weights[row]
                    _add(sums[cluster], weight, scratch_row)
                    tallies[cluster, 0] += sign
                    tallies[cluster, 1] += weight
                    tallies[cluster, 2] += weight * block.bases[row]


@step
def _add(out_sum: Vector, weight: float, vector: Vector) -> None:
    whole, factor = len(out_sum) - len(out_sum) % LANES, fill(out_sum, weight)
    for at in range(0, whole, LANES):
        store(out_sum, at, load(out_sum, at) + factor * convert(load(vector, at), out_sum))
    for column in range(whole, len(out_sum)):
        out_sum[column] += weight * vector[column]
