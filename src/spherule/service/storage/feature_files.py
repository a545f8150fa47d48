"""The folders of a feature set: its vocabulary, its search indexes, and copies of its rows."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from spherule.engine.arrays import Matrix
from spherule.engine.search import Index
from spherule.service.storage import disk
from spherule.text import Vocabulary


def write_vocabulary(folder: Path, vocabulary: Vocabulary) -> None:
    (folder / "vocabulary").write_bytes(vocabulary.to_bytes())
    disk.write_manifest(folder)


def read_vocabulary(folder: Path) -> Vocabulary:
    return Vocabulary.from_bytes((folder / "vocabulary").read_bytes())


def write_index_part(folder: Path, number: int, index: Index) -> None:
    disk.require_room(folder, index.nbytes)
    index.save(_part_folder(folder, number), with_rows=False)


def finish_index(folder: Path, n_parts: int) -> None:
    disk.write_manifest(folder, n_parts=n_parts)
    disk.sync(*folder.rglob("*"))


def count_index_parts(folder: Path) -> int:
    return disk.read_manifest(folder).get("n_parts", 1)  # Format version 1 has no count.


def read_index_part(folder: Path, number: int, rows: Matrix) -> Index:
    return Index.load(_part_folder(folder, number), rows=rows)


@contextmanager
def linked(source: Path, target: Path) -> Iterator[None]:
    """Copy a folder, by hard links where possible. An `OSError` in the block removes the copy."""
    try:
        shutil.copytree(source, target, copy_function=disk.adopt)
        yield
    except OSError:
        shutil.rmtree(target, ignore_errors=True)
        raise


def _part_folder(folder: Path, number: int) -> Path:
    return folder / f"index{number or ''}"
