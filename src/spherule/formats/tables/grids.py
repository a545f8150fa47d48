"""Make a table of a grid of cells as people lay it out: a title, a header, rows and gaps."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from spherule.errors import UnreadableFileError
from spherule.formats.cells import COMMA, POINT, ColumnType, as_text, without_errors
from spherule.formats.diagnostics import Locator
from spherule.formats.documents.batch import BATCH_BYTES, Table
from spherule.formats.tables.builder import Batches, DocumentBuilder
from spherule.formats.tables.guesses import id_candidates
from spherule.formats.tables.headings import VALUE, Row, extent, find_headings
from spherule.formats.tables.roles import header_names

Line = tuple[int, Row]
"""A row's line number and its cells."""

N_HEAD_ROWS = 100
BYTES_PER_CELL = 16
MAX_HEADING_WORDS = 4
TOTALS = frozenset({"Total", "TOTAL", "Totals", "Grand Total", "Sum", "Summe", "Gesamt"})


def read_grid(lines: Iterator[Line], builder: DocumentBuilder, scratch: Path) -> Batches:
    """Read the rows of a CSV file or a sheet. Only a sheet's rows may omit their last cells."""
    lines = _filled(lines, builder)
    head = list(islice(lines, N_HEAD_ROWS))
    if not head:
        return
    head, lines = _without_margin(head, lines)
    names, start = _read_header(head, builder)
    headings = [cells for _, cells in head[:start]]
    rows = _rectangular(chain(head[start:], lines), headings, len(names), builder)

    # A column's type depends on all of its cells, so the rows wait on disk for a second pass.
    types, n_rows = [ColumnType(name, builder.schema.fields) for name in names], 0
    schema = pa.schema([("", pa.int64()), *((name, pa.string()) for name in names)])
    cells_file = str(scratch / "cells")
    with pa.ipc.new_stream(cells_file, schema) as writer:
        for numbers, columns in _batches(rows, len(names)):
            locator = Locator(n_rows, np.asarray(numbers))
            for at, type_ in enumerate(types):
                columns[at] = without_errors(columns[at], type_.name, locator, builder.warnings)
                type_.observe(columns[at], locator)
            writer.write_batch(pa.record_batch([numbers, *columns], schema))
            n_rows += len(numbers)
    _settle_numbers(types, builder)
    with pa.OSFile(cells_file) as file:
        for batch in pa.ipc.open_stream(file):
            numbers, *columns = batch.columns
            locator = builder.locator(numbers.to_numpy())
            roles = builder.columns or builder.assign_roles(
                _converted(columns, types, {*id_candidates(names)}), locator
            )
            verbatim = {*roles.text, roles.id or ""}
            yield builder.from_table(_converted(columns, types, verbatim), locator)


def _converted(columns: list[pa.Array], types: list[ColumnType], verbatim: Container[str]) -> Table:
    return {
        type_.name: as_text(cells) if type_.name in verbatim else type_.convert(cells)
        for type_, cells in zip(types, columns, strict=True)
    }


def _filled(lines: Iterable[Line], builder: DocumentBuilder) -> Iterator[Line]:
    for line in lines:
        if any(map(str.strip, line[1])):
            yield line
        else:
            builder.warnings.add_lines("Blank lines skipped", line[0])


def _without_margin(head: list[Line], rest: Iterator[Line]) -> tuple[list[Line], Iterator[Line]]:
    """Drop the empty columns on the left. A later row that fills one is left whole, and refused."""
    margin = min(next(n for n, cell in enumerate(cells) if cell.strip()) for _, cells in head)

    def cut(line: Line) -> Line:
        return line if any(map(str.strip, line[1][:margin])) else (line[0], line[1][margin:])

    return (list(map(cut, head)), map(cut, rest)) if margin else (head, rest)


