"""Make a table of a grid of cells as people lay it out: a title, a header, rows and gaps."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa

from spherule.errors import UnreadableFileError
from spherule.formats.documents import Documents
from spherule.formats.places import Places
from spherule.formats.readers.source import BATCH_BYTES, Source
from spherule.formats.tables.cells import CellTypes, without_errors
from spherule.formats.tables.guesses import id_candidates
from spherule.formats.tables.headings import VALUE, Row, extent, find_headings

Line = tuple[int, Row]
"""A row's line number and its cells."""

N_HEAD_ROWS = 100
BYTES_PER_CELL = 16
MAX_HEADING_WORDS = 4
TOTALS = frozenset({"Total", "TOTAL", "Totals", "Grand Total", "Sum", "Summe", "Gesamt"})


def read_grid(lines: Iterator[Line], source: Source) -> Iterator[Documents]:
    """Without a delimiter the grid is a sheet, whose rows leave out their empty last cells."""
    lines = _filled(lines, source)
    head = list(islice(lines, N_HEAD_ROWS))
    if not head:
        return
    head, lines = _without_margin(head, lines)
    names, start = _read_header(head, source)
    headings = [cells for _, cells in head[:start]]
    rows = _rectangular(chain(head[start:], lines), headings, len(names), source)

    # A column's type depends on all of its cells, so they wait on disk until the last is seen.
    types, n_rows = CellTypes(names, source.known.fields), 0
    schema = pa.schema([("", pa.int64()), *((name, pa.string()) for name in names)])
    spilled = str(source.scratch / "cells")
    with pa.ipc.new_stream(spilled, schema) as writer:
        for numbers, cells in _batches(rows, len(names)):
            places = Places.on_lines(n_rows, numbers)
            columns = [
                without_errors(column, name, places, source.warnings)
                for name, column in zip(names, cells, strict=True)
            ]
            types.observe(columns, places)
            writer.write_batch(pa.record_batch([numbers, *columns], schema))
            n_rows += len(numbers)
    _settle_numbers(types, source)
    with pa.OSFile(spilled) as file:
        for batch in pa.ipc.open_stream(file):
            numbers, *columns = batch.columns
            places = Places.on_lines(source.n_rows, numbers.to_numpy())
            if source.columns is None:
                source.give_roles(types.convert(columns, {*id_candidates(names)}), places)
            assert source.columns
            verbatim = {*source.columns.text, source.columns.id or ""}
            yield source.from_table(types.convert(columns, verbatim), places)


def _filled(lines: Iterable[Line], source: Source) -> Iterator[Line]:
    for line in lines:
        if any(map(str.strip, line[1])):
            yield line
        else:
            source.warnings.add("Blank lines skipped", [line[0]], "line {}".format)


def _without_margin(head: list[Line], rest: Iterator[Line]) -> tuple[list[Line], Iterator[Line]]:
    """A sheet's table may start some columns in. A later row with a cell there is too wide."""
    margin = min(next(n for n, cell in enumerate(cells) if cell.strip()) for _, cells in head)

    def cut(line: Line) -> Line:
        return line if any(map(str.strip, line[1][:margin])) else (line[0], line[1][margin:])

    return (list(map(cut, head)), map(cut, rest)) if margin else (head, rest)


def _read_header(head: list[Line], source: Source) -> tuple[list[str], int]:
    """The columns' names, and where in `head` the data starts."""
    numbers, rows = zip(*head, strict=True)
    header, start = find_headings(list(rows), source.role_names)
    titles = numbers[: start if header is None else header]
    source.warnings.add("Lines skipped above the header", titles, "line {}".format)
    if header is None:
        return [f"column_{column}" for column in range(extent(rows[start]))], start
    source.warnings.add("Further headings skipped", numbers[header + 1 : start], "line {}".format)
    names = _name_columns(rows[header], max(map(extent, rows[header:start])), source)
    if any(len(name.split()) > MAX_HEADING_WORDS for name in names):
        source.warnings.note(f"Line {numbers[header]} was taken as the header.")
    return source.known.respelled(names), start


def _name_columns(header: Row, width: int, source: Source) -> list[str]:
    names: dict[str, None] = {}
    for column, heading in enumerate((header + [""] * width)[:width]):
        name = heading.strip() or ("index" if column == 0 else f"column_{column}")
        while name in names:
            name = f"{name}_{column}"
            source.warnings.add("Repeated headings renamed", [name], repr)
        names[name] = None
    return list(names)


def _rectangular(
    lines: Iterable[Line], headings: list[Row], width: int, source: Source
) -> Iterator[Line]:
    delimiter, warn = source.dialect.delimiter, source.warnings.add
    headings = headings if width > 1 else []
    unusual = TOTALS.union(cells[0] for cells in headings)
    for line in lines:
        number, cells = line
        if cells[0] in unusual:
            if cells in headings:
                warn("Repeated headers skipped", [number], "line {}".format)
                continue
            if cells[0] in TOTALS and _holds_only_figures(cells[1:]):
                warn("Rows of totals skipped", [number], "line {}".format)
                continue
            if cells[0] in TOTALS:
                warn("Rows kept that look like totals", [number], "line {}".format)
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


def _holds_only_figures(cells: Row) -> bool:
    figures = [cell for cell in cells if cell.strip()]
    return bool(cells) and all(VALUE.fullmatch(cell) for cell in figures)


def _batches(lines: Iterable[Line], width: int) -> Iterator[tuple[list[int], list[pa.Array]]]:
    """Line numbers and columns. Cells wait in one list, which spares the garbage collector."""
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


def _settle_numbers(types: CellTypes, source: Source) -> None:
    """Numbers like 1.234 are read as the file's other decimals are, or else as the corpus's."""
    delimiter, known = source.dialect.delimiter, source.known.layout
    mark = types.decimal_mark() if delimiter else "."  # A sheet's numbers come with a point.
    if mark is None and known and known.dialect.delimiter == delimiter:
        mark = known.dialect.decimal_mark
    source.dialect = replace(source.dialect, decimal_mark=mark)
    doubtful = list(types.settle(mark or ("." if delimiter == "," else None)))
    for name in doubtful:
        if source.known.fields.get(name, "null") != "null":
            raise UnreadableFileError(
                f"The numbers in {name!r} are ambiguous: the mark in 1.234 may part decimals or "
                "thousands. Save them without thousands separators, or with two decimals."
            )
    kind = "Columns kept as text, since a number like 1.234 is ambiguous"
    source.warnings.add(kind, doubtful, repr)
