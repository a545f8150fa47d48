"""Dense rows that are too large for the GPU. Each pass sends them through it, a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spherule.engine.cuda.rows import CudaRows, Packed, pack_on
from spherule.engine.geometry import Geometry, Totals
from spherule.engine.matrices import Array, Matrix, to_host
from spherule.engine.rows import NEAREST, UNASSIGNED, Nearest, Numbers, Rows, Rule
from spherule.engine.threads import Threads
from spherule.errors import InvalidRowsError

MEMORY_SHARE = 0.6  # Of the GPU, for rows. The rest is for centroids and passing tables.
BYTES_PER_ROW = 256  # Besides its values and codes: notes, labels, costs and a pass's temporaries.
BLOCK_BYTES = 2**30
STAGING_BYTES = 2**25


def rows_on_gpu(matrix: Matrix, geometry: Geometry, threads: Threads, weights: Array) -> Rows:
    """Rows over a tidy array or a CUDA tensor."""
    on_host = isinstance(matrix, np.ndarray)
    device = torch.device("cuda", torch.cuda.current_device()) if on_host else matrix.device
    if device.index != torch.cuda.current_device():  # Triton launches on the current one.
        raise InvalidRowsError(
            f"The rows are on {device}, which is not PyTorch's current GPU. Fit inside "
            f"`with torch.cuda.device({device.index})`."
        )
    if weights is None or weights.strides == (0,):
        every = 1.0 if weights is None or not len(weights) else weights[0]
        weights = torch.full((len(matrix),), every, dtype=torch.float64, device=device)
    else:
        weights = torch.tensor(np.ascontiguousarray(weights), device=device)
    if not on_host or len(matrix) <= _capacity(matrix, device):
        values = upload(matrix, slice(None), device) if on_host else matrix
        return CudaRows.of(values, geometry, threads, weights)
    rows = StreamedRows(
        geometry, threads, weights, weights, matrix, np.arange(len(matrix)), weights
    )
    measured = [(block.bases, block.lengths()) for _, block in rows.blocks()]
    bases, lengths = (torch.cat(parts) for parts in zip(*measured, strict=True))
    return replace(rows, bases=bases, given_lengths=lengths)


def upload(matrix: NDArray[Any], numbers: Numbers, device: torch.device) -> Tensor:
    """`matrix[numbers]` on the GPU. All cores fill one pinned buffer while the last one travels."""
    source = torch.from_dlpack(matrix)
    chosen = source[numbers] if isinstance(numbers, slice) else torch.from_numpy(numbers)
    values = torch.empty((len(chosen), matrix.shape[1]), dtype=source.dtype, device=device)
    size = 1 + STAGING_BYTES // _row_bytes(matrix)
    sent = [torch.cuda.Event(), torch.cuda.Event()]
    for number, (part, target) in enumerate(
        zip(chosen.split(size), values.split(size), strict=True)
    ):
        sent[number % 2].synchronize()
        staged = torch.empty_like(target, device="cpu", pin_memory=True)
        if isinstance(numbers, slice):
            staged.copy_(part)
        else:
            torch.index_select(source, 0, part, out=staged)
        target.copy_(staged, non_blocking=True)
        sent[number % 2].record()
    return values


@dataclass(frozen=True, eq=False)
class StreamedRows(Rows):
    """The values stay on the host. What there is one of for each row lies on the GPU."""

    matrix: NDArray[Any]
    numbers: NDArray[np.int64]
    given_lengths: Tensor

    @property
    def n_columns(self) -> int:
        return int(self.matrix.shape[1])

    @property
    def n_values(self) -> int:
        return len(self) * self.n_columns

    def take(self, numbers: Numbers) -> Any:
        """A sample that fits stays on the GPU, and so crosses to it only once."""
        chosen = numbers if isinstance(numbers, slice) else to_host(numbers)
        weights, bases, lengths = (
            part[numbers] for part in (self.weights, self.bases, self.given_lengths)
        )
        rows = replace(
            self, numbers=self.numbers[chosen], weights=weights, bases=bases, given_lengths=lengths
        )
        fits = 2 * len(rows) <= _capacity(self.matrix, weights.device)
        return rows._resident(slice(None)) if fits else rows

    def like(self, vectors: Matrix) -> Rows:
        return CudaRows.of(
            vectors, self.geometry, self.threads, self.weights.new_ones(len(vectors))
        )

    def lengths(self) -> Tensor:
        return self.given_lengths

    def vectors(self) -> Tensor:
        return self._resident(slice(None)).vectors()

    def pack(self, centroids: Matrix) -> Packed:
        return pack_on(self.weights.device, centroids, self.geometry)

    def scan(self, packed: Packed, rule: Rule = NEAREST) -> Nearest:
        found = [
            block.scan(packed, rule._replace(held=None if rule.held is None else rule.held[part]))
            for part, block in self.blocks()
        ]
        return Nearest(
            *(None if parts[0] is None else torch.cat(parts) for parts in zip(*found, strict=True))
        )

    def tally(self, labels: Tensor, n_clusters: int) -> Totals:
        blank = self._resident(slice(0)).tally(labels[:0], n_clusters)
        return self.retally(blank, labels, slice(None), torch.full_like(labels, UNASSIGNED))

    def retally(self, totals: Totals, labels: Tensor, part: slice, before: Tensor) -> Totals:
        moved = torch.nonzero(labels[part] != before)[:, 0]
        numbers = self.numbers[part][to_host(moved)]
        movers = replace(self, numbers=numbers, weights=self.weights[part][moved])
        after, before = labels[part][moved], before[moved]
        for some, block in movers.blocks():
            totals = block.retally(totals, after[some], slice(None), before[some])
        return totals

    def blocks(self) -> Iterator[tuple[slice, CudaRows]]:
        room = _capacity(self.matrix, self.weights.device) // 4
        size = max(min(BLOCK_BYTES // _row_bytes(self.matrix), room), 1)
        for first in range(0, len(self), size):
            self.threads.heartbeat()
            yield slice(first, first + size), self._resident(slice(first, first + size))

    def _resident(self, part: slice) -> CudaRows:
        values = upload(self.matrix, self.numbers[part], self.weights.device)
        return CudaRows.of(values, self.geometry, self.threads, self.weights[part].contiguous())


def _row_bytes(matrix: NDArray[Any]) -> int:
    return int(matrix.shape[1] * matrix.itemsize)


def _capacity(matrix: NDArray[Any], device: torch.device) -> int:
    """How many such rows the GPU holds. What is free now is ignored, so seeds repeat."""
    allowed = torch.cuda.get_per_process_memory_fraction(device)
    room = MEMORY_SHARE * allowed * torch.cuda.get_device_properties(device).total_memory
    return int(room // (_row_bytes(matrix) + 2 * matrix.shape[1] + BYTES_PER_ROW))
