"""`Index`: top-K search by inner product or cosine that meets a stated recall."""

import numbers
import zlib
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
from scipy import sparse

from spherule.engine.arrays import Dense, Mask, Matrix
from spherule.engine.geometry import GEOMETRIES
from spherule.engine.monitor import Listener, Monitor
from spherule.engine.options import FitOptions
from spherule.engine.rows.inputs import MatrixLike, check_matrix, require_finite, rows_of
from spherule.engine.search import folder
from spherule.engine.search.calibration import DEPTHS, RECALLS
from spherule.engine.search.cells import CodedCells
from spherule.engine.search.dense import MAX_FLAT_ROWS, DenseIndex
from spherule.engine.search.folder import Saved, SparseRows
from spherule.engine.search.postings import Postings
from spherule.engine.search.request import Exclude, Request, request_for
from spherule.engine.search.top_k import Hits, empty_heaps, hits_of
from spherule.engine.simd.codes import LAYOUT, MAX_COLUMNS
from spherule.engine.simd.threads import Threads
from spherule.errors import InvalidOptionError, InvalidRowsError, LimitExceededError

Score = Literal["inner_product", "cosine"]
SCORES = get_args(Score)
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
        rows: MatrixLike,
        *,
        sample_queries: MatrixLike | None = None,
        random_state: int | None = 0,
        n_threads: int | None = None,
        on_progress: Listener | None = None,
    ) -> Self:
        """Index a dense or sparse matrix, and measure the work that each recall takes.

        Give `sample_queries` where queries differ from the rows. `on_progress` may raise to cancel.
        """
        FitOptions.of(random_state=random_state or 0)  # Refuses a bad seed as a fit would.
        monitor = Monitor(on_progress)
        threads, rows = Threads(n_threads, monitor.heartbeat), check_matrix(rows)
        if rows.shape[0] > MAX_ROWS:
            raise LimitExceededError(f"An index holds at most {MAX_ROWS:,} rows. Split them.")
        lengths = rows_of(rows, GEOMETRIES["cosine"], threads).lengths()
        require_finite(lengths)
        if sparse.issparse(rows):
            return cls(rows, Postings.of(rows))
        samples = None if sample_queries is None else _check_samples(rows, sample_queries)
        if rows.shape[1] > MAX_COLUMNS or not len(rows):
            return cls(rows, DenseIndex())
        if np.count_nonzero(lengths) <= MAX_FLAT_ROWS:
            return cls(rows, DenseIndex(CodedCells.flat(rows, np.arange(len(rows)), threads)))
        rng = np.random.default_rng(random_state)
        return cls(rows, DenseIndex.calibrated(rows, lengths, samples, rng, threads, monitor))

    def search(
        self,
        queries: MatrixLike,
        top_k: int = 10,
        *,
        recall: float = 0.95,
        score: str = "inner_product",
        mask: Mask | None = None,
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
        return self._answer(request, recall, Threads(n_threads))

    @property
    def curve(self) -> list[dict[str, Any]]:
        """For each `score`, `top_k` and `asked` recall: the `recall` that was measured, and the
        share of the rows `scanned`. It is empty where every search is exact."""
        return [
            {
                "score": score,
                "top_k": top_k,
                "asked": asked,
                "recall": round(tuning.recalls.item(row, column), 4),
                "scanned": round(tuning.scanned.item(row, column), 5),
            }
            for score in SCORES
            if (tuning := getattr(self.structure, score, None))
            for row, top_k in enumerate(DEPTHS)
            for column, asked in enumerate(RECALLS)
        ]

    @property
    def nbytes(self) -> int:
        """The memory that the index takes in addition to its rows."""
        return folder.count_bytes(self.structure)

    def save(self, path: str | PathLike[str], *, with_rows: bool = True) -> None:
        """Write a folder. Without the rows, `load` must be given them."""
        rows: Dense | SparseRows = self.rows
        if not isinstance(self.rows, np.ndarray):
            rows = SparseRows(self.rows.data, self.rows.indices, self.rows.indptr)
        identity = list(self.rows.shape), _checksum(self.rows)
        saved = Saved(self.structure, LAYOUT.feature, *identity, rows if with_rows else None)
        folder.write(Path(path), saved)

    @classmethod
    def load(cls, path: str | PathLike[str], *, rows: MatrixLike | None = None) -> Self:
        """Map a saved index into memory, where all processes that load it share it."""
        saved = folder.read(Path(path))
        if rows is None and saved.rows is None:
            raise InvalidRowsError(f"The index in {path} was saved without its rows. Give `rows`.")
        if rows is None and isinstance(rows := saved.rows, SparseRows):
            rows = sparse.csr_array(tuple(rows), shape=tuple(saved.shape))
        rows, structure = check_matrix(rows), saved.structure
        if list(rows.shape) != saved.shape or _checksum(rows) != saved.checksum:
            raise InvalidRowsError(
                f"These are not the {saved.shape[0]} x {saved.shape[1]} rows that the index in "
                f"{path} was built on. Give those, or build another index."
            )
        if isinstance(structure, DenseIndex) and saved.layout != LAYOUT.feature:
            structure = structure.for_this_processor()
        return cls(rows, structure)

    def __repr__(self) -> str:
        return f"<Index of {self.rows.shape[0]:,} x {self.rows.shape[1]:,} rows>"

    def _answer(self, request: Request, recall: float, threads: Threads) -> Hits:
        heaps = empty_heaps(len(request.lengths), request.top_k)
        if heaps.size and isinstance(self.structure, DenseIndex):
            self.structure.search(self.rows, request, recall, threads, heaps)
        elif heaps.size and isinstance(self.structure, Postings):
            self.structure.search(request, threads, heaps)
        return hits_of(heaps)


def search_exactly(
    rows: Matrix,
    queries: MatrixLike,
    top_k: int,
    *,
    cosine: bool = False,
    mask: Mask | None = None,
    exclude: Exclude | None = None,
    n_threads: int | None = None,
) -> Hits:
    """Search rows that have no index. The hits are those of `Index.search` at a recall of 1."""
    rows, threads = check_matrix(rows), Threads(n_threads)
    request = request_for(rows, queries, top_k, cosine, mask, exclude)
    if isinstance(rows, np.ndarray):
        return Index(rows, DenseIndex())._answer(request, 1, threads)
    wanted: sparse.csr_array = request.queries
    return Index(rows, Postings.of(rows, wanted.indices))._answer(request, 1, threads)


def _check_samples(rows: Matrix, sample_queries: MatrixLike) -> Dense:
    try:
        queries = request_for(rows, sample_queries, 1, cosine=False).queries
    except InvalidRowsError as error:
        raise InvalidRowsError(f"sample_queries cannot be used. {error}") from None
    if not queries.any():
        raise InvalidRowsError("sample_queries holds no query that is not all zeros.")
    return queries[queries.any(axis=1)]


def _checksum(rows: Matrix) -> int:
    """A checksum of a few values, which tells rows apart without reading a whole mapped file."""
    values = rows.reshape(-1) if isinstance(rows, np.ndarray) else rows.data
    return zlib.crc32(values[:: 1 + len(values) // 251].astype(np.float64).tobytes())


def warm_up() -> None:
    """Compile or load the kernels that float32 rows need. Starts no thread."""
    rows = np.random.default_rng(0).random((256, 8), np.float32)
    for matrix in (rows, sparse.csr_array(rows)):
        Index.build(matrix, n_threads=1).search(rows[:1], n_threads=1)
        search_exactly(matrix, rows[:1], 1, n_threads=1)
    rng, lengths = np.random.default_rng(0), np.linalg.norm(rows.astype(np.float64), axis=1)
    DenseIndex.calibrated(check_matrix(rows), lengths, None, rng, Threads(1), Monitor())
