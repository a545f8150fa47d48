"""The data directory: folders of immutable files, written in staging and then moved into place."""

import errno
import fcntl
import io
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from scipy import sparse

from spherule.errors import DiskFullError, UnknownVersionError
from spherule.service.records import new_id

FORMAT_VERSION = 1
STAGING_SECONDS = 24 * 3600
# A mapping holds a file descriptor open, which a thousand small segments would run out of.
SMALLEST_MAPPED_BYTES = 4 << 20


def versioned(content: dict[str, Any]) -> bytes:
    return orjson.dumps({"format_version": FORMAT_VERSION, **content})


def unversioned(stored: bytes, name: object) -> dict[str, Any]:
    content: dict[str, Any] = orjson.loads(stored)
    version = content.pop("format_version", None)
    if version != FORMAT_VERSION:
        raise UnknownVersionError(
            f"{name} has format version {version}, and this spherule reads {FORMAT_VERSION}. "
            "Run the version of spherule that wrote it."
        )
    return content


def write_manifest(folder: Path, **content: Any) -> None:
    """Describe a folder. The manifest's format version is that of every file beside it."""
    (folder / "manifest.json").write_bytes(versioned(content))


def read_manifest(folder: Path) -> dict[str, Any]:
    return unversioned((folder / "manifest.json").read_bytes(), folder.name)


@contextmanager
def staging(data_dir: Path) -> Iterator[Path]:
    """Lend an empty folder, which is removed afterwards unless it has been published."""
    folder = data_dir / "staging" / new_id("staged")
    try:
        folder.mkdir(parents=True)
        yield folder
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise DiskFullError("The data directory's disk is full. Free some of it.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sweep_staging(data_dir: Path) -> None:
    """Remove what killed processes left behind."""
    for folder in data_dir.glob("staging/*"):
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < time.time() - STAGING_SECONDS:
                shutil.rmtree(folder)


def publish(folder: Path, target: Path) -> None:
    """Move a staged folder into place, so that it survives a loss of power."""
    sync(*folder.iterdir(), folder)
    target.parent.mkdir(exist_ok=True)
    folder.rename(target)
    sync(target.parent, target.parent.parent)


def sync(*paths: Path) -> None:
    for path in paths:
        with _opened(path) as descriptor:
            os.fsync(descriptor)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait for a lock that holds across threads and processes, and that dies with its owner."""
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def append_array(path: Path, array: NDArray[Any]) -> None:
    """Add rows to a `.npy` file. NumPy pads its header so that the row count can grow in place."""
    npy = np.lib.format
    if not path.exists():
        np.save(path, array[:0])
    with path.open("r+b") as file:
        npy.read_magic(file)
        (n_rows, *others), _, dtype = npy.read_array_header_1_0(file)
        file.seek(0, io.SEEK_END)
        file.write(np.ascontiguousarray(array, dtype).data)
        file.seek(0)
        shape = (n_rows + len(array), *others)
        npy.write_array_header_1_0(
            file, {"descr": dtype.str, "fortran_order": False, "shape": shape}
        )


def load_array(path: Path) -> NDArray[Any]:
    is_large = path.stat().st_size >= SMALLEST_MAPPED_BYTES
    return np.asarray(np.load(path, mmap_mode="r" if is_large else None))


def append_rows(folder: Path, rows: Any) -> None:
    """Add dense or sparse rows to those of a folder."""
    if sparse.issparse(rows):
        append_array(folder / "values.npy", rows.data)
        append_array(folder / "indices.npy", rows.indices.astype(np.int32, copy=False))
        append_array(folder / "lengths.npy", np.diff(rows.indptr).astype(np.int32))
    else:
        append_array(folder / "vectors.npy", rows)


def load_rows(folder: Path, n_columns: int) -> Any:
    if (folder / "vectors.npy").exists():
        return load_array(folder / "vectors.npy")
    values, indices = load_array(folder / "values.npy"), load_array(folder / "indices.npy")
    lengths = load_array(folder / "lengths.npy")
    starts = np.zeros(len(lengths) + 1, sparse.get_index_dtype(maxval=len(values)))
    np.cumsum(lengths, out=starts[1:])
    return sparse.csr_array((values, indices, starts), shape=(len(lengths), n_columns))
