"""Give each column of a spreadsheet the narrowest type that every one of its cells spells."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spherule.formats.places import Places, Warnings

MISSING = ["", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]
ERROR_CELL = r"^#(N/A|NV|N/D|DIV/0!|[A-Z¡¿]{3,10}[!?])$"
GROUPING = "' "
N_PROBED, N_BLAMED = 16, 256
# These columns hold codes, even if the first file's all look like numbers.
CODE_NAME = re.compile(
    r"(?i)(\b|_|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(zip|post(al)?[ _]?code|plz|(tele)?phone|telefon|mobile|fax|version)([ _]?(code|number|no))?$"
)
AMOUNT_NAME = re.compile(r"(?i)amount|price|cost|total|sum|value|fee|score|rate|betrag|preis")


@dataclass(frozen=True)
class Spelling:
    pattern: str
    type: pa.DataType
    decimal_mark: str = "."

    def fitting(self, cells: pa.Array) -> pa.BooleanArray:
        return pc.match_substring_regex(cells, f"^({self.pattern})$")

    def fits(self, cells: pa.Array) -> bool:
        return pc.all(self.fitting(cells), min_count=0).as_py()

    def parse(self, cells: pa.Array) -> pa.Array:
        if self.type == pa.float64():
            noise = f"[+.,{GROUPING}]".replace(self.decimal_mark, "")
            cells = pc.replace_substring_regex(cells, noise, "")
            cells = pc.replace_substring(cells, self.decimal_mark, ".")
        return cells.cast(self.type)


def _decimal(mark: str, separator: str) -> Spelling:
    # Leading zeros or more digits than a float holds mean a code, which must stay as typed.
    whole = rf"(0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}([{separator}{GROUPING}]\d{{3}}){{1,4}})"
    number = rf"({whole}([{mark}]\d+)?|[{mark}]\d+)([eE][-+]?\d+)?|(?i:inf|infinity)"
    return Spelling(f"[-+]?({number})", pa.float64(), mark)


WHOLE = Spelling(r"-?(0|[1-9]\d{0,17})", pa.int64())
BOOLEAN = Spelling("(?i:true|false)", pa.bool_())
POINT, COMMA = _decimal(".", ","), _decimal(",", ".")
SPELLINGS = {
    "null": [WHOLE, BOOLEAN, POINT, COMMA],
    "int64": [WHOLE, POINT, COMMA],
    "double": [WHOLE, POINT, COMMA],
    "bool": [BOOLEAN],
}
"""What a cell may spell, by the type that its field has so far. Any other type is text."""
TRAITS = {
    "plus": r"^\+\d[\d ]*$",
    "minus": r"^-",
    "two decimals ending in 0": r"^\d+\.\d0$",
    "one decimal": r"^\d+\.[1-9]$",
}


@dataclass
class ColumnType:
    name: str
    known: str
    """The type of its field in the corpus."""
    spellings: list[Spelling]
    """Those that every cell so far fits. With none left, it is text."""
    is_empty: bool = True
    traits: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, name: str, known: str) -> "ColumnType":
        is_code = known == "null" and CODE_NAME.search(name)
        return cls(name, known, [] if is_code else SPELLINGS.get(known, []))

    def observe(self, column: pa.Array, places: Places) -> None:
        if self.known == "null":  # Most columns of text show that at once.
            self._narrow(_values(column[:N_PROBED]), places)
        if self.spellings:
            self._narrow(cells := _values(column), places)
            self.is_empty &= cells.null_count == len(cells)
            if self.known == "null" and self.spellings[:1] in ([POINT], [COMMA]):
                self.traits |= {trait for trait, cell in TRAITS.items() if _any(cells, cell)}

    @property
    def is_code(self) -> bool:
        """Whether its numbers would lose what was typed: a phone's plus, or 1.10 beside 1.9."""
        is_version = {"two decimals ending in 0", "one decimal"} <= self.traits
        is_phone = self.traits & {"plus", "minus"} == {"plus"}
        return (is_phone or is_version) and not AMOUNT_NAME.search(self.name)

    def convert(self, column: pa.Array) -> pa.Array:
        if not self.spellings:
            return as_typed(column)
        return pa.nulls(len(column)) if self.is_empty else self.spellings[0].parse(_values(column))

    def _narrow(self, cells: pa.Array, places: Places) -> None:
        fitting = [spelling for spelling in self.spellings if spelling.fits(cells)]
        if not fitting and self.known != "null":
            masks = (spelling.fitting(cells) for spelling in self.spellings)
            row = max(pc.index(mask, False).as_py() for mask in masks)
            kind = "true or false" if self.known == "bool" else "numbers"
            fault = f"has {cells[row].as_py()!a:.60} in {self.name!r}, which holds {kind}."
            raise places.refuse(row, f"{fault} Mend or empty the cell.")
        self.spellings = fitting


class CellTypes:
    """Observe every batch of a file, settle, then convert each batch."""

    def __init__(self, names: list[str], known: Mapping[str, str]) -> None:
        self._types = [ColumnType.of(name, known.get(name, "null")) for name in names]

    def observe(self, columns: list[pa.Array], places: Places) -> None:
        for kind, column in zip(self._types, columns, strict=True):
            kind.observe(column, places)

    def decimal_mark(self) -> str | None:
        """The one that some column's numbers show."""
        shown = [kind.spellings for kind in self._types if not kind.is_code]
        return next((one.decimal_mark for one in (POINT, COMMA) if [one] in shown), None)

    def settle(self, decimal_mark: str | None) -> Iterator[str]:
        """Decide each type. Without a mark, columns like 1.234 stay text, and are named."""
        for kind in self._types:
            if kind.is_code:
                kind.spellings = []
            elif kind.spellings == [POINT, COMMA]:
                kind.spellings = [one for one in (POINT, COMMA) if one.decimal_mark == decimal_mark]
                if not kind.spellings:
                    yield kind.name

    def convert(self, columns: list[pa.Array], verbatim: Collection[str]) -> dict[str, pa.Array]:
        return {
            kind.name: as_typed(cells) if kind.name in verbatim else kind.convert(cells)
            for kind, cells in zip(self._types, columns, strict=True)
        }


def as_typed(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def without_errors(cells: pa.Array, name: str, places: Places, warnings: Warnings) -> pa.Array:
    """Empty the cells where a formula failed, such as #DIV/0!."""
    if not pc.any(pc.starts_with(cells, "#")).as_py():
        return cells
    is_error = pc.match_substring_regex(cells, ERROR_CELL)
    rows = np.flatnonzero(is_error.to_numpy(zero_copy_only=False))
    kind = "Error cells read as empty"
    warnings.add(kind, rows, lambda row: f"{cells[row]} in {name!r} of {places.name(row)}")
    return pc.if_else(is_error, "", cells)


def nearly_a_number(name: str, cells: pa.ChunkedArray) -> str | None:
    """A cell to blame, if a column of text is mostly numbers, or amounts such as (45.10) or $5."""
    some = _values(cells[:N_BLAMED].combine_chunks().cast(pa.string())).drop_null()
    number = f"({POINT.pattern}|{COMMA.pattern})"
    is_amount = pc.match_substring_regex(
        some, rf"^\(?-?[$€£]? ?{number} ?(\pL{{1,3}}|[%$€£])?[-)]?$"
    )
    is_code = CODE_NAME.search(name) or _any(some, r"^(0\d|\+\d)")
    if is_code or 2 * is_amount.true_count <= len(some):
        return None
    others = some.filter(pc.invert(pc.match_substring_regex(some, f"^{number}$")))
    return (others if len(others) else some)[0].as_py()


def _any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _values(column: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(column)
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
