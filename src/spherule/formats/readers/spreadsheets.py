"""Read CSV, TSV and xlsx as rows of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from spherule.errors import UnreadableFileError
from spherule.formats.containers.source import MAX_RECORD_BYTES, Source, rest_of_line
from spherule.formats.readers.text import not_utf8
from spherule.formats.schema import Dialect
from spherule.formats.tables.builder import Batches, DocumentBuilder
from spherule.formats.tables.grids import N_HEAD_ROWS, Line, read_grid

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

SAMPLED_BYTES = 1 << 20
COVER_RATIO = 8  # A sheet with this many times fewer cells than another is a cover or notes.
# The first wins a tie. Commas come late since they also occur in prose and in numbers.
DIALECTS: list[dict[str, Any]] = [
    {"delimiter": "\t"},
    {"delimiter": "\t", "quoting": csv.QUOTE_NONE},
    {"delimiter": ";", "skipinitialspace": True},
    {"delimiter": ",", "skipinitialspace": True},
    {"delimiter": "|"},
]
COMMAS = DIALECTS[3]
ESCAPED = re.compile(r"_x(00[01][0-9A-Fa-f])_")  # How a workbook stores a control character.


def read_delimited(source: Source, builder: DocumentBuilder) -> Batches:
    csv.field_size_limit(MAX_RECORD_BYTES)
    with source.path.open("rb") as file:
        head = (file.read(SAMPLED_BYTES) + rest_of_line(file)).decode(errors="replace")
    dialect = max(DIALECTS, key=lambda dialect: _regularity(head, dialect))
    dialect = dialect if _regularity(head, dialect) else COMMAS
    builder.dialect = replace(builder.dialect, delimiter=dialect["delimiter"])
    return read_grid(_delimited_lines(source, dialect), builder, source.scratch)


def _regularity(head: str, dialect: dict[str, Any]) -> float:
    """The share of the first lines that a dialect splits into the same number of cells.

    A share under a third counts as 0, since the delimiter is then only punctuation in the text.
    """
    reader = csv.reader(io.StringIO(head, newline=""), strict=True, **dialect)
    widths: list[int] = []
    try:
        for cells in islice(filter(None, reader), N_HEAD_ROWS):
            widths.append(len(cells))
    except csv.Error:
        widths.append(1)  # A broken row counts as one that the dialect does not split.
    counts = Counter(width for width in widths if width > 1)
    share = max(counts.values(), default=0) / max(len(widths), 1)
    return share if share >= 1 / 3 else 0


def _delimited_lines(source: Source, dialect: dict[str, Any]) -> Iterator[Line]:
    lines = map(bytes.decode, chain.from_iterable(source.raw_lines()))
    reader = csv.reader(lines, strict=True, **dialect)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except UnicodeDecodeError:
        raise not_utf8(reader.line_num + 1) from None
    except csv.Error as error:
        raise UnreadableFileError(
            f"The row on line {number} is broken: {error}. A quoted cell must be closed, and a "
            'quote inside it doubled ("").'
        ) from None


def read_xlsx(source: Source, builder: DocumentBuilder) -> Batches:
    builder.dialect = Dialect(is_plain_utf8=False)
    return read_grid(_sheet_lines(source), builder, source.scratch)


def _sheet_lines(source: Source) -> Iterator[Line]:
    import openpyxl  # It takes a fifth of a second to load.

    with (
        source.path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
        for sheet in visible:
            sheet.reset_dimensions()  # The declared size is often wrong, and would pad every row.
        sizes = {sheet: size for sheet in visible if (size := _count_first_cells(sheet.values))}
        if not sizes:
            raise UnreadableFileError("The workbook is empty: no visible sheet has a filled cell.")
        chosen = next(sheet for sheet in sizes if COVER_RATIO * sizes[sheet] > max(sizes.values()))
        others = [sheet.title for sheet in sizes if sheet is not chosen]
        source.warnings.add(f"Sheets besides {chosen.title!r} not read", others, repr)
        n_cells = 0
        for number, row in enumerate(chosen.rows, start=1):
            n_cells += len(row) + 1
            source.check_unpacked(8 * n_cells)
            yield number, [_as_shown(cell) for cell in row]


def _count_first_cells(rows: Iterator[tuple[object, ...]]) -> int:
    return sum(cell not in (None, "") for row in islice(rows, N_HEAD_ROWS) for cell in row)


def _as_shown(cell: "ReadOnlyCell") -> str:
    if cell.value is None:
        return ""
    if type(cell.value) is str:
        return ESCAPED.sub(lambda escape: chr(int(escape[1], 16)), cell.value)
    if type(cell.value) is int and not cell.number_format.strip("0"):
        return str(cell.value).zfill(len(cell.number_format))  # The format 000 shows 7 as 007.
    return str(cell.value).removesuffix(" 00:00:00" if cell.is_date else "")
