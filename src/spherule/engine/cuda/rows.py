"""Dense rows that lie in a GPU's memory, with their labels, totals and centroids beside them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import triton
from torch import Tensor

from spherule.engine.cuda import coding, kernels
from spherule.engine.cuda.coding import COLUMNS, Coded, Frame
from spherule.engine.cuda.kernels import LENGTH, PROBED
from spherule.engine.geometry import Geometry, Totals
from spherule.engine.matrices import Matrix
from spherule.engine.rows import NEAREST, UNASSIGNED, Nearest, Numbers, Rows, Rule
from spherule.engine.threads import Threads

STEP_WORK = 2**37  # Multiply-adds that take as long as the launches of one step.
TABLE_VALUES = 2**26  # The most float64 values that a block of rows is widened to.
LEAST_PROGRAMS = 2048  # Fewer leave a large GPU partly idle.


class Packed(NamedTuple):
    normals: Tensor
    biases: Any  # A tensor, or 0 under the cosine.


@dataclass(frozen=True, eq=False)
class CudaRows(Rows):
    values: Tensor
    frame: Frame
    coded: Coded
    numbers: Tensor

    @classmethod
    def of(cls, values: Tensor, geometry: Geometry, threads: Threads, weights: Tensor) -> Self:
        frame = coding.frame_around(values, geometry)
        coded = coding.encode_rows(values, frame, geometry)
        bases, numbers = torch.ones_like(weights), torch.arange(len(values), device=values.device)
        if not geometry.unit_rows:
            blocks = values.split(1 + TABLE_VALUES // values.shape[1])
            bases = torch.cat([geometry.bases(block.double()) for block in blocks])
        return cls(geometry, threads, weights, bases, values, frame, coded, numbers)

    @property
    def n_columns(self) -> int:
        return int(self.values.shape[1])

    @property
    def n_values(self) -> int:
        return len(self) * self.n_columns

    def least_batch(self, n_clusters: int) -> int:
        return STEP_WORK // ((n_clusters + 256) * (self.n_columns + 64))

    def take(self, numbers: Numbers) -> Self:
        chosen = (
            torch.as_tensor(numbers, device=self.values.device)
            if isinstance(numbers, np.ndarray)
            else numbers
        )
        parts = (part[chosen].contiguous() for part in (self.numbers, self.weights, self.bases))
        return replace(self, numbers=next(parts), weights=next(parts), bases=next(parts))

    def like(self, vectors: Matrix) -> Rows:
        return self.of(vectors, self.geometry, self.threads, self.weights.new_ones(len(vectors)))

    def lengths(self) -> Tensor:
        return self.coded.notes[:, LENGTH][self.numbers]

    def vectors(self) -> Tensor:
        vectors = self.values[self.numbers].double()
        return (
            vectors / self.lengths()[:, None].clip(min=1e-300)
            if self.geometry.unit_rows
            else vectors
        )

    def pack(self, centroids: Matrix) -> Packed:
        return pack_on(self.values.device, centroids, self.geometry)

    def scan(self, packed: Packed, rule: Rule = NEAREST) -> Nearest:
        normals = coding.encode_normals(*packed, self.frame, self.coded, self.geometry)
        clusters, scores = coding.shortlist(
            self.coded, self.numbers, normals, self.threads.heartbeat
        )
        notes = self.coded.notes[self.numbers]
        if len(packed.normals) == 1:
            scores[:, 1] = scores[:, 0]  # The other is padding, and would swamp the bound.
        costs = (self.bases - notes[:, PROBED] - self.frame.bias)[:, None] - scores
        if rule.hasty:
            return self._choose_hastily(clusters, costs, rule)

        slack = coding.slack(notes, normals, scores)
        labels = clusters[:, 0].contiguous()
        close = (
            torch.nonzero(costs[:, 1] - costs[:, 0] <= 2 * slack)[:, 0]
            if len(packed.normals) > 1
            else labels[:0]
        )
        for block in close.split(1 + TABLE_VALUES // max(packed.normals.shape)):
            table = self.take(block).vectors() @ packed.normals.double().T
            labels[block] = (
                (table if self.geometry.unit_rows else table + packed.biases).argmax(1).int()
            )
            costs[block, 1] = costs[block, 0]
        return self._exactly(labels, packed, notes[:, LENGTH], costs[:, 1] - slack)

    def tally(self, labels: Tensor, n_clusters: int) -> Totals:
        return self._sum(labels, n_clusters)

    def retally(self, totals: Totals, labels: Tensor, part: slice, before: Tensor) -> Totals:
        both = torch.stack([labels[part], before])
        entries = torch.where(both[0] != both[1], both, UNASSIGNED).ravel()
        return totals + self.take(part)._sum(entries, len(totals.tallies))

    def _choose_hastily(self, clusters: Tensor, costs: Tensor, rule: Rule) -> Nearest:
        """Trust the float16 costs. A row leaves a cluster that is not among its best two."""
        seconds = torch.zeros_like(clusters, dtype=torch.bool)[:, :1]
        if rule.must_leave:
            seconds = clusters[:, :1] == rule.held[:, None]
        elif rule.masses is not None and len(rule.masses) > 1:
            shares = self.weights[:, None] / rule.masses[clusters]
            felt = costs / torch.where(
                clusters == rule.held[:, None], (1 - shares).clip(min=0.1), 1 + shares
            )
            seconds = felt[:, 1:] < felt[:, :1]
        chosen = seconds.long()
        return Nearest(clusters.gather(1, chosen)[:, 0], costs.gather(1, chosen)[:, 0], None)

    def _exactly(
        self, labels: Tensor, packed: Packed, lengths: Tensor, runners_up: Tensor
    ) -> Nearest:
        products = torch.empty_like(self.bases)
        kernels.products[(triton.cdiv(len(self), 8),)](
            self.values, self.coded.notes, self.numbers, len(self), packed.normals, labels,
            products, self.n_columns, self.geometry.unit_rows, 8, COLUMNS,
        )  # fmt: skip
        broken = ~(lengths < 1e150)
        if self.geometry.unit_rows:
            labels = torch.where(broken | (lengths == 0), UNASSIGNED, labels)
        else:
            products += packed.biases[labels]
        return Nearest(labels, (self.bases - products).masked_fill_(broken, torch.nan), runners_up)

    def _sum(self, clusters: Tensor, n_clusters: int) -> Totals:
        """Totals of the entries that `kernels.sum_entries` describes, given each one's cluster."""
        keys = clusters.short() if n_clusters < 2**15 else clusters  # Halves the radix sort.
        keys, entries = keys.sort(stable=True)
        edges = torch.searchsorted(
            keys, torch.arange(n_clusters + 1, dtype=keys.dtype, device=keys.device)
        )
        n_pieces, n_stripes = (
            triton.cdiv(LEAST_PROGRAMS, n_clusters),
            triton.cdiv(self.n_columns, 128),
        )
        sums = self.weights.new_empty((n_pieces, n_clusters, self.n_columns))
        tallies = self.weights.new_empty((n_pieces, n_clusters, 3))
        kernels.sum_entries[(n_clusters, n_pieces, n_stripes)](
            self.values, self.coded.notes, self.numbers, self.weights, self.bases, len(self),
            entries, edges, sums, tallies, self.n_columns, self.geometry.unit_rows, 8, 128,
            num_warps=2,
        )  # fmt: skip
        return Totals(sums.sum(0), tallies.sum(0))


def pack_on(device: torch.device, centroids: Any, geometry: Geometry) -> Packed:
    planes = geometry.planes(
        torch.asarray(centroids, device=device, copy=isinstance(centroids, np.ndarray) or None)
    )
    return Packed(
        planes.normals.to(getattr(torch, geometry.dtype.__name__)).contiguous(), planes.biases
    )
