"""Take off what is wrapped around a file: compression, or a zip or folder that holds only it."""

import bz2
import gzip
import lzma
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO, Any

from spherule.formats.containers.folders import list_members, open_members
from spherule.formats.readers.source import BATCH_BYTES, MAX_RECORD_BYTES, Source

# Prose packs 3 to 10 times and repetitive logs 50 times; a bomb packs 1,000 times or more.
MAX_UNPACKED_RATIO = 200
ALWAYS_UNPACKED_BYTES = 1 << 28

COMPRESSIONS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh91AY&SY": bz2.open,
}
ZIP = b"PK\x03\x04"
COMPRESSED_NAME = re.compile(r"\.(gz|xz|bz2)$", re.IGNORECASE)
VOCABULARY_NAME = re.compile(r"(^|/)vocab[^/]*\.txt$|\.terms$")
DATA_NAME = re.compile(r"\.(csv|tsv|jsonl?|ndjson|xlsx|parquet|mtx)(\.[gx]z)?$", re.IGNORECASE)


def unpacked_limit(path: Path) -> int:
    return max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_RATIO * path.stat().st_size)


def unpack(source: Source, name: str) -> str:
    """Point the source at the file inside, and give that file's name."""
    if source.path.is_dir():
        return COMPRESSED_NAME.sub("", _extract_lone_file(source) or name)
    if name == source.path.name and (vocabulary := vocabulary_beside(source.path)):
        with vocabulary.open("rb") as file:
            source.terms = _read_terms(file)
    _decompress(source)
    if source.head().startswith(ZIP):
        name = _extract_lone_file(source) or name
    return COMPRESSED_NAME.sub("", name)


def _decompress(source: Source) -> None:
    head = source.head()
    for signature, open_packed in COMPRESSIONS.items():
        if head.startswith(signature):
            with open_packed(source.path) as packed:
                source.path = spill(packed, source)


def spill(stream: IO[bytes], source: Source) -> Path:
    path = source.scratch / f"unpacked-{len(list(source.scratch.iterdir()))}"
    with path.open("wb") as file:
        while chunk := stream.read(BATCH_BYTES):
            file.write(chunk)
            source.check_unpacked(file.tell())
    return path


def _extract_lone_file(source: Source) -> str | None:
    """Take out the one file of a zip or the one table of a folder, with any vocabulary."""
    names = list_members(source)
    vocabularies = [name for name in names if VOCABULARY_NAME.search(name)]
    others = [name for name in names if name not in vocabularies]
    if len(others) != 1 or len(vocabularies) > 1 or parquet_shards(names):
        return None
    if source.path.is_dir() and not DATA_NAME.search(others[0]):
        return None
    for name, file in open_members(source):
        if name in vocabularies:
            source.terms = _read_terms(file)
        else:
            extracted = spill(file, source)
    source.path = extracted
    _decompress(source)
    return PurePosixPath(others[0]).name


def parquet_shards(names: list[str]) -> list[str]:
    """The names, if they are those of one table's Parquet files and of what their writer left."""
    paths = {name: PurePosixPath(name) for name in names}
    data = [name for name in names if not any(part[0] == "_" for part in paths[name].parts)]
    return data if all(paths[name].suffix.lower() == ".parquet" for name in data) else []


def vocabulary_beside(path: Path) -> Path | None:
    """docword.kos.txt is published beside vocab.kos.txt, and bbc.mtx beside bbc.terms."""
    name = COMPRESSED_NAME.sub("", path.name)
    partner = re.sub(r"\.mtx$", ".terms", re.sub(r"^docword", "vocab", name))
    vocabulary = path.with_name(partner)
    return vocabulary if partner != name and vocabulary.is_file() else None


def _read_terms(file: IO[bytes]) -> list[str]:
    lines = file.read(MAX_RECORD_BYTES).rstrip().splitlines()
    return [line.decode("utf-8-sig", "replace").strip() for line in lines]
