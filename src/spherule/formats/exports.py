"""Write a table as a file, piece by piece."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from spherule.errors import InvalidOptionError, UnsupportedFormatError
from spherule.formats import times
from spherule.formats.schema import Dialect

MEDIA_TYPES = {
    ".csv": "text/csv",
    ".jsonl": "application/x-ndjson",
    ".ndjson": "application/x-ndjson",
    ".parquet": "application/vnd.apache.parquet",
}
ROWS_PER_PIECE = 1 << 16
FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
# Negative numbers and phone numbers are harmless as formulas, and as ids they must not change.
PLAIN_NUMBER = r"^(-\d+([.,]\d+)?|\+\d[\d ]{5,})$"


@dataclass(frozen=True)
class Style:
    dialect: Dialect = field(default_factory=Dialect)
    """A CSV file is saved as the input was, so that it opens in the same spreadsheet program."""
    timestamps: Mapping[str, times.DateOrder] = field(default_factory=dict)
    """The columns of text that Parquet stores as timestamps."""


def media_type_of(path: Path) -> str:
    if path.suffix.lower() not in MEDIA_TYPES:
        raise InvalidOptionError(f"{path.name} must end in one of {', '.join(MEDIA_TYPES)}.")
    return MEDIA_TYPES[path.suffix.lower()]


def save(pieces: Iterable[bytes], path: Path) -> None:
    """Write atomically: a file that is already at `path` is replaced only by a complete one."""
    path = path.resolve()
    with TemporaryDirectory(prefix=".spherule-", dir=path.parent) as folder:
        with (staged := Path(folder, path.name)).open("wb") as file:
            file.writelines(pieces)
        if path.exists():
            staged.chmod(path.stat().st_mode)
        staged.replace(path)


def write_table(table: pa.Table, media_type: str, style: Style | None = None) -> Iterator[bytes]:
    if media_type not in WRITERS:
        raise UnsupportedFormatError(
            f"A table cannot be written as {media_type}. Ask for one of {', '.join(WRITERS)}."
        )
    return WRITERS[media_type](table, style or Style())


def _pieces(table: pa.Table) -> Iterator[pa.Table]:
    for start in range(0, max(len(table), 1), ROWS_PER_PIECE):
        yield table.slice(start, ROWS_PER_PIECE)


def _write_csv(table: pa.Table, style: Style) -> Iterator[bytes]:
    dialect = style.dialect
    delimiter = ";" if dialect.delimiter == ";" else ","
    has_decimal_comma = delimiter == ";" and dialect.decimal_mark != "."
    if delimiter == ";" or not dialect.is_plain_utf8:
        yield codecs.BOM_UTF8  # Without this mark, Excel reads the file in a code page.
    names = _as_cells(pa.chunked_array([table.column_names], pa.string())).to_pylist()
    for number, piece in enumerate(_pieces(table)):
        sink, columns = io.BytesIO(), [_as_cells(one, has_decimal_comma) for one in piece.columns]
        options = csv.WriteOptions(include_header=number == 0, delimiter=delimiter)
        csv.write_csv(pa.table(columns, names), sink, options)
        yield sink.getvalue()


def _as_cells(column: pa.ChunkedArray, has_decimal_comma: bool = False) -> pa.ChunkedArray:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if has_decimal_comma and pa.types.is_floating(column.type):
        return pc.replace_substring(column.cast(pa.string()), ".", ",")
    if pa.types.is_primitive(column.type):
        return column
    if pa.types.is_nested(column.type):
        values = column.to_pylist()
        column = pa.array([v if v is None else orjson.dumps(v, default=str) for v in values])
    texts = column.cast(pa.large_string())
    defused = pc.replace_substring_regex(texts, FORMULA_START, r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, PLAIN_NUMBER), texts, defused)


def _write_json_lines(table: pa.Table, style: Style) -> Iterator[bytes]:
    for piece in _pieces(table):
        yield b"".join(
            orjson.dumps(record, default=str, option=orjson.OPT_APPEND_NEWLINE)
            for record in piece.to_pylist()
        )


def _write_parquet(table: pa.Table, style: Style) -> Iterator[bytes]:
    sink = io.BytesIO()
    for position, name in enumerate(table.column_names):
        if order := style.timestamps.get(name):
            found = times.instants(table.column(position), order)
            kind = pa.timestamp("us", "UTC" if found.has_zones else None)
            table = table.set_column(position, name, pa.array(found.utc, kind))

    def drain() -> bytes:
        written = sink.getvalue()
        sink.seek(0)
        sink.truncate()
        return written

    with parquet.ParquetWriter(sink, table.schema) as writer:
        for piece in _pieces(table):
            writer.write_table(piece)
            yield drain()
    yield drain()


WRITERS: dict[str, Callable[[pa.Table, Style], Iterator[bytes]]] = {
    "text/csv": _write_csv,
    "application/x-ndjson": _write_json_lines,
    "application/vnd.apache.parquet": _write_parquet,
}
