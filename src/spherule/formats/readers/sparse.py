"""Read files of sparse vectors."""

import re
import zipfile
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import io, sparse

from spherule.errors import LimitExceededError, UnreadableFileError
from spherule.formats.containers.source import Source
from spherule.formats.documents.batch import BATCH_BYTES, BATCH_ROWS
from spherule.formats.documents.vectors import MAX_SPARSE_COLUMNS
from spherule.formats.tables.builder import Batches, DocumentBuilder

# A matrix that is not stored row by row has to be loaded whole before its first row is known.
MAX_LOADED_BYTES = 1 << 30
BYTES_PER_ROW = 64
BYTES_PER_ENTRY = 16

Entries = NDArray[np.int64]  # n_entries x 3: a document and a word, counted from 0, and a count.


def are_arrays(names: list[str]) -> bool:
    return {Path(name).suffix for name in names} == {".npy"}


def read_npz(source: Source, builder: DocumentBuilder) -> Batches:
    arrays = {}
    with zipfile.ZipFile(source.path) as archive:
        for name in archive.namelist():
            path = source.copy_to_scratch(archive.open(name))
            arrays[name.removesuffix(".npy")] = np.load(path, mmap_mode="r")
    if not {"format", "shape", "data"} <= arrays.keys():
        raise UnreadableFileError(
            f"The .npz holds the arrays {', '.join(arrays)}. Save one array with numpy.save, or a "
            "sparse matrix with scipy.sparse.save_npz."
        )
    n_rows, width = arrays["shape"].tolist()
    _check_shape(n_rows, width, source)
    if arrays["format"].item() in (b"csr", "csr"):
        parts = arrays["data"], arrays["indices"], arrays["indptr"]
        matrix = sparse.csr_array(parts, (n_rows, width))
    else:
        _check_loadable(arrays["data"].size)
        matrix = sparse.load_npz(source.path)
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # SciPy's compiled code trusts every index.
    return _read_matrix(sparse.csr_array(matrix), builder)


def read_matrix_market(source: Source, builder: DocumentBuilder) -> Batches:
    """Rows are documents, unless the vocabulary's length shows that the rows are terms."""
    n_rows, width, n_entries, layout, _, symmetry = io.mminfo(source.path)
    if not n_rows * width or (symmetry != "general" and (layout == "array" or n_rows != width)):
        raise UnreadableFileError(
            f"A {symmetry} {layout} matrix of {n_rows} x {width} is not read. Save a general one."
        )
    if 2 * n_entries > source.path.stat().st_size:
        raise UnreadableFileError(
            f"The file is too short for the {n_entries:,} entries it declares."
        )
    transposed = source.terms is not None and len(source.terms) == n_rows != width
    _check_shape(*((width, n_rows) if transposed else (n_rows, width)), source)
    _check_loadable(n_entries)
    matrix = io.mmread(_with_whole_lines(source), spmatrix=False)
    matrix = matrix.T if transposed else matrix
    if isinstance(matrix, np.ndarray):
        yield builder.from_matrix(matrix)
    else:
        yield from _read_matrix(matrix.tocsr(), builder)


def _with_whole_lines(source: Source) -> Path:
    """SciPy's reader crashes the process on a null byte, or a damaged last line with no ending."""
    with source.path.open("rb") as file:
        while chunk := file.read(BATCH_BYTES):
            if b"\0" in chunk:
                raise UnreadableFileError("The matrix holds a null byte, so it is damaged.")
            is_ended = chunk.endswith(b"\n")
        if is_ended:
            return source.path
        file.seek(0)
        path = source.copy_to_scratch(file)
    with path.open("ab") as copy:
        copy.write(b"\n")
    return path


def read_uci(source: Source, builder: DocumentBuilder) -> Batches:
    """Three lines count the documents, words and entries; the rest are `document word count`."""
    with source.path.open("rb") as file:
        n_rows, width, n_declared = (int(file.readline()) for _ in range(3))
    _check_shape(n_rows, width, source)
    pending, n_entries = np.empty((0, 3), np.int64), 0
    for lines, numbers in source.line_batches():
        n_header = sum(number <= 3 for number in numbers[:3])
        entries = _parse_entries(lines[n_header:], numbers[n_header:], (n_rows, width))
        if (early := entries[:, 0] < builder.n_rows).any():
            line = numbers[n_header + early.argmax()]
            raise UnreadableFileError(f"Line {line} is out of order. Sort the lines by document.")
        n_entries += len(entries)
        pending = np.vstack([pending, entries])
        last = int(pending[:, 0].max())  # The next lines may go on with this document.
        yield from _read_entries(pending[pending[:, 0] < last], last, width, builder)
        pending = pending[pending[:, 0] == last]
    if n_entries != n_declared:
        raise UnreadableFileError(f"Line 3 declares {n_declared} entries, but {n_entries} follow.")
    yield from _read_entries(pending, n_rows, width, builder)


