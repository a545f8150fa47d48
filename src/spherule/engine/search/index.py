"""`Index`: top-K search by inner product or cosine that meets a stated recall."""

import numbers
import zlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.geometry import GEOMETRIES
from spherule.engine.matrices import Matrix
from spherule.engine.monitor import Listener, Monitor
from spherule.engine.options import FitOptions
from spherule.engine.rows.inputs import require_finite, rows_of, tidy
from spherule.engine.search import folder
from spherule.engine.search.coded import LAYOUT, Coded
from spherule.engine.search.dense import SCORES, DenseIndex
from spherule.engine.search.exact import search_exactly
from spherule.engine.search.folder import Saved, SparseRows
from spherule.engine.search.postings import Postings
from spherule.engine.search.ranks import Hits, hits_of, vacant_ranks
from spherule.engine.search.request import Exclude, request_for
from spherule.engine.simd.threads import Threads
from spherule.errors import InvalidOptionError, InvalidRowsError, LimitExceededError

MAX_ROWS = 2**31 - 1


@dataclass(frozen=True, eq=False, repr=False)
class Index:
    """Finds the rows that score highest against a query. It is immutable and thread-safe.

    It keeps a reference to the rows and no copy, so they must not change.
    """

    rows: Matrix
    structure: DenseIndex | Postings

    @classmethod
    def build(
        cls,
        rows: Any,
        *,
        sample_queries: Any = None,
        random_state: int | None = 0,
        n_threads: int | None = None,
        on_progress: Listener | None = None,
    ) -> Self:
        """Index a dense or sparse matrix, and measure the work that each recall takes.

        Give `sample_queries` where queries differ from the rows. `on_progress` may raise to cancel.
        """
        FitOptions.of(random_state=random_state or 0)
        monitor = Monitor(on_progress)
        threads, rows = Threads(n_threads, monitor.heartbeat), tidy(rows)
        if rows.shape[0] > MAX_ROWS:
            raise LimitExceededError(f"An index holds at most {MAX_ROWS:,} rows. Split them.")
        lengths = rows_of(rows, GEOMETRIES["cosine"], threads).lengths()
        require_finite(lengths)
        if sparse.issparse(rows):
            return cls(rows, Postings.of(rows))
        samples = None if sample_queries is None else _usable(rows, sample_queries)
        rng = np.random.default_rng(random_state)
        return cls(rows, DenseIndex.of(rows, lengths, samples, rng, threads, monitor))

    def search(
        self,
        queries: Any,
        top_k: int = 10,
        *,
        recall: float = 0.95,
        score: str = "inner_product",
        mask: NDArray[np.bool_] | None = None,
        exclude: Exclude | None = None,
        n_threads: int | None = None,
    ) -> Hits:
        """Each query's best scores and their row numbers, best first, ties to the lowest row.

        Scores are rounded to float32 before they are ranked, whatever the rows' type. On average
        over queries, at least the share `recall` of the true best rows is found, and 1 is exact.
        Only rows where `mask` is true compete, and both arrays have min(top_k, those rows) columns.
        `exclude` has, for each query, the rows that it must not find; a query that this leaves
        short ends in row -1 with the score -inf.
        """
        if not (isinstance(recall, float | numbers.Real) and 0 < recall <= 1):
            raise InvalidOptionError(f"recall must be above 0 and at most 1, not {recall!r}.")
        if score not in SCORES:
            raise InvalidOptionError(f"score must be one of {', '.join(SCORES)}, not {score!r}.")
        request = request_for(self.rows, queries, top_k, score == "cosine", mask, exclude)
        threads, ranks = Threads(n_threads), vacant_ranks(len(request.lengths), request.top_k)
        if ranks.size:
            self.structure.search(self.rows, request, recall, threads, ranks)
        return hits_of(ranks)

    @property
    def curve(self) -> list[dict[str, Any]]:
        """For each `score`, `top_k` and `asked` recall: the `recall` that was measured, and the
        share of the rows `scanned`. It is empty where every search is exact."""
        return self.structure.curve()

    @property
    def nbytes(self) -> int:
        """What the index adds to its rows."""
        return sum(array.nbytes for array in folder.arrays_in(self.structure))

    def save(self, path: str | PathLike[str], *, with_rows: bool = True) -> None:
        """Write a folder. Without the rows, `load` must be given them."""
        rows = self.rows
        if sparse.issparse(rows):
            rows = SparseRows(rows.data, rows.indices, rows.indptr)
        marks = list(self.rows.shape), _checksum(self.rows)
        saved = Saved(self.structure, LAYOUT.feature, *marks, rows if with_rows else None)
        folder.write(Path(path), saved)

    @classmethod
    def load(cls, path: str | PathLike[str], *, rows: Any = None) -> Self:
        """Map a saved index into memory, where all processes that load it share it."""
        saved = folder.read(Path(path))
        if rows is None and saved.rows is None:
            raise InvalidRowsError(f"The index in {path} was saved without its rows. Give `rows`.")
        if rows is None and isinstance(rows := saved.rows, SparseRows):
            rows = sparse.csr_array(tuple(rows), shape=tuple(saved.shape))
        rows, structure = tidy(rows), saved.structure
        if list(rows.shape) != saved.shape or _checksum(rows) != saved.checksum:
            raise InvalidRowsError(
                f"These are not the {saved.shape[0]} x {saved.shape[1]} rows that the index in "
                f"{path} was built on. Give those, or build another index."
            )
        return cls(rows, structure if saved.layout == LAYOUT.feature else _adapted(structure))

    def __repr__(self) -> str:
        return f"<Index of {self.rows.shape[0]:,} x {self.rows.shape[1]:,} rows>"


def _usable(rows: Matrix, sample_queries: Any) -> NDArray[np.float64]:
    try:
        queries = request_for(rows, sample_queries, 1, cosine=False).queries
    except InvalidRowsError as error:
        raise InvalidRowsError(f"sample_queries cannot be used. {error}") from None
    if not queries.any():
        raise InvalidRowsError("sample_queries holds no query that is not all zeros.")
    return queries[queries.any(axis=1)]


def _checksum(rows: Matrix) -> int:
    """Of a few values, enough to tell other rows apart without reading a whole mapped file."""
    values = rows.data if sparse.issparse(rows) else rows.reshape(-1)
    return zlib.crc32(values[:: 1 + len(values) // 251].astype(np.float64).tobytes())


def _adapted(value: Any) -> Any:
    if isinstance(value, Coded):
        return value.for_this_processor()
    return type(value)(*map(_adapted, value)) if isinstance(value, tuple) else value


def warm_up() -> None:
    """Compile or load the kernels that float32 rows need. Starts no thread."""
    rows = np.random.default_rng(0).random((256, 8), np.float32)
    for matrix in (rows, sparse.csr_array(rows)):
        Index.build(matrix, n_threads=1).search(rows[:1], n_threads=1)
        search_exactly(matrix, rows[:1], 1, n_threads=1)
    rng, lengths = np.random.default_rng(0), np.linalg.norm(rows.astype(np.float64), axis=1)
    DenseIndex.calibrated(tidy(rows), lengths, None, rng, Threads(1), Monitor())
