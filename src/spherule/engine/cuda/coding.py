"""Rows and centroids in float16, and a proven bound on what that does to a cost.

Both are centred on one point m near the rows. By the three-point identity of Bregman divergences,

    cost(x, c)  =  cost(x, m)  +  cost(m, c)  -  <x - m, normal(c) - normal(m)>

so only the last term, which is small where the rows are close together, goes to the tensor cores.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from spherule.engine.cuda import kernels
from spherule.engine.cuda.kernels import ERROR, PROBED, REACH
from spherule.engine.geometry import Geometry
from spherule.engine.lanes import padded

COLUMNS = 64  # Codes are padded to a multiple of this.
LARGEST_CODE = 2.0**14  # Float16 ends at 2 ** 16.
NEVER = -1e38  # The bias of a centroid that only pads a tile. Infinity has no spare bits.
MOST_WORK = 2**44  # Multiply-adds. A longer launch would hold up progress on a small GPU.


class Tile(NamedTuple):
    n_rows: int
    n_clusters: int
    n_warps: int
    shared_bytes: int


TILES = [Tile(128, 256, 8, 147_456), Tile(128, 128, 4, 98_304), Tile(64, 64, 4, 49_152)]


@cache
def tile_for(device: torch.device) -> Tile:
    """The largest tile whose three stages fit the shared memory."""
    room = torch.cuda.get_device_properties(device).shared_memory_per_block_optin
    return next(tile for tile in TILES if tile.shared_bytes <= room)


class Frame(NamedTuple):
    """The point m, as a row and as a centroid."""

    centre: Tensor
    normal: Tensor
    bias: Tensor | float
    own_score: Tensor


class Coded(NamedTuple):
    codes: Tensor
    notes: Tensor  # One row of `kernels.encode`'s notes for each vector.
    scale: Tensor
    biases: Tensor | None = (
        None  # Of centroids: `-cost(m, c)`, in the units of the codes' products.
    )


def frame_around(values: Tensor, geometry: Geometry) -> Frame:
    some = values[:: 1 + len(values) // 1024].double()
    if geometry.unit_rows:
        some = torch.nn.functional.normalize(some)
    centre = some.nan_to_num(0, 0, 0).sum(0, keepdim=True) / max(len(some), 1)
    normal, bias, _ = geometry.planes(centre)
    return Frame(centre[0], normal[0], bias, (centre * normal).sum() + bias)


def encode_rows(values: Tensor, frame: Frame, geometry: Geometry) -> Coded:
    return _encode(values, frame.centre, frame.normal, geometry, unit_rows=geometry.unit_rows)


def encode_normals(
    normals: Tensor, biases: Tensor | float, frame: Frame, rows: Coded, geometry: Geometry
) -> Coded:
    width = tile_for(normals.device).n_clusters
    coded = _encode(normals, frame.normal, frame.centre, geometry, unit_rows=False, multiple=width)
    tile_biases = torch.full((len(coded.codes),), NEVER, device=normals.device)
    gains = coded.notes[:, PROBED] + (biases - frame.own_score)
    tile_biases[: len(normals)] = gains * (rows.scale * coded.scale)
    return coded._replace(biases=tile_biases)


def shortlist(
    rows: Coded, numbers: Tensor, normals: Coded, heartbeat: Callable[[], None] = lambda: None
) -> tuple[Tensor, Tensor]:
    """Each row's two best centroids, and for each an estimate of `cost(x, m) - cost(x, c)`."""
    tile, (n_clusters, width) = tile_for(numbers.device), normals.codes.shape
    clusters = numbers.new_empty((len(numbers), 2), dtype=torch.int32)
    scores = torch.empty_like(clusters, dtype=torch.float32)
    size = tile.n_rows * (1 + MOST_WORK // (tile.n_rows * n_clusters * width))
    for first in range(0, len(numbers), size):
        if first:
            torch.cuda.synchronize(numbers.device)
        heartbeat()
        n_rows = min(size, len(numbers) - first)
        kernels.shortlist[(triton.cdiv(n_rows, tile.n_rows),)](
            rows.codes, numbers[first:], n_rows, normals.codes, normals.biases,
            n_clusters // tile.n_clusters, clusters[first:], scores[first:],
            width, tile.n_rows, tile.n_clusters, COLUMNS, num_warps=tile.n_warps, num_stages=3,
        )  # fmt: skip
    return clusters.clamp_(max=len(normals.notes) - 1), scores / (rows.scale * normals.scale)


def slack(row_notes: Tensor, normals: Coded, scores: Tensor) -> Tensor:
    """How far each row's `scores` can be from the true ones."""
    largest = normals.notes.amax(0)
    error, reach = row_notes[:, ERROR], row_notes[:, REACH]
    # Tensor cores truncate their running totals, and a score then gives up its lowest bits.
    summing = 2.0**-22 * normals.codes.shape[1] * largest[REACH]
    rounding = 2.0 ** (kernels.INDEX_BITS - 22) * scores.abs().amax(1)
    return error * largest[REACH] + (reach + error) * (largest[ERROR] + summing) + rounding


def _encode(
    values: Tensor,
    centre: Tensor,
    probe: Tensor,
    geometry: Geometry,
    *,
    unit_rows: bool,
    multiple: int = 1,
) -> Coded:
    n_rows, n_columns = values.shape
    if geometry.unit_rows or not n_rows:
        scale = centre.new_full((1,), LARGEST_CODE / 2)
    else:
        lowest, highest = (limit.nan_to_num(0, 0, 0) for limit in values.aminmax(dim=0))
        reach = torch.maximum(highest - centre, centre - lowest).amax(0, keepdim=True)
        scale = LARGEST_CODE / torch.where(reach > 0, reach, 1.0)
    width = padded(n_columns, COLUMNS)
    codes = values.new_empty((padded(n_rows, multiple), width), dtype=torch.float16)
    if len(codes) > n_rows:
        codes[n_rows:] = 0
    notes = centre.new_empty((n_rows, 4))
    kernels.encode[(triton.cdiv(n_rows, 8),)](
        values, n_rows, centre, probe, scale, codes, notes, n_columns, width, unit_rows, 8, COLUMNS
    )
    return Coded(codes, notes, scale)
