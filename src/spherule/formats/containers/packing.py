"""Decompress a file, and reach the members of a zip or a folder through one interface."""

import bz2
import gzip
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO

from spherule.errors import UnreadableFileError
from spherule.formats.containers.source import MAX_RECORD_BYTES, Source

# Prose packs 3 to 10 times and repetitive logs 50 times; a bomb packs 1,000 times or more.
MAX_UNPACKED_RATIO = 200
ALWAYS_UNPACKED_BYTES = 1 << 28

COMPRESSIONS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh91AY&SY": bz2.open,
}
ZIP = b"PK\x03\x04"
HAS_PASSWORD, HAS_UTF8_NAME = 1, 1 << 11  # Flags of a zip's member.
COMPRESSED_NAME = re.compile(r"\.(gz|xz|bz2)$", re.IGNORECASE)
VOCABULARY_NAME = re.compile(r"(^|/)vocab[^/]*\.txt$|\.terms$")


def unpacked_limit(path: Path) -> int:
    return max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size)


def unpack(source: Source, name: str, is_table_name: Callable[[str], bool]) -> str:
    """Point the source at the file inside, and return that file's name."""
    if source.path.is_dir():
        return COMPRESSED_NAME.sub("", _extract_lone_file(source, is_table_name) or name)
    if name == source.path.name and (vocabulary := vocabulary_beside(source.path)):
        with vocabulary.open("rb") as file:
            source.terms = _read_terms(file)
    _decompress(source)
    if source.head().startswith(ZIP):
        name = _extract_lone_file(source, is_table_name) or name
    return COMPRESSED_NAME.sub("", name)


def _decompress(source: Source) -> None:
    head = source.head()
    for signature, open_packed in COMPRESSIONS.items():
        if head.startswith(signature):
            with open_packed(source.path) as packed:
                source.path = source.copy_to_scratch(packed)


def _extract_lone_file(source: Source, is_table_name: Callable[[str], bool]) -> str | None:
    """Extract a zip's only file or a folder's only table, and read any vocabulary beside it."""
    names = list_members(source)
    vocabularies = [name for name in names if VOCABULARY_NAME.search(name)]
    others = [name for name in names if name not in vocabularies]
    if len(others) != 1 or len(vocabularies) > 1 or parquet_shards(names):
        return None
    if source.path.is_dir() and not is_table_name(others[0]):
        return None
    for name, file in open_members(source):
        if name in vocabularies:
            source.terms = _read_terms(file)
        else:
            extracted = source.copy_to_scratch(file)
    source.path = extracted
    _decompress(source)
    return PurePosixPath(others[0]).name


def parquet_shards(names: list[str]) -> list[str]:
    """The data files, if all of them are Parquet. Markers such as `_SUCCESS` are left out."""
    data = [name for name in names if "/_" not in f"/{name}"]
    return data if all(name.lower().endswith(".parquet") for name in data) else []


def vocabulary_beside(path: Path) -> Path | None:
    """docword.kos.txt is published beside vocab.kos.txt, and bbc.mtx beside bbc.terms."""
    name = COMPRESSED_NAME.sub("", path.name)
    partner = re.sub(r"\.mtx$", ".terms", re.sub(r"^docword", "vocab", name))
    vocabulary = path.with_name(partner)
    return vocabulary if partner != name and vocabulary.is_file() else None


def _read_terms(file: IO[bytes]) -> list[str]:
    lines = file.read(MAX_RECORD_BYTES).rstrip().splitlines()
    return [line.decode("utf-8-sig", "replace").strip() for line in lines]


def list_members(source: Source) -> list[str]:
    return list(list_folder(source.path) if source.path.is_dir() else _list_zip(source))


def open_members(source: Source) -> Iterator[tuple[str, IO[bytes]]]:
    """Open the members in order of name. Each is closed before the next opens."""
    if source.path.is_dir():
        for name, path in list_folder(source.path).items():
            with path.open("rb") as file:
                yield name, file
        return
    with zipfile.ZipFile(source.path) as archive:
        for name, member in _list_zip(source).items():
            with archive.open(member) as file:
                yield name, file


def list_folder(folder: Path) -> dict[str, Path]:
    paths = sorted((path.relative_to(folder).as_posix(), path) for path in folder.rglob("*"))
    return {name: path for name, path in paths if path.is_file() and not _is_hidden(name)}


def _list_zip(source: Source) -> dict[str, zipfile.ZipInfo]:
    """The declared sizes are safe to check against, since zipfile never reads beyond them."""
    try:
        with zipfile.ZipFile(source.path) as archive:
            every = archive.infolist()
    except zipfile.BadZipFile:
        raise UnreadableFileError(
            "The workbook or zip is cut short or damaged. Download or save it again."
        ) from None
    members = [one for one in every if not one.is_dir() and not _is_hidden(one.filename)]
    source.check_unpacked(sum(member.file_size for member in members))
    if any(member.flag_bits & HAS_PASSWORD for member in members):
        raise UnreadableFileError("The zip has a password. Send it without one.")
    named = {_name_of(member): member for member in members}
    if len(named) < len(members):
        raise UnreadableFileError("The zip holds two files of one name. Rename one of them.")
    return dict(sorted(named.items()))


def _name_of(member: zipfile.ZipInfo) -> str:
    """macOS writes names in UTF-8 without saying so, and zipfile then reads them as cp437."""
    with suppress(UnicodeError):
        if not member.flag_bits & HAS_UTF8_NAME:
            return member.filename.encode("cp437").decode()
    return member.filename


def _is_hidden(name: str) -> bool:
    """Whether an operating system or version control left this file among the user's."""
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)
