"""The files of a folder or a zip, which are read alike."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from spherule.errors import UnreadableFileError
from spherule.formats.readers.source import Source

HAS_PASSWORD, HAS_UTF8_NAME = 1, 1 << 11


def list_members(source: Source) -> list[str]:
    return list(list_folder(source.path) if source.path.is_dir() else _list_zip(source))


def open_members(
    source: Source, names: Collection[str] | None = None
) -> Iterator[tuple[str, IO[bytes]]]:
    """All of them or some, in order of name. Each is open until the next is asked for."""
    if source.path.is_dir():
        for name, path in list_folder(source.path).items():
            if names is None or name in names:
                with path.open("rb") as file:
                    yield name, file
        return
    with zipfile.ZipFile(source.path) as archive:
        for name, member in _list_zip(source).items():
            if names is None or name in names:
                with archive.open(member) as file:
                    yield name, file


def list_folder(folder: Path) -> dict[str, Path]:
    paths = sorted((path.relative_to(folder).as_posix(), path) for path in folder.rglob("*"))
    return {name: path for name, path in paths if path.is_file() and not _is_litter(name)}


def _list_zip(source: Source) -> dict[str, zipfile.ZipInfo]:
    """zipfile never gives more bytes than a member declares."""
    try:
        with zipfile.ZipFile(source.path) as archive:
            every = archive.infolist()
    except zipfile.BadZipFile:
        raise UnreadableFileError(
            "The workbook or zip is cut short or damaged. Download or save it again."
        ) from None
    members = [one for one in every if not one.is_dir() and not _is_litter(one.filename)]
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


def _is_litter(name: str) -> bool:
    """What operating systems and version control leave among a user's files."""
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)
