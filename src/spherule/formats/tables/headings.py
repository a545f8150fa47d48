"""Tell the rows at the top of a grid apart: titles, the header, further headings, and data."""

import re
from collections.abc import Collection
from itertools import zip_longest
from statistics import multimode

from spherule.formats.cells import ERROR_CELL, MISSING
from spherule.formats.schema import first_named, name_key

Row = list[str]

MAX_HEADING_ROWS = 4
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
# A cell that holds data and not a heading: an id, a number, a date or a flag.
VALUE = re.compile(r"(?i)(?!\{)(?!.*[^\W\d]{3}\s+[^\W\d]{3}).{0,40}\d.{0,24}|true|false")
UNIT = re.compile(r"[(\[{].*[)\]}]|[%$€£]|[A-Z]{3}")
WORD = re.compile(r"[^\W\d]{4}")
PLACEHOLDER = re.compile(r"(?i)unknown|pending|missing|none|n/?a|tb[acd]|\?+")
SURVEY_LABELS = frozenset({"Response", "Open-Ended Response"})
MIN_SHARE_OF_VALUES = 0.9
MAX_LABEL_WORDS = 4


def find_headings(rows: list[Row], role_names: Collection[str]) -> tuple[int | None, int]:
    """The index of the header row, or None, and the index of the first row of data."""
    usual_extent, usual_length = max(multimode(map(extent, rows))), max(multimode(map(len, rows)))
    width = max(usual_extent, min(usual_length, 2))
    is_wide = (extent(row) >= width or first_named(role_names, row) for row in rows)
    first = next((index for index, found in enumerate(is_wide) if found), 0)
    if _is_data(rows[first]):
        return None, first
    # Only the first few rows can be headings. They are compared with the rows below them.
    n_judged = min(MAX_HEADING_ROWS - 1, max((len(rows) - first - 1) // 2, 1))
    data, end = rows[first + 1 + n_judged :], first + 1
    while end <= first + n_judged and data and _is_heading(rows[end], rows[end - 1], data):
        end += 1
    if end == first + 1 < len(rows) and _is_under_groups(rows[end], rows[first], role_names):
        end += 1
    # A heading that spans a group of columns leaves cells empty, or repeats itself.
    header = max(range(first, end), key=lambda index: len({*map(str.strip, rows[index])} - {""}))
    return header, end


def extent(cells: Row) -> int:
    """How many cells there are up to the last that is filled."""
    return next(count for count in range(len(cells), 0, -1) if cells[count - 1].strip())


def _is_data(cells: Row) -> bool:
    """Headings are not numbers, except for the 0, 1, 2 that pandas gives an array's columns."""
    numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
    if len(numbers) > 1 and numbers == [str(count) for count in range(len(numbers))]:
        return False
    return cells[0] in numbers or not all(map(str.isdigit, numbers))


def _is_heading(row: Row, above: Row, data: list[Row]) -> bool:
    """Whether a row lacks values in the columns that hold ids, numbers or dates in the `data`."""
    # Survey tools name each question's options in a row that is empty under the respondent's id.
    is_indented = not row[0].strip()
    if is_indented and not SURVEY_LABELS.isdisjoint(row):
        return True
    misfits = []
    for cell, *below in zip_longest(row, *data, fillvalue=""):
        cell, filled = cell.strip(), [one for one in map(str.strip, below) if one not in MISSING]
        if cell in filled and not is_indented:  # Only a survey's answers repeat their heading.
            return False
        n_values = sum(VALUE.fullmatch(one) is not None for one in filled)
        if not filled or n_values < MIN_SHARE_OF_VALUES * len(filled):
            continue
        is_label = WORD.search(cell) and all(map(NUMBER.fullmatch, filled))  # Such as Rating (1-5).
        if (VALUE.fullmatch(cell) and not is_label) or cell in filled or re.match(ERROR_CELL, cell):
            return False
        is_word = cell not in MISSING and not PLACEHOLDER.fullmatch(cell)
        if is_word or (not cell and len(filled) == len(below)):
            misfits.append(cell)
    words = set(filter(None, misfits))
    pairs = zip(row, above, strict=False)
    echoes = any(cell.strip() and name_key(cell) == name_key(upper) for cell, upper in pairs)
    is_terse = all(len(cell.split()) <= MAX_LABEL_WORDS for cell in row)
    is_gap = is_indented and is_terse and len(misfits) > 2 and not words
    return len(words) > 1 or is_gap or (bool(words) and (echoes or any(map(UNIT.fullmatch, words))))


def _is_under_groups(row: Row, above: Row, role_names: Collection[str]) -> bool:
    """Whether `row` names each column, where the row `above` only names groups of columns."""
    has_gaps = not all(map(str.strip, above[1 : extent(row)])) and all(map(str.strip, row[1:]))
    return has_gaps and bool(first_named(role_names, row)) and not first_named(role_names, above)
