"""Infer a column's type from cells of text: the narrowest type that every cell parses as."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spherule.formats.diagnostics import Locator, Warnings

MISSING = ["", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]
ERROR_CELL = r"^#(N/A|NV|N/D|DIV/0!|[A-Z¡¿]{3,10}[!?])$"
GROUPING = "' "  # These part thousands, whichever the decimal mark is.
N_PROBED, N_SAMPLED = 16, 256
# Columns with these names hold codes, even if all their cells in the first file look like numbers.
CODE_NAME = re.compile(
    r"(?i)(\b|_|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(zip|post(al)?[ _]?code|plz|(tele)?phone|telefon|mobile|fax|version)([ _]?(code|number|no))?$"
)
AMOUNT_NAME = re.compile(r"(?i)amount|price|cost|total|sum|value|fee|score|rate|betrag|preis")


@dataclass(frozen=True)
class CellFormat:
    """One way to write a number or a boolean."""

    pattern: str
    type: pa.DataType
    decimal_mark: str = "."

    def matches(self, cells: pa.Array) -> pa.BooleanArray:
        return pc.match_substring_regex(cells, f"^({self.pattern})$")

    def parse(self, cells: pa.Array) -> pa.Array:
        if self.type == pa.float64():
            noise = f"[+.,{GROUPING}]".replace(self.decimal_mark, "")
            cells = pc.replace_substring_regex(cells, noise, "")
            cells = pc.replace_substring(cells, self.decimal_mark, ".")
        return cells.cast(self.type)


def _decimal(mark: str, separator: str) -> CellFormat:
    # Leading zeros or more digits than a float holds mean a code, which must stay as typed.
    whole = rf"(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{separator}{GROUPING}]\d{{3}}){{1,4}})"
    number = rf"({whole}([{mark}]\d+)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity)"
    return CellFormat(f"[-+]?({number})", pa.float64(), mark)


INTEGER = CellFormat(r"-?(0|[1-9]\d{0,17})", pa.int64())
BOOLEAN = CellFormat("(?i:true|false)", pa.bool_())
POINT, COMMA = _decimal(".", ","), _decimal(",", ".")
CELL_FORMATS = {
    "null": [INTEGER, BOOLEAN, POINT, COMMA],
    "int64": [INTEGER, POINT, COMMA],
    "double": [INTEGER, POINT, COMMA],
    "bool": [BOOLEAN],
}
"""The formats that a cell may have, by its field's type in the corpus. Other types are text."""
CODE_SIGNS = {  # What `ColumnType.is_code` needs to know of a column of decimals.
    "plus": r"^\+\d[\d ]*$",
    "minus": r"^-",
    "two decimals ending in 0": r"^\d+\.\d0$",
    "one decimal": r"^\d+\.[1-9]$",
}


class ColumnType:
    """Observe every batch of a column's cells, and then convert each batch."""

    def __init__(self, name: str, stored: Mapping[str, str]) -> None:
        """`stored` has the type of each field in the corpus."""
        self.name, self.stored = name, stored.get(name, "null")
        is_code = self.stored == "null" and CODE_NAME.search(name)
        self.formats = [] if is_code else CELL_FORMATS.get(self.stored, [])
        """The formats that every cell so far fits. With none left, the column is text."""
        self.is_empty = True
        self.signs: set[str] = set()

    def observe(self, column: pa.Array, locator: Locator) -> None:
        if self.stored == "null":  # A few cells are enough to rule out most columns of text.
            self._narrow(_cleaned(column[:N_PROBED]), locator)
        if self.formats:
            self._narrow(cells := _cleaned(column), locator)
            self.is_empty &= cells.null_count == len(cells)
            if self.stored == "null" and self.formats[:1] in ([POINT], [COMMA]):
                self.signs |= {sign for sign, cell in CODE_SIGNS.items() if _any(cells, cell)}

    @property
    def is_code(self) -> bool:
        """Whether parsing would lose what was typed: a phone's plus, or version 1.10 beside 1.9."""
        is_version = {"two decimals ending in 0", "one decimal"} <= self.signs
        is_phone = self.signs & {"plus", "minus"} == {"plus"}
        return (is_phone or is_version) and not AMOUNT_NAME.search(self.name)

    def convert(self, column: pa.Array) -> pa.Array:
        if not self.formats:
            return as_text(column)
        return pa.nulls(len(column)) if self.is_empty else self.formats[0].parse(_cleaned(column))

    def _narrow(self, cells: pa.Array, locator: Locator) -> None:
        masks = {format: format.matches(cells) for format in self.formats}
        fitting = [format for format, mask in masks.items() if not mask.false_count]
        if not fitting and self.stored != "null":
            row = max(pc.index(mask, False).as_py() for mask in masks.values())
            kind = "true or false" if self.stored == "bool" else "numbers"
            fault = f"has {cells[row].as_py()!a:.60} in {self.name!r}, which holds {kind}."
            raise locator.error(row, f"{fault} Mend or empty the cell.")
        self.formats = fitting


def as_text(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def without_errors(cells: pa.Array, name: str, locator: Locator, warnings: Warnings) -> pa.Array:
    """Empty the cells where a formula failed, such as #DIV/0!."""
    if not pc.any(pc.starts_with(cells, "#")).as_py():
        return cells
    is_error = pc.match_substring_regex(cells, ERROR_CELL)
    rows = np.flatnonzero(is_error.to_numpy(zero_copy_only=False))
    kind = "Error cells read as empty"
    warnings.add(kind, rows, lambda row: f"{cells[row]} in {name!r} of {locator.name(row)}")
    return pc.if_else(is_error, "", cells)


def find_non_number(name: str, cells: pa.ChunkedArray) -> str | None:
    """Find a cell that shows why a column of mostly numbers or amounts, such as $5, is text."""
    sample = _cleaned(cells[:N_SAMPLED].combine_chunks().cast(pa.string())).drop_null()
    number = f"({POINT.pattern}|{COMMA.pattern})"
    is_amount = pc.match_substring_regex(
        sample, rf"^\(?-?[$€£]? ?{number} ?(\pL{{1,3}}|[%$€£])?[-)]?$"
    )
    is_code = CODE_NAME.search(name) or _any(sample, r"^(0\d|\+\d)")
    if is_code or 2 * is_amount.true_count <= len(sample):
        return None
    others = sample.filter(pc.invert(pc.match_substring_regex(sample, f"^{number}$")))
    return (others if len(others) else sample)[0].as_py()


def _any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _cleaned(column: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(column)
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
