"""Write a table as a file, piece by piece."""

import io
from collections.abc import Callable, Iterator

import orjson
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from spherule.errors import UnsupportedFormatError

ROWS_PER_PIECE = 1 << 16
FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
PLAIN_NUMBER = r"^-\d+(\.\d+)?$"


def write_table(table: pa.Table, media_type: str) -> Iterator[bytes]:
    if media_type not in WRITERS:
        raise UnsupportedFormatError(
            f"A table cannot be written as {media_type}. Ask for one of {', '.join(WRITERS)}."
        )
    return WRITERS[media_type](table)


def _pieces(table: pa.Table) -> Iterator[pa.Table]:
    for start in range(0, max(len(table), 1), ROWS_PER_PIECE):
        yield table.slice(start, ROWS_PER_PIECE)


def _write_csv(table: pa.Table) -> Iterator[bytes]:
    names = _as_cells(pa.chunked_array([table.column_names], pa.string())).to_pylist()
    for number, piece in enumerate(_pieces(table)):
        sink = io.BytesIO()
        cells = pa.table([_as_cells(column) for column in piece.columns], names)
        csv.write_csv(cells, sink, csv.WriteOptions(include_header=number == 0))
        yield sink.getvalue()


def _as_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if pa.types.is_primitive(column.type):
        return column
    if pa.types.is_nested(column.type):
        values = column.to_pylist()
        column = pa.array([v if v is None else orjson.dumps(v, default=str) for v in values])
    texts = column.cast(pa.large_string())
    defused = pc.replace_substring_regex(texts, FORMULA_START, r"'\1")
    return pc.if_else(pc.match_substring_regex(texts, PLAIN_NUMBER), texts, defused)


def _write_json_lines(table: pa.Table) -> Iterator[bytes]:
    for piece in _pieces(table):
        yield b"".join(
            orjson.dumps(record, default=str, option=orjson.OPT_APPEND_NEWLINE)
            for record in piece.to_pylist()
        )


def _write_parquet(table: pa.Table) -> Iterator[bytes]:
    sink = io.BytesIO()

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


WRITERS: dict[str, Callable[[pa.Table], Iterator[bytes]]] = {
    "text/csv": _write_csv,
    "application/x-ndjson": _write_json_lines,
    "application/vnd.apache.parquet": _write_parquet,
}
