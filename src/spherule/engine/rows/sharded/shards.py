"""A matrix given as blocks of rows, which are never all in one memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from spherule.engine.arrays import Matrix, RowArrays
from spherule.engine.matrices import is_sparse, of_same_kind
from spherule.engine.rows.inputs import MatrixLike, check_matrix
from spherule.engine.rows.parts import LocalParts, Parts
from spherule.engine.rows.sharded.spool import spool
from spherule.engine.simd.threads import Heartbeat, Threads
from spherule.errors import InvalidRowsError

if TYPE_CHECKING:
    from distributed import Client

Block: TypeAlias = MatrixLike | Callable[[], MatrixLike]

MEMORY_BUDGET = 2**30  # Bytes. A gathered sample takes up to half, and a block up to an eighth.
BYTES_PER_ROW = 64  # What a fit in memory keeps beside the values.


@dataclass(frozen=True, eq=False)
class Shards:
    """Use `Shards.of`. A fit shards a Dask array or a large mapped file by itself."""

    parts: Parts  # Each is a matrix from `check_matrix`.
    sizes: tuple[int, ...]
    blank: Matrix  # Has the shards' kind and columns, and their widest type, but no rows.
    size: int  # The values stored, as NumPy and SciPy count them.
    budget: int  # The bytes that a fit may fill with rows.
    scratch: Path | None = None  # The folder for labels, if not the system's temporary one.

    @classmethod
    def of(
        cls,
        blocks: Sequence[Block],
        client: "Client | None" = None,
        heartbeat: Heartbeat = lambda: None,
    ) -> Self:
        """Blocks are dense or sparse matrices, or functions that read one.

        Without a `client`, a block is read again for each pass. With a Dask `client` it is
        read once, by a worker that then keeps it.
        """
        if client is not None:
            from spherule.engine.rows.sharded.cluster import ClusterParts

            futures = client.map(_read, list(blocks), pure=False)
            return cls.over(ClusterParts(client, futures), heartbeat)
        pieces = [piece for block in blocks for piece in _pieces(block)]
        return cls.over(LocalParts([partial(_read, piece) for piece in pieces]), heartbeat)

    @classmethod
    def over(cls, parts: Parts, heartbeat: Heartbeat) -> Self:
        described = parts.gather(_describe, heartbeat=heartbeat)
        kinds = {(is_sparse(blank), blank.shape[1]) for _, blank, _ in described}
        if len(kinds) != 1:
            found = (
                f"{'sparse' if kind else 'dense'} with {n} columns" for kind, n in sorted(kinds)
            )
            raise InvalidRowsError(
                f"Shards must be of one kind and width, not: {', '.join(found) or 'none'}."
            )
        sizes, blanks, n_values = zip(*described, strict=True)
        widest = max(blanks, key=lambda blank: blank.dtype.itemsize)
        return cls(parts, sizes, widest, sum(n_values), MEMORY_BUDGET)

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes), self.blank.shape[1]


RowsLike: TypeAlias = MatrixLike | Shards  # A Dask array counts as array-like.


def is_sharded(given: RowsLike) -> bool:
    """Whether to read this a block at a time: shards, a Dask array, or a large mapped file."""
    if isinstance(given, np.memmap) and given.ndim == 2:
        usable = given.dtype in (np.float32, np.float64) and given.flags.c_contiguous
        return BYTES_PER_ROW * len(given) + (0 if usable else 8 * given.size) > MEMORY_BUDGET
    is_dask_array = hasattr(given, "__dask_graph__") and hasattr(given, "chunks")
    return isinstance(given, Shards) or is_dask_array


def check_rows(given: RowsLike, threads: Threads) -> Matrix | Shards:
    """As `check_matrix`, except that input which `is_sharded` becomes `Shards`."""
    if isinstance(given, Shards):
        return given
    if not is_sharded(given):
        return check_matrix(given, threads)
    if isinstance(given, np.ndarray):
        return Shards.of([given], None, threads.heartbeat)
    return _of_dask(given, threads.heartbeat)


def check_rows_like(given: RowsLike, like: Matrix, threads: Threads) -> Matrix | Shards:
    """As `check_rows`, with the rows converted to CSR or dense to match `like`."""
    matrix = check_rows(given, threads)
    if not isinstance(matrix, Shards):
        return of_same_kind(matrix, like)
    if is_sparse(matrix.blank) == is_sparse(like):
        return matrix
    convert = partial(of_same_kind, like=like[:0])
    return replace(matrix, parts=matrix.parts.derive(convert), blank=convert(matrix.blank))


def per_row(
    matrix: Matrix | Shards, measure: Callable[[Matrix], RowArrays], heartbeat: Heartbeat
) -> RowArrays:
    """The arrays that `measure` would give for the whole matrix, each with one value a row."""
    if not isinstance(matrix, Shards):
        return measure(matrix)
    return spool(matrix.parts.stream(measure, heartbeat=heartbeat), matrix.scratch)


def parts_of(matrix: Matrix | Shards) -> Parts:
    return matrix.parts if isinstance(matrix, Shards) else LocalParts.holding(matrix)


def sample_of(matrix: Matrix | Shards) -> Matrix:
    """A matrix with the kind, columns and type of these rows. It may have no rows."""
    return matrix.blank if isinstance(matrix, Shards) else matrix


def _of_dask(array: Any, heartbeat: Heartbeat) -> Shards:
    from dask.delayed import delayed
    from distributed import Client

    from spherule.engine.rows.sharded.cluster import ClusterParts

    if array.ndim != 2:
        raise InvalidRowsError(f"Rows must form a 2-d array, not one of shape {array.shape}.")
    blocks = (array if array.numblocks[1] == 1 else array.rechunk({1: -1})).to_delayed().ravel()
    try:
        client = Client.current()
    except ValueError:  # There is no cluster, so the blocks are computed here, one at a time.
        return Shards.of([block.compute for block in blocks], None, heartbeat)
    futures = client.compute([delayed(check_matrix)(block) for block in blocks])
    return Shards.over(ClusterParts(client, futures), heartbeat)


def _pieces(block: Block) -> list[Block]:
    """Cut a block into pieces that each take at most an eighth of the budget."""
    if callable(block):
        return [block]
    matrix: Matrix = block if hasattr(block, "shape") else check_matrix(block)
    n_rows = matrix.shape[0]
    n_pieces = 1 + 8 * (4 * matrix.size + BYTES_PER_ROW * n_rows) // MEMORY_BUDGET
    if n_pieces == 1:
        return [matrix]
    size = -(-n_rows // n_pieces)
    return [partial(matrix.__getitem__, slice(at, at + size)) for at in range(0, n_rows, size)]


def _read(block: Block) -> Matrix:
    return check_matrix(block() if callable(block) else block)


def _describe(matrix: Matrix) -> tuple[int, Matrix, int]:
    return matrix.shape[0], matrix[:0].copy(), int(matrix.size)
