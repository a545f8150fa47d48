"""The formats that can be read, and how each is told from the others."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from mmap import ACCESS_READ, mmap
from pathlib import PurePosixPath

from spherule.errors import UnreadableFileError, UnsupportedFormatError
from spherule.formats.containers.packing import ZIP, list_members, parquet_shards
from spherule.formats.containers.source import Source
from spherule.formats.readers import arrow, dense, json, sparse, spreadsheets, text
from spherule.formats.tables.builder import Batches, DocumentBuilder

COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # Old Office files, and encrypted new ones.
# What tools send when they know nothing of a file, or only that it is packed.
VAGUE_MEDIA_TYPE = re.compile(r"|text/plain|.*(octet-stream|form-urlencoded|zip|-xz|-compressed)2?")


@dataclass(frozen=True)
class Format:
    read: Callable[[Source, DocumentBuilder], Batches]
    suffixes: tuple[str, ...] = ()
    media_types: tuple[str, ...] = ()
    signatures: tuple[bytes, ...] = ()
    """First bytes that prove a binary format, whatever the file is called."""
    opening: bytes | None = None
    """A pattern for how a text format starts, used where its name and media type say nothing."""
    has_layout: Callable[[Source], bool] = lambda source: False
    """Recognises a binary format with no signature, where its name and media type say nothing."""
    has_members: Callable[[list[str]], object] = lambda names: False
    """Recognises a format that is a zip or a folder, by the names of its members."""
    needs_zip: bool = False
    table_suffixes: tuple[str, ...] = ()
    """Among the members of a folder or a zip, such a file is a table and not one more text."""
    is_text: bool = True


Binary = partial(Format, is_text=False)
FORMATS = {
    "NumPy .npy": Binary(dense.read_npy, signatures=(b"\x93NUMPY",)),
    "Parquet": Binary(arrow.read_parquet, signatures=(b"PAR1",), table_suffixes=(".parquet",)),
    "Parquet shards": Binary(arrow.read_shards, has_members=parquet_shards),
    "Arrow": Binary(arrow.read_arrow, signatures=(b"ARROW1", b"\xff\xff\xff\xff")),
    "xlsx": Binary(
        spreadsheets.read_xlsx,
        has_members=lambda names: "xl/workbook.xml" in names,
        table_suffixes=(".xlsx",),
    ),
    "SciPy .npz": Binary(sparse.read_npz, has_members=sparse.are_arrays, needs_zip=True),
    "a folder or zip of texts": Binary(text.read_texts),
    "fvecs": Binary(
        dense.read_fvecs, (".fvecs",), ("application/x-fvecs",), has_layout=dense.is_fvecs
    ),
    "JSON": Format(
        json.read_json,
        (".json",),
        ("application/json",),
        opening=rb'\s*(\[\s*[\[{"]|\{\s*")',
        table_suffixes=(".json",),
    ),
    "JSON Lines": Format(
        json.read_json_lines,
        (".jsonl", ".ndjson"),
        ("application/x-ndjson", "application/jsonl", "application/x-jsonlines"),
        table_suffixes=(".jsonl", ".ndjson"),
    ),
    "Matrix Market": Format(
        sparse.read_matrix_market, (".mtx",), opening=b"%%MatrixMarket", table_suffixes=(".mtx",)
    ),
    "UCI bag-of-words": Format(sparse.read_uci, opening=rb"(\d+\s*\n){3}\d+ +\d+ +\d+\s"),
    "svmlight": Format(
        sparse.read_svmlight,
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
        table_suffixes=(".csv", ".tsv"),
    ),
    "plain text": Format(
        text.read_lines, (".md", ".markdown"), ("text/markdown", "text/x-markdown"), opening=b""
    ),
}


def is_table_name(name: str) -> bool:
    unpacked = re.sub(r"\.[gx]z$", "", name.lower())
    return any(unpacked.endswith(format.table_suffixes) for format in FORMATS.values())


def recognise(source: Source, name: str, media_type: str | None) -> str:
    """Name the file's format by its first bytes, its name or its media type, in that order.

    This also recodes a text file as UTF-8, since its opening can only be matched after that.
    """
    if source.path.is_dir() or (head := source.head()).startswith(ZIP):
        return _recognise_members(source)
    if not head:
        raise UnreadableFileError("The file is empty: it has 0 bytes. Export or download it again.")
    _refuse_workbook(source, suffix := PurePosixPath(name).suffix.lower())
    media_type = (media_type or "").partition(";")[0].strip().lower()
    label = (
        _first(lambda format: head.startswith(format.signatures))
        or _first(lambda format: suffix in format.suffixes)
        or _first(lambda format: media_type in format.media_types)
        or _first(lambda format: format.has_layout(source))
    )
    if label and not FORMATS[label].is_text:
        return label
    if (label or VAGUE_MEDIA_TYPE.fullmatch(media_type)) and text.recode_as_utf8(source):
        head = source.head()
        return label or str(_first(lambda f: f.opening is not None and re.match(f.opening, head)))
    raise UnsupportedFormatError(
        f"The file, sent as {media_type or suffix or 'bytes'}, is not in a known format. "
        f"Send one of {', '.join(FORMATS)}."
    )


def _first(matches: Callable[[Format], object]) -> str | None:
    return next((label for label, format in FORMATS.items() if matches(format)), None)


def _recognise_members(source: Source) -> str:
    names, is_zip = list_members(source), source.path.is_file()
    if label := _first(lambda f: (is_zip or not f.needs_zip) and f.has_members(names)):
        return label
    if {"[Content_Types].xml", "META-INF/manifest.xml"} & set(names):
        raise UnsupportedFormatError("Of office files only xlsx is read. Save it as that or CSV.")
    tables = [name for name in names if is_table_name(name) and not name.endswith(".json")]
    if tables and 2 * len(tables) >= len(names):
        raise UnreadableFileError(
            f"{tables[0]!r} is a table among {len(names)} files. Send one table at a time."
        )
    return "a folder or zip of texts"


def _refuse_workbook(source: Source, suffix: str) -> None:
    """Refuse a workbook that is not a zip, and so not valid xlsx, with advice that fits it."""
    if source.head().startswith(COMPOUND_FILE):
        with source.path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            is_encrypted = content.find("EncryptedPackage".encode("utf-16-le")) >= 0
        if is_encrypted or suffix == ".xlsx":
            raise UnreadableFileError(
                "The workbook is encrypted, or an old .xls by another name. Save it as xlsx "
                "without a password, or as CSV."
            )
        raise UnsupportedFormatError(
            "This is an old .xls workbook, or another old Office file. Save it as xlsx or CSV."
        )
    if suffix in (".xls", ".xlsx") and source.head().lstrip(BOM_UTF8 + b" \r\n").startswith(b"<"):
        raise UnsupportedFormatError(
            f"This {suffix} file holds HTML or XML. Open it in Excel, and save it as xlsx or CSV."
        )