def _read_header(head: list[Line], builder: DocumentBuilder) -> tuple[list[str], int]:
    """The columns' names, and where in `head` the data starts."""
    numbers, rows = zip(*head, strict=True)
    header, start = find_headings(list(rows), header_names(builder.fields, builder.schema))
    titles = numbers[: start if header is None else header]
    builder.warnings.add_lines("Lines skipped above the header", *titles)
    if header is None:
        return [f"column_{column}" for column in range(extent(rows[start]))], start
    builder.warnings.add_lines("Further headings skipped", *numbers[header + 1 : start])
    names = _name_columns(rows[header], max(map(extent, rows[header:start])), builder)
    if any(len(name.split()) > MAX_HEADING_WORDS for name in names):
        builder.warnings.notes.append(f"Line {numbers[header]} was taken as the header.")
    return builder.schema.canonical_names(names), start


def _name_columns(header: Row, width: int, builder: DocumentBuilder) -> list[str]:
    names: dict[str, None] = {}
    for column, heading in enumerate((header + [""] * width)[:width]):
        name = heading.strip() or ("index" if column == 0 else f"column_{column}")
        while name in names:
            name = f"{name}_{column}"
            builder.warnings.add("Repeated headings renamed", [name], repr)
        names[name] = None
    return list(names)


def _rectangular(
    lines: Iterable[Line], headings: list[Row], width: int, builder: DocumentBuilder
) -> Iterator[Line]:
    """Give every row `width` cells, and skip repeated headers and rows of totals."""
    delimiter, warn = builder.dialect.delimiter, builder.warnings.add_lines
    headings = headings if width > 1 else []
    for line in lines:
        number, cells = line
        if cells in headings:
            warn("Repeated headers skipped", number)
            continue
        if cells[0] in TOTALS:
            if cells[1:] and all(VALUE.fullmatch(cell) for cell in cells[1:] if cell.strip()):
                warn("Rows of totals skipped", number)
                continue
            warn("Rows kept that look like totals", number)
        if len(cells) == width:
            yield line
        elif extent(cells) <= width and (len(cells) > width or delimiter is None):
            yield number, (cells + [""] * width)[:width]
        else:
            advice = (
                f"Quote any cell that holds {delimiter!r}." if delimiter else "Name each column."
            )
            raise UnreadableFileError(
                f"The row on line {number} has {len(cells)} cells, but the header has {width}. "
                + advice
            )


def _batches(lines: Iterable[Line], width: int) -> Iterator[tuple[list[int], list[pa.Array]]]:
    """Yield line numbers and columns. One flat list of cells spares the garbage collector."""
    numbers: list[int] = []
    cells: list[str] = []
    n_bytes = 0

    def columns() -> list[pa.Array]:
        return [pa.array(cells[column::width], pa.string()) for column in range(width)]

    for number, row in lines:
        numbers.append(number)
        cells += row
        n_bytes += len("".join(row)) + BYTES_PER_CELL * width
        if n_bytes >= BATCH_BYTES:
            yield numbers, columns()
            numbers, cells, n_bytes = [], [], 0
    if numbers:
        yield numbers, columns()


def _settle_numbers(types: list[ColumnType], builder: DocumentBuilder) -> None:
    """Read numbers like 1.234 with the file's evident decimal mark, or else with the corpus's."""
    delimiter, layout = builder.dialect.delimiter, builder.schema.layout
    for type_ in types:
        if type_.is_code:
            type_.formats = []
    fitting = [type_.formats for type_ in types]
    evident = "." if [POINT] in fitting else "," if [COMMA] in fitting else None
    mark = evident if delimiter else "."  # A sheet's numbers come with a point.
    if mark is None and layout and layout.dialect.delimiter == delimiter:
        mark = layout.dialect.decimal_mark
    builder.dialect = replace(builder.dialect, decimal_mark=mark)
    for type_ in (type_ for type_ in types if type_.formats == [POINT, COMMA]):
        if mark or delimiter == ",":
            type_.formats = [COMMA if mark == "," else POINT]
        elif type_.stored == "null":
            type_.formats = []
            kind = "Columns kept as text, since a number like 1.234 is ambiguous"
            builder.warnings.add(kind, [type_.name], repr)
        else:
            raise UnreadableFileError(
                f"The numbers in {type_.name!r} are ambiguous: the mark in 1.234 may part decimals "
                "or thousands. Save them without thousands separators, or with two decimals."
            )
