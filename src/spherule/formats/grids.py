"""Make a table of a grid of cells as people lay it out: a title, a header, rows and gaps."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import pyarrow as pa

from spherule.errors import UnreadableFileError
from spherule.formats.cells import CellTypes
from spherule.formats.roles import verbatim_columns
from spherule.formats.source import BATCH_BYTES, Batch, Source

Line = tuple[int, list[str]]
"""A row's line number and its cells."""

N_HEAD_ROWS = 100
BYTES_PER_CELL = 16
MAX_HEADING_WORDS = 4
TOTALS = frozenset({"Total", "TOTAL", "Grand Total", "Sum", "Summe", "Gesamt"})
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


def read_grid(lines: Iterator[Line], source: Source, delimiter: str | None) -> Iterator[Batch]:
    """Without a delimiter the grid is a sheet, whose rows leave out their empty last cells."""
    lines = _filled(lines, source)
    head = list(islice(lines, N_HEAD_ROWS))
    if not head:
        return
    start = _find_header(head, source)
    titles = [number for number, _ in head[:start]]
    source.warnings.add("Lines skipped above the header", titles, "line {}".format)
    header = head[start][1]
    if _is_data(header):
        names = [f"column_{column}" for column in range(_extent(header))]
    else:
        names = _name_columns(header, source)
        if any(len(name.split()) > MAX_HEADING_WORDS for name in names):
            source.warnings.note(f"Line {head[start][0]} was taken as the header.")
        start += 1
    rows = _rectangular(chain(head[start:], lines), header, len(names), source, delimiter)

    # A column's type depends on all of its cells, so they wait on disk until the last is seen.
    types = CellTypes(names, verbatim_columns(names, source.fields), delimiter)
    schema = pa.schema([("", pa.int64()), *((name, pa.string()) for name in names)])
    spilled = str(source.scratch / "cells")
    with pa.ipc.new_stream(spilled, schema) as writer:
        for numbers, cells in _batches(rows):
            columns = [pa.array(column, pa.string()) for column in zip(*cells, strict=True)]
            types.observe(columns)
            writer.write_batch(pa.record_batch([numbers, *columns], schema))
    mark = "comma" if delimiter == ";" else "point"
    source.warnings.add(f"Ambiguous numbers read with a decimal {mark}", types.settle(), repr)
    with pa.OSFile(spilled) as file:
        for batch in pa.ipc.open_stream(file):
            places = source.on_lines(batch[0].to_pylist())
            yield source.from_columns(types.convert(batch.columns[1:]), places)


def _filled(lines: Iterable[Line], source: Source) -> Iterator[Line]:
    for number, cells in lines:
        if any(map(str.strip, cells)):
            yield number, cells
        else:
            source.warnings.add("Blank lines skipped", [number], "line {}".format)


def _extent(cells: list[str]) -> int:
    """How many cells there are up to the last that is filled."""
    return next(count for count in range(len(cells), 0, -1) if cells[count - 1].strip())


def _usual(counts: Iterable[int]) -> int:
    return max(Counter(counts).items(), key=lambda item: item[::-1])[0]


def _find_header(head: list[Line], source: Source) -> int:
    """The header is the first row that names the texts or ids, or is as wide as most rows."""
    rows = [cells for _, cells in head]
    width = max(_usual(map(_extent, rows)), min(_usual(map(len, rows)), 2))
    is_header = (_extent(row) >= width or verbatim_columns(row, source.fields) for row in rows)
    return next((index for index, found in enumerate(is_header) if found), 0)


def _is_data(cells: list[str]) -> bool:
    """Headings are not numbers, except for the 0, 1, 2 that pandas gives an array's columns."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if len(numbers) > 1 and numbers == [str(count) for count in range(len(numbers))]:
        return False
    return cells[0] in numbers or not all(map(str.isdigit, numbers))


def _name_columns(header: list[str], source: Source) -> list[str]:
    names: dict[str, None] = {}
    for column, heading in enumerate(header):
        name = heading.strip() or ("index" if column == 0 else f"column_{column}")
        while name in names:
            name = f"{name}_{column}"
            source.warnings.add("Repeated headings renamed", [name], repr)
        names[name] = None
    return list(names)[: _extent(header)]


def _rectangular(
    lines: Iterable[Line], header: list[str], width: int, source: Source, delimiter: str | None
) -> Iterator[Line]:
    repeats_header = not _is_data(header) and width > 1
    for number, cells in lines:
        if cells[0] in TOTALS:
            source.warnings.add("Rows kept that look like totals", [number], "line {}".format)
        if repeats_header and cells == header:
            source.warnings.add("Repeated headers skipped", [number], "line {}".format)
        elif len(cells) == width:
            yield number, cells
        elif _extent(cells) <= width and (len(cells) > width or delimiter is None):
            yield number, (cells + [""] * width)[:width]
        else:
            advice = (
                f"Quote any cell that holds {delimiter!r}." if delimiter else "Name each column."
            )
            raise UnreadableFileError(
                f"The row on line {number} has {len(cells)} cells, but the header has {width}. "
                + advice
            )


def _batches(lines: Iterable[Line]) -> Iterator[tuple[list[int], list[list[str]]]]:
    numbers, rows, n_bytes = [], [], 0
    for number, cells in lines:
        numbers.append(number)
        rows.append(cells)
        n_bytes += sum(map(len, cells)) + BYTES_PER_CELL * len(cells)
        if n_bytes >= BATCH_BYTES:
            yield numbers, rows
            numbers, rows, n_bytes = [], [], 0
    if rows:
        yield numbers, rows
