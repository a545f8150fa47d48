"""Files outside the data directory: which may be imported, and whether one has changed since."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spherule.errors import ForbiddenError, InvalidOptionError, SourceChangedError

SUFFIXES = (".npy", ".parquet")


class Origin(NamedTuple):
    """A file that a corpus reads in place."""

    path: str
    n_bytes: int
    modified_ns: int
    changed_ns: int  # A program can set the modification time back, but not the change time.

    @classmethod
    def of(cls, path: Path | str) -> "Origin":
        status = Path(path).stat()
        return cls(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def require_unchanged(self) -> None:
        with suppress(OSError):
            if Origin.of(self.path) == self:
                return
        raise SourceChangedError(
            f"{self.path} has changed or gone since its corpus was registered. Delete the corpus, "
            "and register the source again."
        )


def find_shards(names: Sequence[str], roots: Sequence[Path]) -> list[Path]:
    """Resolve names under the import roots. A folder stands for all its shards, sorted by name."""
    if not roots:
        raise ForbiddenError(
            "This service imports from nowhere. Upload the file, or have its operator list a "
            "folder in SPHERULE_IMPORT_ROOTS."
        )
    roots, shards = [root.resolve() for root in roots], []
    for name in names:
        if "\0" in name:
            raise InvalidOptionError("source: A path cannot hold a null character.")
        path = _inside(roots[0] / name, roots, name)
        try:
            alone = [path] if name.lower().endswith(SUFFIXES) else []
            found = _shards_in(path, roots) if path.is_dir() else alone
            usable = found and all(one.is_file() and os.access(one, os.R_OK) for one in found)
        except OSError:
            usable = False
        if not usable:
            raise InvalidOptionError(
                f"source: {name!r} is not a readable {' or '.join(SUFFIXES)} file, nor a folder "
                "of them."
            )
        shards += found
    return shards


def _shards_in(folder: Path, roots: Sequence[Path]) -> list[Path]:
    shards = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")):  # What Spark and others leave beside their shards.
            continue
        if path.is_dir():
            target = _inside(path, roots, path.name)
            if path.is_symlink():  # Following it could loop.
                raise InvalidOptionError(f"source: {path.name!r} links to a folder. Name that.")
            shards += _shards_in(target, roots)
        elif path.suffix.lower() in SUFFIXES:
            shards.append(_inside(path, roots, path.name))
    return shards


def _inside(path: Path, roots: Sequence[Path], name: str) -> Path:
    """Resolve a path under a root. The refusal does not reveal whether a path outside exists."""
    target = Path(os.path.realpath(path))
    if not any(map(target.is_relative_to, roots)):
        raise ForbiddenError(f"source: {name!r} leads outside SPHERULE_IMPORT_ROOTS.")
    return target
