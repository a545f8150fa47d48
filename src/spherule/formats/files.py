"""Recognise a file's format, and read it in batches of bounded size."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from email.message import Message
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import pyarrow as pa

from spherule.errors import SpheruleError, UnreadableFileError, UnsupportedFormatError
from spherule.formats import dense_files, json_files
from spherule.formats.columns import note_empty
from spherule.formats.documents import Documents, Fields
from spherule.formats.source import BATCH_BYTES, Batch, Source
from spherule.formats.vectors import ragged

# Real text packs 3 to 10 times and repetitive logs 50 times; a bomb packs 1,000 times or more.
MAX_UNPACKED_RATIO = 200
ALWAYS_UNPACKED_BYTES = 1 << 28

COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh91AY&SY": bz2.open,
}
# What the libraries that we read with raise for a damaged file.
DAMAGE = (
    ValueError,
    EOFError,
    OSError,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)


@dataclass(frozen=True)
class Format:
    read: Callable[[Source], Iterator[Batch]]
    suffixes: tuple[str, ...]
    media_types: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    """First bytes that prove the format, whatever the file is called."""


FORMATS = {
    "JSON": Format(json_files.read_json, (".json",), ("application/json",)),
    "JSON Lines": Format(
        json_files.read_json_lines,
        (".jsonl", ".ndjson"),
        ("application/x-ndjson", "application/jsonl", "application/x-jsonlines"),
    ),
    "NumPy": Format(dense_files.read_npy, (".npy",), ("application/x-npy",), (b"\x93NUMPY",)),
}


def read(
    path: Path | str,
    media_type: str | None = None,
    name: str | None = None,
    fields: Fields | None = None,
) -> Iterator[Documents]:
    """Read a file's documents. The last batch carries the warnings about all of them.

    A fault may be found after some batches were given, so keep none until the last has come.
    """
    path = Path(path)
    header = Message()
    header["Content-Type"] = media_type or "application/octet-stream"
    limit = max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size)
    with TemporaryDirectory(prefix="spherule-") as scratch:
        source = Source(path, fields or Fields(), Path(scratch), limit)
        label = "compressed data"
        try:
            _unpack(source)
            label = _recognise(source.path, header.get_content_type(), name or path.name)
            yield from _documents(FORMATS[label].read(source), source)
        except SpheruleError:
            raise
        except DAMAGE as error:
            raise UnreadableFileError(f"The file cannot be read as {label}: {error}") from error


def _documents(batches: Iterator[Batch], source: Source) -> Iterator[Documents]:
    held = None
    for documents, places in batches:
        if held is not None:
            if held.kind == documents.kind == "dense":
                widths = documents.vectors.shape[1], held.vectors.shape[1]  # type: ignore[union-attr]
                if widths[0] != widths[1]:
                    raise ragged(0, *widths, places)
            yield held
        note_empty(documents, places, source.warnings)
        source.n_rows += len(documents)
        held = documents
    if held is None:
        raise UnreadableFileError("The file holds no documents.")
    source.finish()
    yield replace(held, warnings=source.warnings.messages())


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _unpack(source: Source) -> None:
    head = _head(source.path)
    for signature, open_packed in COMPRESSIONS.items():
        if head.startswith(signature):
            with open_packed(source.path) as packed:
                source.path = _spill(packed, source)


def _spill(stream: IO[bytes], source: Source) -> Path:
    path = source.scratch / "unpacked"
    with path.open("wb") as file:
        while chunk := stream.read(BATCH_BYTES):
            file.write(chunk)
            source.check_unpacked(file.tell())
    return path


def _recognise(path: Path, media_type: str, name: str) -> str:
    head, suffixes = _head(path), Path(name.lower()).suffixes
    clues: list[Callable[[Format], bool]] = [
        lambda format: head.startswith(format.signatures),
        lambda format: any(suffix in format.suffixes for suffix in suffixes[-2:]),
        lambda format: media_type in format.media_types,
    ]
    for clue in clues:
        for label, format in FORMATS.items():
            if clue(format):
                return label
    raise UnsupportedFormatError(f"The format is not one of {', '.join(FORMATS)}.")