def read_svmlight(source: Source, builder: DocumentBuilder) -> Batches:
    """Each line is `label index:value ...`. Indices stay as written, and the label is metadata."""
    builder.form = "documents"
    for lines, numbers in source.line_batches():
        content = {n: line.partition(b"#")[0] for n, line in zip(numbers, lines, strict=True)}
        numbers = [number for number in numbers if content[number]]
        if numbers:
            labels, vectors = zip(*(_parse_svmlight(content[n], n) for n in numbers), strict=True)
            columns = {"sparse": list(vectors), "label": list(labels)}
            yield builder.from_table(columns, builder.locator(numbers))


def _parse_svmlight(line: bytes, number: int) -> tuple[str, dict[str, Sequence[float]]]:
    label, *entries = line.split()
    if b":" in label:
        label, entries = b"", [label, *entries]
    try:
        pairs = [entry.split(b":") for entry in entries if not entry.startswith(b"qid:")]
        indices, values = [int(index) for index, _ in pairs], [float(value) for _, value in pairs]
        return label.decode(), {"indices": indices, "values": values}
    except ValueError:
        raise UnreadableFileError(f"Line {number} is not `label index:value ...`.") from None


def _parse_entries(lines: list[bytes], numbers: list[int], shape: tuple[int, int]) -> Entries:
    try:
        entries = np.loadtxt(lines, np.int64, comments=None).reshape(len(lines), 3) - (1, 1, 0)
        broken = ((entries[:, :2] < 0) | (entries[:, :2] >= shape)).any(axis=1)
    except ValueError:
        broken = np.array([not re.fullmatch(rb"\d+\s+\d+\s+\d+", line) for line in lines])
        if not broken.any():
            raise
    if broken.any():
        raise UnreadableFileError(
            f"Line {numbers[broken.argmax()]} is not `document word count`, with a document from 1 "
            f"to {shape[0]} and a word from 1 to {shape[1]}."
        )
    return entries


def _read_entries(entries: Entries, stop: int, width: int, builder: DocumentBuilder) -> Batches:
    """Yield the documents from the next one up to `stop`, including those without entries."""
    rows, columns, counts = entries.T
    first = builder.n_rows
    matrix = sparse.csr_array((counts, (rows - first, columns)), (stop - first, width))
    return _read_matrix(matrix, builder)


def _read_matrix(matrix: sparse.csr_array, builder: DocumentBuilder) -> Batches:
    by_rows = [*range(0, matrix.shape[0], BATCH_ROWS), matrix.shape[0]]
    by_entries = np.searchsorted(matrix.indptr, range(0, matrix.nnz, BATCH_BYTES // 8))
    for start, stop in pairwise(np.union1d(by_entries, by_rows).astype(int)):
        yield builder.from_matrix(matrix[start:stop])


def _check_shape(n_rows: int, width: int, source: Source) -> None:
    if width > MAX_SPARSE_COLUMNS or n_rows * BYTES_PER_ROW > source.max_unpacked_bytes:
        raise LimitExceededError(
            f"The file declares {n_rows:,} rows of {width:,} columns. The limit for its size is "
            f"{source.max_unpacked_bytes // BYTES_PER_ROW:,} rows of {MAX_SPARSE_COLUMNS:,}."
        )
    if source.terms is not None and len(source.terms) != width:
        raise UnreadableFileError(
            f"The vocabulary has {len(source.terms)} terms for {width} columns."
        )


def _check_loadable(n_entries: int) -> None:
    if n_entries * BYTES_PER_ENTRY > MAX_LOADED_BYTES:
        raise LimitExceededError(
            f"The matrix has {n_entries:,} entries; the limit in this form is "
            f"{MAX_LOADED_BYTES // BYTES_PER_ENTRY:,}. Save it as CSR with scipy.sparse.save_npz."
        )
