"""Read plain text: a document on each line, or in each file of a folder or a zip."""

import codecs
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

import chardet

from spherule.errors import LimitExceededError, UnreadableFileError
from spherule.formats.places import Places
from spherule.formats.source import BATCH_BYTES, BATCH_ROWS, MAX_RECORD_BYTES, Batch, Source

ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "mac-roman"),
    *("cp874", "cp932", "gb18030", "cp949", "big5hkscs"),
    *(f"cp{page}" for page in range(1250, 1259)),
)
"""What Windows, Excel and macOS save in."""


def detect_encoding(sample: bytes) -> str | None:
    """None means that the bytes are not text."""
    return chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=ENCODINGS)[
        "encoding"
    ]


def recode_as_utf8(source: Source) -> bool:
    """Point the source at its text in UTF-8, and say whether it is text at all."""
    with source.path.open("rb") as file:
        chunks = iter(lambda: file.read(1 << 16) + file.readline(1 << 16), b"")
        sample = next((chunk for chunk in chunks if not chunk.isascii() or b"\0" in chunk), None)
    encoding = "utf-8" if sample is None else detect_encoding(sample)
    if encoding is None or encoding == "utf-8":
        return encoding is not None
    if not encoding.lower().startswith("utf"):
        source.warnings.note(f"The file is not UTF-8, and was read as {encoding}.")
    recoded = source.scratch / "recoded"
    with source.path.open("rb") as file, recoded.open("wb") as out:
        chunks = iter(partial(file.read, BATCH_BYTES), b"")
        out.writelines(text.encode() for text in codecs.iterdecode(chunks, encoding))
    source.path = recoded
    return True


def read_lines(source: Source) -> Iterator[Batch]:
    for lines, numbers in source.line_batches():
        texts = list(map(decode_line, lines, numbers))
        yield source.from_columns({"text": texts}, source.on_lines(numbers))


def decode_line(line: bytes, number: int) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise UnreadableFileError(
            f"Line {number} is not UTF-8, as the lines before it are. Save the file as UTF-8."
        ) from None


def list_archive(source: Source) -> list[zipfile.ZipInfo]:
    """List a zip's files. zipfile never gives more bytes than a member declares."""
    with zipfile.ZipFile(source.path) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and not _is_litter(m.filename)]
    source.check_unpacked(sum(member.file_size for member in members))
    if any(member.flag_bits & 1 for member in members):
        raise UnreadableFileError("The zip has a password. Send it without one.")
    return sorted(members, key=lambda member: member.filename)


def read_zip(source: Source) -> Iterator[Batch]:
    def files() -> Iterator[tuple[str, bytes]]:
        with zipfile.ZipFile(source.path) as archive:
            for member in list_archive(source):
                with archive.open(member) as file:
                    yield member.filename, file.read(MAX_RECORD_BYTES)

    return _read_files(files(), source)


def read_folder(source: Source) -> Iterator[Batch]:
    def files() -> Iterator[tuple[str, bytes]]:
        for name, path in list_folder(source.path).items():
            with path.open("rb") as file:
                yield name, file.read(MAX_RECORD_BYTES)

    return _read_files(files(), source)


def list_folder(folder: Path) -> dict[str, Path]:
    paths = sorted((path.relative_to(folder).as_posix(), path) for path in folder.rglob("*"))
    return {name: path for name, path in paths if path.is_file() and not _is_litter(name)}


def _is_litter(name: str) -> bool:
    """What operating systems and version control leave among a user's files."""
    return any(part.startswith((".", "__MACOSX")) for part in PurePosixPath(name).parts)


def _read_files(files: Iterator[tuple[str, bytes]], source: Source) -> Iterator[Batch]:
    """A file's path is its id, and its folder is metadata."""
    names: list[str] = []
    texts: list[str] = []
    n_bytes = 0

    def batch() -> Batch:
        folders = [name.rpartition("/")[0] for name in names]
        columns = {"id": names, "text": texts, "folder": folders}
        return source.from_columns(columns, Places(source.n_rows))

    for name, content in files:
        if (encoding := detect_encoding(content)) is None:
            source.warnings.add("Files skipped because they are not text", [name], repr)
            continue
        if len(content) == MAX_RECORD_BYTES:
            raise LimitExceededError(f"{name!r} is over the limit of {MAX_RECORD_BYTES:,} bytes.")
        names.append(name)
        texts.append(content.decode(encoding))
        n_bytes += len(content)
        if n_bytes >= BATCH_BYTES or len(names) == BATCH_ROWS:
            yield batch()
            names, texts, n_bytes = [], [], 0
    if names:
        yield batch()
