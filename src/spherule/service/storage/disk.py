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
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import orjson
from numpy.typing import NDArray
from scipy import sparse

from spherule.engine.arrays import Matrix
from spherule.errors import DiskFullError, UnknownVersionError
from spherule.service.records import new_id

FORMAT_VERSION = 2  # Version 1 has the same folders. admin/startup.py updates its records.
STAGING_SECONDS = 10  # Far longer than it takes to lock a folder after making it.
# Kept free for Redis. It exits when it cannot append to its file, and then nothing can be deleted.
RESERVED_BYTES = 16 << 20
# A mapped file holds a descriptor, and a thousand small segments would use them all up.
SMALLEST_MAPPED_BYTES = 4 << 20
FULL = "The data directory's disk is full, and nothing was stored. Delete a corpus, or add room."


def versioned(content: dict[str, Any]) -> bytes:
    return orjson.dumps({"format_version": FORMAT_VERSION, **content})


def unversioned(stored: bytes, name: str | Path) -> dict[str, Any]:
    content: dict[str, Any] = orjson.loads(stored)
    version = content.pop("format_version", None)
    if version not in range(1, FORMAT_VERSION + 1):
        raise UnknownVersionError(
            f"{name} has format version {version}, and this spherule reads up to "
            f"{FORMAT_VERSION}. Run the version of spherule that wrote it."
        )
    return content


def write_manifest(folder: Path, **content: Any) -> None:
    """Describe a folder. The manifest's format version is that of every file beside it."""
    (folder / "manifest.json").write_bytes(versioned(content))


def read_manifest(folder: Path) -> dict[str, Any]:
    return unversioned((folder / "manifest.json").read_bytes(), folder.name)


@contextmanager
def staging(data_dir: Path) -> Iterator[Path]:
    """Yield an empty folder, which is removed afterwards unless it has been published."""
    folder = data_dir / "staging" / new_id("staged")
    try:
        require_room(data_dir)
        folder.mkdir(parents=True)
        with locked(folder, shared=True):
            yield folder
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(FULL) from error
        require_room(data_dir)  # NumPy reports a short write without its errno.
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def temporary() -> Iterator[Path]:
    """Like `staging`, without a data directory. Files that are mapped outlive the folder."""
    with TemporaryDirectory(prefix="spherule-") as folder:
        try:
            yield Path(folder)
        except DiskFullError:
            raise DiskFullError("The temporary folder is full. Set TMPDIR.") from None


def require_room(folder: Path, n_bytes: int = 0) -> None:
    if shutil.disk_usage(folder).free < n_bytes + RESERVED_BYTES:
        raise DiskFullError(FULL)


def sweep_staging(data_dir: Path) -> None:
    """Remove the staging folders that killed processes left behind."""
    for folder in data_dir.glob("staging/*"):
        with suppress(FileNotFoundError, BlockingIOError):
            if any(folder.iterdir()) or folder.stat().st_mtime < time.time() - STAGING_SECONDS:
                with locked(folder, wait=False):
                    shutil.rmtree(folder)


def publish(folder: Path, target: Path) -> None:
    """Move a staged folder into place, so that it survives a loss of power."""
    sync(*folder.iterdir(), folder)
    require_room(folder)
    folder.rename(target)
    sync(target.parent, target.parent.parent)


def publish_tree(folder: Path, root: Path) -> None:
    """Move every file under a staged folder to the same place under `root`."""
    staged = sorted(folder.rglob("*"))
    targets = [root / path.relative_to(folder) for path in staged]
    for path, target in zip(staged, targets, strict=True):
        if path.is_dir():
            target.mkdir(exist_ok=True)
        else:
            path.replace(target)
    sync(*targets, root)


def sync(*paths: Path) -> None:
    for path in paths:
        with _opened(path) as descriptor:
            os.fsync(descriptor)


@contextmanager
def locked(folder: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """A lock that holds across threads and processes, and that dies with its owner.

    Without `wait`, a lock that is taken raises `BlockingIOError`.
    """
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    with _opened(folder) as descriptor:
        fcntl.flock(descriptor, mode)
        yield


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    folder.mkdir(exist_ok=True)


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def create_file(path: Path) -> BinaryIO:
    return path.open("wb")


def read_file(path: Path, max_bytes: int) -> bytes:
    with path.open("rb") as file:
        return file.read(max_bytes)


def save_array(path: Path, array: NDArray[Any]) -> None:
    np.save(path, array)


def append_array(path: Path, array: NDArray[Any]) -> None:
    """Add rows to a `.npy` file. NumPy pads its header so that the row count can grow in place."""
    npy = np.lib.format
    require_room(path.parent, array.nbytes)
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


def adopt(file: Path | str, path: Path | str) -> None:
    """Give a file a second name, or copy it where the file system has no hard links."""
    try:
        os.link(file, path)
    except OSError:
        shutil.copyfile(file, path)


@contextmanager
def linked(source: Path, target: Path) -> Iterator[None]:
    """Copy a folder, by hard links where possible. An `OSError` in the block removes the copy."""
    try:
        shutil.copytree(source, target, copy_function=adopt)
        yield
    except OSError:
        shutil.rmtree(target, ignore_errors=True)
        raise


def load_array(path: Path) -> NDArray[Any]:
    is_large = path.stat().st_size >= SMALLEST_MAPPED_BYTES
    return np.asarray(np.load(path, mmap_mode="r" if is_large else None))


def append_rows(folder: Path, rows: Matrix) -> None:
    """Add dense or sparse rows to those of a folder."""
    if isinstance(rows, np.ndarray):
        append_array(folder / "vectors.npy", rows)
    else:
        append_array(folder / "values.npy", rows.data)
        append_array(folder / "indices.npy", rows.indices.astype(np.int32, copy=False))
        append_array(folder / "lengths.npy", np.diff(rows.indptr).astype(np.int32))


def load_rows(folder: Path, n_columns: int) -> Matrix:
    if (folder / "vectors.npy").exists():
        return load_array(folder / "vectors.npy")
    values, indices = load_array(folder / "values.npy"), load_array(folder / "indices.npy")
    lengths = load_array(folder / "lengths.npy")
    starts = np.zeros(len(lengths) + 1, sparse.get_index_dtype(maxval=len(values)))
    np.cumsum(lengths, out=starts[1:])
    return sparse.csr_array((values, indices, starts), shape=(len(lengths), n_columns))
