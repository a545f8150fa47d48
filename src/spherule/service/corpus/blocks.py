"""A corpus's rows as a few blocks: matrices whose rows carry their numbers in the corpus."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import sparse

from spherule.engine.arrays import Mask, Matrix, RowNumbers
from spherule.engine.search import Index
from spherule.service.storage import disk
from spherule.service.storage.origins import Origin

NO_ROWS = np.empty(0, np.int64)
SMALL_BLOCK_VALUES = 1 << 20
COPIED_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class Block:
    numbers: RowNumbers
    """The numbers ascend, within a block and from one block to the next."""
    rows: Matrix
    name: str | None = None
    """Its folder, unless it is only in memory."""
    index: Index | None = None
    origin: Origin | None = None
    """The file that `rows` maps, if it is outside the data directory."""

    @classmethod
    def load(cls, folder: Path) -> "Block":
        manifest, numbers = disk.read_manifest(folder), disk.load_array(folder / "numbers.npy")
        if not manifest.get("origin"):
            return cls(numbers, disk.load_rows(folder, manifest["n_columns"]), folder.name)
        origin = Origin(*manifest["origin"])
        origin.require_unchanged()
        return cls(numbers, disk.load_array(Path(origin.path)), folder.name, origin=origin)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def is_small(self) -> bool:
        return self.index is None and not self.origin and self.rows.size < SMALL_BLOCK_VALUES

    def positions_of(self, numbers: RowNumbers) -> RowNumbers:
        """The positions in this block of the numbered rows, skipping any that it lacks."""
        positions = np.searchsorted(self.numbers, numbers).clip(max=len(self) - 1)
        return positions[self.numbers[positions] == numbers]

    def at(self, positions: RowNumbers) -> "Block":
        """The rows at ascending positions. Nothing is copied if they are the whole block."""
        require_unchanged([self])
        is_whole = len(positions) == len(self)
        return self if is_whole else Block(self.numbers[positions], self.rows[positions])

    def in_parts(self) -> Iterator["Block"]:
        """Cut the block into views that are each small enough to copy."""
        return self.cut(1 + (self.rows.size + len(self)) // COPIED_VALUES)

    def cut(self, n_parts: int) -> Iterator["Block"]:
        """Cut the block into views of equal length. Stored indexes rely on where the cuts fall."""
        for number in range(n_parts):
            span = slice(len(self) * number // n_parts, len(self) * (number + 1) // n_parts)
            yield replace(self, numbers=self.numbers[span], rows=_view(self.rows, span))


def require_unchanged(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if block.origin:
            block.origin.require_unchanged()


def joined(blocks: Sequence[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    numbers = np.concatenate([block.numbers for block in blocks])
    return Block(numbers, stacked([block.rows for block in blocks]))


def stacked(matrices: Sequence[Matrix]) -> Matrix:
    if not sparse.issparse(matrices[0]):
        return np.vstack(matrices)
    n_columns = max(rows.shape[1] for rows in matrices)
    return sparse.vstack([widened(rows, n_columns) for rows in matrices], "csr")


def extended(blocks: Sequence[Block], later: Iterable[Block]) -> tuple[Block, ...]:
    """Append blocks, joining small neighbours, so that many small writes leave few blocks."""
    groups, n_values = [[block] for block in blocks], blocks[-1].rows.size if blocks else 0
    for block in filter(len, later):
        if block.is_small and groups and groups[-1][0].is_small and n_values < SMALL_BLOCK_VALUES:
            groups[-1].append(block)
            n_values += block.rows.size
        else:
            groups.append([block])
            n_values = block.rows.size
    return tuple(map(joined, groups))


def located(blocks: Sequence[Block], numbers: RowNumbers) -> Iterator[tuple[Block, RowNumbers]]:
    """Each block that holds any of the ascending row numbers, with their positions in it."""
    for block in filter(len, blocks):
        start, stop = np.searchsorted(numbers, (block.numbers[0], block.numbers[-1] + 1))
        if len(positions := block.positions_of(numbers[start:stop])):
            yield block, positions


def pieces(blocks: Sequence[Block], numbers: RowNumbers) -> Iterator[Block]:
    return (block.at(positions) for block, positions in located(blocks, numbers))


def take(blocks: Sequence[Block], numbers: RowNumbers) -> Matrix:
    """The rows with these ascending numbers, as one matrix."""
    return joined(list(pieces(blocks, numbers))).rows


def save(folder: Path, blocks: Iterable[Block], live: Mask) -> None:
    """Write the live rows into a folder, for `Block.load` to open."""
    disk.make_folder(folder)
    disk.write_manifest(folder, n_columns=write_live(folder, blocks, live))


def write_live(folder: Path, blocks: Iterable[Block], live: Mask) -> int:
    """Copy the live rows into a folder, a part at a time. Return the number of columns."""
    n_columns = 0
    for block in blocks:
        for part in block.in_parts():
            piece = part.at(np.flatnonzero(live[part.numbers]))
            disk.append_array(folder / "numbers.npy", piece.numbers)
            disk.append_rows(folder, piece.rows)
        require_unchanged([block])
        n_columns = max(n_columns, block.rows.shape[1])
    return n_columns


def _view(rows: Matrix, span: slice) -> Matrix:
    if isinstance(rows, np.ndarray):
        return rows[span]
    starts = rows.indptr[span.start : span.stop + 1]
    # SciPy copies a small view of a large array, but not an array made anew over the same memory.
    parts = (np.asarray(whole[starts[0] : starts[-1]].data) for whole in (rows.data, rows.indices))
    return sparse.csr_array((*parts, starts - starts[0]), (len(starts) - 1, rows.shape[1]))


def widened(rows: sparse.csr_array, n_columns: int) -> sparse.csr_array:
    """Sparse rows with more columns, all empty. Nothing is copied."""
    if rows.shape[1] == n_columns:
        return rows
    return sparse.csr_array((rows.data, rows.indices, rows.indptr), (rows.shape[0], n_columns))
