"""8-bit codes of rows and centroids, and from them a proven upper bound on every score.

Both sides are centred first, which keeps the codes fine for rows in a narrow cone:

    <x, p> + b  =  <x - m, p - n>  +  (<m, p - n> + b)  +  <x, n>

The first term comes from the tile, the second is a centroid's bias, and the third a row's offset.
Where q and r are codes and e and f their rounding errors, Cauchy-Schwarz bounds the tile's error:

    |<q + e, r + f> - <q, r>|  <=  |e| (|r| + |f|)  +  |q| |f|
"""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from spherule.engine.arrays import Dense, Floats, Integers, PerCluster, Vector
from spherule.engine.simd.jit import frozen, kernel, step
from spherule.engine.simd.lanes import (
    LANES,
    aligned_zeros,
    convert,
    fill,
    load,
    magnitude,
    maximum,
    padded,
    peak,
    rounded,
    store,
    total,
)
from spherule.engine.simd.tile import (
    INSTRUCTION_SETS,
    PANEL_WIDTH,
    TILE_ROWS,
    InstructionSet,
    executable_sets,
    tile_for,
)

# AVX2 keeps one 16-bit total for columns 0 and 1 of every four, and one for columns 2 and 3. If
# neither of those halves of a code is longer than this, a total is at most 181 ** 2 < 2 ** 15.
HALF_LENGTH = 181
ROW_LIMIT = 127
CENTROID_LIMIT = 64  # AVX2 saturates the sum of two products, and 2 * 255 * 64 < 2 ** 15.
MAX_COLUMNS = 2**14  # Past this, rounding alone takes up a quarter of HALF_LENGTH.
FIRST_HALF = np.tile(np.array([1, 1, 0, 0], np.float32), LANES // 4)

ISA = next((INSTRUCTION_SETS[name] for name in executable_sets()), None)
LAYOUT = ISA or INSTRUCTION_SETS["avx2"]  # `multiply_scalar` can read panels of any layout.

RowCodes = Annotated[NDArray[np.uint8], "n_rows padded_columns"]
RowTerms = Annotated[NDArray[np.float32], "n_rows 2"]  # A row's unit, and the slack of its bounds.
Scores = Annotated[NDArray[np.float32], "n_rows padded_clusters"]


class Panels(NamedTuple):
    """Coded centroids, padded to whole tiles with centroids that can never win."""

    codes: NDArray[np.int8]  # n_panels, n_columns / 4, PANEL_WIDTH, 4
    starts: NDArray[np.int32]  # The tile's starting totals, which depend on the instruction set.
    units: NDArray[np.float32]  # The value that a code of 1 stands for.
    biases: NDArray[np.float32]
    length: float  # The largest |r| + |f|.
    error: float  # The largest |f|.

    def for_instruction_set(self, isa: InstructionSet) -> Self:
        """The same codes with the starting totals that `isa` needs."""
        starts, scratch = np.empty_like(self.starts), np.empty(self.codes.shape[1], np.int32)
        _fill_starts(self.codes.view(np.int32), isa.splits_totals, scratch, starts)
        return self._replace(starts=frozen(starts))


def pack_panels(
    residuals: Dense, biases: PerCluster, centre: Vector, n_columns: int, isa: InstructionSet
) -> Panels:
    """Code `residuals - centre`, whose rows are padded with zeros to whole lanes."""
    n_clusters, width = len(residuals), padded(len(residuals), isa.tile_width)
    shape = width // PANEL_WIDTH, padded(n_columns, 4) // 4, PANEL_WIDTH, 4
    codes, starts = aligned_zeros(shape, np.int8), np.zeros(width, np.int32)
    units, padded_biases = np.zeros((2, width), np.float32)
    padded_biases[:n_clusters], padded_biases[n_clusters:] = biases, -np.inf
    scratch = np.empty(residuals.shape[1] // 4, np.int32)
    out = codes.view(np.int32), starts, units
    length, error = _code_centroids(residuals, centre, isa.splits_totals, scratch, out)
    return Panels(codes, starts, units, padded_biases, length, error)


@step
def _starting_total(codes: Integers, splits_totals: bool) -> int:
    """Minus 128 times the sum of a centroid's codes, which cancels the 128 in a row's codes."""
    first = second = 0
    for group in range(len(codes) // 4):
        first += codes[4 * group] + codes[4 * group + 1]
        second += codes[4 * group + 2] + codes[4 * group + 3]
    if splits_totals:
        return (-128 * first & 0xFFFF) | (-128 * second << 16)
    return -128 * (first + second)


@kernel
def _code_centroids(
    vectors: Dense,
    centre: Vector,
    splits_totals: bool,
    scratch_fours: Integers,
    out: tuple[Integers, Integers, Floats],
) -> tuple[float, float]:
    """Fill the arrays of `Panels`, seeing four codes as one int32. Return its length and error."""
    out_fours, out_starts, out_units = out
    codes, longest, largest_error = scratch_fours.view(np.int8), 0.0, 0.0
    for cluster in range(len(vectors)):
        unit, length, error = encode(vectors[cluster], centre, CENTROID_LIMIT, 0, codes)
        longest, largest_error = max(longest, length + error), max(largest_error, error)
        panel, place = divmod(cluster, PANEL_WIDTH)
        for group in range(out_fours.shape[1]):
            out_fours[panel, group, place, 0] = scratch_fours[group]
        out_starts[cluster], out_units[cluster] = _starting_total(codes, splits_totals), unit
    return longest, largest_error


@kernel
def _fill_starts(fours: Integers, splits: bool, scratch: Integers, out_starts: Integers) -> None:
    for cluster in range(len(out_starts)):
        for group in range(len(scratch)):
            scratch[group] = fours[cluster // PANEL_WIDTH, group, cluster % PANEL_WIDTH, 0]
        out_starts[cluster] = _starting_total(scratch.view(np.int8), splits)


@step
def encode(
    vector: Vector, centre: Vector, limit: int, zero: int, out_codes: Integers
) -> tuple[float, float, float]:
    """Write `round((vector - centre) / unit) + zero`. Return the unit, a bound on |q|, and |e|."""
    squares = largest = fill(vector, 0)
    for at in range(0, len(vector), LANES):
        residual = load(vector, at) - load(centre, at)
        squares = squares + residual * residual
        largest = maximum(largest, magnitude(residual))
    whole, first = total(squares), total(squares * convert(load(FIRST_HALF, 0), vector))
    # Rounding moves each of a half's values by 1/2 at most.
    room = HALF_LENGTH - 0.1 - 0.5 * math.sqrt(len(vector) / 2)
    unit = max(math.sqrt(max(first, whole - first)) / room, peak(largest) / limit, 1e-18)

    scale, errors = fill(vector, 1 / unit), fill(vector, 0)
    for at in range(0, len(vector), LANES):
        exact = (load(vector, at) - load(centre, at)) * scale
        code = rounded(exact)
        errors = errors + (exact - code) * (exact - code)
        store(out_codes, at, code + fill(vector, zero))
    error = math.sqrt(total(errors)) + 0.01  # The addend covers this function's own rounding.
    return unit, math.sqrt(whole) / unit + error, error


@step
def encode_row(
    row: Vector,
    centre: Vector,
    panels: Panels,
    error_scale: float,
    out_codes: Integers,
    out_terms: Floats,
) -> None:
    """Code a row. The tile then gives upper bounds if `error_scale` is 1, and estimates if 0."""
    unit, length, error = encode(row, centre, ROW_LIMIT, 128, out_codes)
    out_terms[0] = unit
    out_terms[1] = unit * error_scale * (error * panels.length + length * panels.error)


@step
def slice_panels(panels: Panels, first: int, end: int) -> Panels:
    """The centroids `first:end`, where `first` starts a panel."""
    codes, starts, units, biases, length, error = panels
    codes = codes[first // PANEL_WIDTH :]
    return Panels(codes, starts[first:end], units[first:end], biases[first:end], length, error)


@step
def _address(array: NDArray[np.number], position: int) -> np.int64:
    return np.int64(array.ctypes.data) + position * array.strides[0]


def multiplier_for(
    isa: InstructionSet,
) -> Callable[[RowCodes, RowTerms, int, Panels, Scores], None]:
    tile, tile_width = tile_for(isa), isa.tile_width
    four_rows, two_rows, one_row = (tile_for(isa, height) for height in (4, 2, 1))

    @step
    def multiply(
        codes: RowCodes, terms: RowTerms, n_rows: int, panels: Panels, out: Scores
    ) -> None:
        """Score `n_rows` coded rows, rounded up to whole tiles, against every centroid."""
        for first in range(0, len(panels.units), tile_width):
            for row in range(0, n_rows, TILE_ROWS):
                arguments = (
                    4 * panels.codes.shape[1],
                    _address(codes, row),
                    codes.strides[0],
                    _address(terms, row),
                    _address(panels.codes, first // PANEL_WIDTH),
                    _address(panels.starts, first),
                    _address(panels.units, first),
                    _address(panels.biases, first),
                    _address(out, row) + 4 * first,
                    out.strides[0],
                )
                if n_rows - row > 4:
                    tile(arguments)
                elif n_rows - row > 2:
                    four_rows(arguments)
                elif n_rows - row == 2:
                    two_rows(arguments)
                else:
                    one_row(arguments)

    return multiply


@step
def multiply_scalar(
    codes: RowCodes, terms: RowTerms, n_rows: int, panels: Panels, out: Scores
) -> None:
    """The tile's results without vector instructions, for processors that have no tile."""
    for cluster in range(len(panels.units)):
        panel = panels.codes[cluster // PANEL_WIDTH]
        for row in range(n_rows):
            product = 0
            for group in range(len(panel)):
                for column in range(4):
                    value = np.int32(codes[row, 4 * group + column]) - 128
                    product += value * panel[group, cluster % PANEL_WIDTH, column]
            scaled = product * terms[row, 0] + terms[row, 1]
            out[row, cluster] = scaled * panels.units[cluster] + panels.biases[cluster]


multiply = multiplier_for(ISA) if ISA else multiply_scalar
