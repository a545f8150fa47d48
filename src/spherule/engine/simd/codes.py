"""8-bit codes of rows and centroids, and from them a proven upper bound on every score.

Both sides are centred first, which keeps the codes fine for rows in a narrow cone:

    <x, p> + b  =  <x - m, p - n>  +  (<m, p - n> + b)  +  <x, n>

The first term comes from the tile, the second is a centroid's bias, and the third a row's offset.
Where q and r are codes and e and f their rounding errors, Cauchy-Schwarz bounds the tile's error:

    |<q + e, r + f> - <q, r>|  <=  |e| (|r| + |f|)  +  |q| |f|
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.simd.jit import kernel, step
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

# AVX2 keeps one 16-bit total for columns 0 and 1 of every four, and one for columns 2 and 3. With
# each such half of a code no longer than this, a total is at most 181 ** 2 < 2 ** 15.
HALF_LENGTH = 181
ROW_LIMIT = 127
CENTROID_LIMIT = 64  # AVX2 saturates the sum of two products, and 2 * 255 * 64 < 2 ** 15.
MAX_COLUMNS = 2**14  # Past this, rounding alone takes up a quarter of HALF_LENGTH.
FIRST_HALF = np.tile(np.array([1, 1, 0, 0], np.float32), LANES // 4)

ISA = next((INSTRUCTION_SETS[name] for name in executable_sets()), None)


class Panels(NamedTuple):
    """Coded centroids, padded to whole tiles with ones that can never win."""

    codes: NDArray[np.int8]  # n_panels, n_columns / 4, PANEL_WIDTH, 4
    starts: NDArray[np.int32]
    units: NDArray[np.float32]  # What a code of 1 stands for.
    biases: NDArray[np.float32]
    length: float  # The largest |r| + |f|.
    error: float  # The largest |f|.


def pack_panels(
    residuals: NDArray[Any],
    biases: NDArray[Any],
    centre: NDArray[Any],
    n_columns: int,
    isa: InstructionSet,
) -> Panels:
    """Code `residuals - centre`, whose rows are padded with zeros to whole lanes."""
    n_clusters, width = len(residuals), padded(len(residuals), isa.tile_width)
    codes = aligned_zeros(
        (width // PANEL_WIDTH, padded(n_columns, 4) // 4, PANEL_WIDTH, 4), np.int8
    )
    starts = np.zeros(width, np.int32)
    units, padded_biases = np.zeros((2, width), np.float32)
    padded_biases[:n_clusters], padded_biases[n_clusters:] = biases, -np.inf
    scratch = np.empty(residuals.shape[1], np.int8)
    out = codes.view(np.int32), starts, units
    length, error = _code_centroids(
        residuals, centre, isa.splits_totals, scratch, scratch.view(np.int32), out
    )
    return Panels(codes, starts, units, padded_biases, length, error)


@kernel
def _code_centroids(
    vectors: Any, centre: Any, splits_totals: bool, scratch: Any, fours: Any, out: Any
) -> tuple[float, float]:
    """`fours` is `scratch`, seen four codes at a time."""
    panels, starts, units = out
    longest = roughest = 0.0
    for cluster in range(len(vectors)):
        units[cluster], length, error = encode(vectors[cluster], centre, CENTROID_LIMIT, 0, scratch)
        longest, roughest = max(longest, length + error), max(roughest, error)
        for group in range(panels.shape[1]):
            panels[cluster // PANEL_WIDTH, group, cluster % PANEL_WIDTH, 0] = fours[group]
        first = second = 0
        for group in range(len(fours)):
            first += scratch[4 * group] + scratch[4 * group + 1]
            second += scratch[4 * group + 2] + scratch[4 * group + 3]
        if splits_totals:
            starts[cluster] = (-128 * first & 0xFFFF) | (-128 * second << 16)
        else:
            starts[cluster] = -128 * (first + second)
    return longest, roughest


@step
def encode(
    vector: Any, centre: Any, limit: int, zero: int, out_codes: Any
) -> tuple[float, float, float]:
    """Write `round((vector - centre) / unit) + zero`. Give the unit, a bound on |q|, and |e|."""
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
    vector: Any, centre: Any, panels: Panels, caution: float, out_codes: Any, out_terms: Any
) -> None:
    """Code a row. With a `caution` of 1 its terms make the tile give upper bounds; 0, estimates."""
    unit, length, error = encode(vector, centre, ROW_LIMIT, 128, out_codes)
    out_terms[0] = unit
    out_terms[1] = unit * caution * (error * panels.length + length * panels.error)


@step
def _address(array: Any, position: int) -> int:
    return np.int64(array.ctypes.data) + position * array.strides[0]


def multiplier_for(isa: InstructionSet) -> Any:
    tile, tile_width = tile_for(isa), isa.tile_width
    four_rows, two_rows, one_row = (tile_for(isa, height) for height in (4, 2, 1))

    @step
    def multiply(codes: Any, terms: Any, n_rows: int, panels: Panels, out_scores: Any) -> None:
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
                    _address(out_scores, row) + 4 * first,
                    out_scores.strides[0],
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


multiply: Any = multiplier_for(ISA) if ISA else None
