"""Tables and JSON on standard output, and remarks on standard error."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence

import orjson

# A document must not move the cursor, recolour the terminal, or break a row.
NOT_PRINTED = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
PIPED_WIDTH = 160
GAP = "  "
MAX_LISTED = 8

Cell = str | float | None


def one_line(text: str) -> str:
    return NOT_PRINTED.sub(" ", text).strip()


def remark(text: str) -> None:
    print(one_line(text), file=sys.stderr)


def describe_columns(columns: Mapping[str, str | Sequence[str] | None]) -> str:
    """A sentence on which column of the input played which role. Empty if it had no columns."""

    def listed(names: str | Sequence[str]) -> str:
        quoted = [repr(name) for name in ([names] if isinstance(names, str) else names)]
        return " and ".join(quoted) if len(quoted) <= MAX_LISTED else f"{quoted[0]} to {quoted[-1]}"

    roles = [f"{role} from {listed(names)}" for role, names in columns.items() if names]
    numbered = "" if columns["id"] else " Rows are numbered from 0, as there is no id column."
    return f"Columns used: {'; '.join(roles)}.{numbered}" if roles else ""


def print_json(content: object) -> None:
    style = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    sys.stdout.buffer.write(orjson.dumps(content, option=style))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Print a line for each row. Only the last column is ever cut to fit the terminal.

    Rich's own table takes a millisecond a row, which is too slow for a whole file.
    """
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console

    console, rows = Console(), list(rows)
    lines = [headings, *([_cell(value) for value in row] for row in rows)]
    columns = range(len(headings) - 1)
    widths = [max(cell_len(line[column]) for line in lines) for column in columns]
    is_number = [any(isinstance(row[column], int | float) for row in rows) for column in columns]
    width = console.width if console.is_terminal else PIPED_WIDTH
    room = max(width - sum(widths) - len(GAP) * len(widths), 20)
    for *cells, last in lines:
        for column, cell in enumerate(cells):
            padding = " " * (widths[column] - cell_len(cell))
            cells[column] = padding + cell if is_number[column] else cell + padding
        last = last if cell_len(last) <= room else set_cell_size(last, room - 1) + "…"
        print(GAP.join([*cells, last]).rstrip())


def _cell(value: Cell) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return "" if value is None else one_line(str(value))
