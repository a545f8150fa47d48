"""The formats that can be read, and how each is told from the others."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from spherule.errors import UnsupportedFormatError
from spherule.formats import dense_files, json_files, sparse_files, spreadsheets, tables, text_files
from spherule.formats.packing import ZIP
from spherule.formats.source import Batch, Source

# What tools send when they know nothing of a file, or only that it is packed.
VAGUE_MEDIA_TYPE = re.compile(r"|text/plain|.*(octet-stream|form-urlencoded|zip|-xz|-compressed)2?")


@dataclass(frozen=True)
class Format:
    read: Callable[[Source], Iterator[Batch]]
    suffixes: tuple[str, ...] = ()
    media_types: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    """First bytes that prove a binary format, whatever the file is called."""
    opening: bytes | None = None
    """A pattern for how a text format starts, used where its name and media type say nothing."""
    is_text: bool = True


def _binary(read: Callable[[Source], Iterator[Batch]], *signatures: bytes) -> Format:
    return Format(read, signatures=signatures, is_text=False)


FORMATS = {
    "NumPy .npy": _binary(dense_files.read_npy, b"\x93NUMPY"),
    "Parquet": _binary(tables.read_parquet, b"PAR1"),
    "Arrow": _binary(tables.read_arrow, b"ARROW1", b"\xff\xff\xff\xff"),
    "xlsx": _binary(spreadsheets.read_xlsx),
    "SciPy .npz": _binary(sparse_files.read_npz),
    "a zip of texts": _binary(text_files.read_zip),
    "a folder of texts": _binary(text_files.read_folder),
    "fvecs": Format(dense_files.read_fvecs, (".fvecs",), ("application/x-fvecs",), is_text=False),
    "JSON": Format(
        json_files.read_json, (".json",), ("application/json",), opening=rb'\s*(\[\s*[\[{"]|\{\s*")'
    ),
    "JSON Lines": Format(
        json_files.read_json_lines,
        (".jsonl", ".ndjson"),
        ("application/x-ndjson", "application/jsonl", "application/x-jsonlines"),
    ),
    "Matrix Market": Format(sparse_files.read_matrix_market, (".mtx",), opening=b"%%MatrixMarket"),
    "UCI bag-of-words": Format(sparse_files.read_uci, opening=rb"(\d+\s*\n){3}\d+ +\d+ +\d+\s"),
    "svmlight": Format(
        sparse_files.read_svmlight,
        (".svmlight", ".svm", ".libsvm"),
        opening=rb"(#.*\n)*[-+\d.,]+( +(qid|\d+):[-+\d.eE]+)+ *(#|\r?\n|$)",
    ),
    "CSV": Format(
        spreadsheets.read_delimited,
        (".csv", ".tsv", ".tab"),
        # Browsers on Windows send a CSV file as Excel's.
        ("text/csv", "application/csv", "text/tab-separated-values", "application/vnd.ms-excel"),
        opening=rb'(?i)([^\n,;]{0,40}[,;])*"?(id|text)"?[,;]|([^\n,;]{0,40}[,;])+"?text"?\r?\n'
        rb"|([^\t\n]*\t.*\n){2}",
    ),
    "plain text": Format(text_files.read_lines, opening=b""),
}


def recognise(source: Source, name: str, media_type: str | None) -> str:
    """Name the file's format by its first bytes, its name or its media type, in that order.

    A text file is left recoded as UTF-8.
    """
    if source.path.is_dir():
        return "a folder of texts"
    head = source.head()
    if head.startswith(ZIP):
        return _recognise_zip(source)
    suffix = PurePosixPath(name).suffix.lower()
    media_type = (media_type or "").partition(";")[0].strip().lower()
    label = (
        _first(lambda format: head.startswith(format.signatures))
        or _first(lambda format: suffix in format.suffixes)
        or _first(lambda format: media_type in format.media_types)
    )
    if label and not FORMATS[label].is_text:
        return label
    if label is None and _is_fvecs(head, source.path.stat().st_size):
        return "fvecs"
    if (label or VAGUE_MEDIA_TYPE.fullmatch(media_type)) and text_files.recode_as_utf8(source):
        head = source.head()
        label = label or _first(lambda f: f.opening is not None and re.match(f.opening, head))
        return str(label)
    raise UnsupportedFormatError(
        f"The file, sent as {media_type or suffix or 'bytes'}, is not in a known format. "
        f"Send one of {', '.join(FORMATS)}."
    )


def _first(matches: Callable[[Format], object]) -> str | None:
    return next((label for label, format in FORMATS.items() if matches(format)), None)


def _is_fvecs(head: bytes, size: int) -> bool:
    """It has no signature, but its first number gives a row length that divides its size."""
    width = int.from_bytes(head[:4], "little")
    return 0 < width < 1 << 16 and size % (4 * width + 4) == 0


def _recognise_zip(source: Source) -> str:
    names = [member.filename for member in text_files.list_archive(source)]
    if "xl/workbook.xml" in names:
        return "xlsx"
    if {"[Content_Types].xml", "META-INF/manifest.xml"} & set(names):
        raise UnsupportedFormatError("Of office files only xlsx is read. Save it as that or CSV.")
    return "SciPy .npz" if all(name.endswith(".npy") for name in names) else "a zip of texts"
