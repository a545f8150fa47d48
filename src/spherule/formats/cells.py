"""Give each column of a spreadsheet the narrowest type that every one of its cells spells."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ["", "-", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]
GROUPING = "' "


@dataclass(frozen=True)
class Spelling:
    pattern: str
    type: pa.DataType
    decimal_mark: str = "."

    def fits(self, cells: pa.Array) -> bool:
        return pc.all(pc.match_substring_regex(cells, f"^({self.pattern})$"), min_count=0).as_py()

    def parse(self, cells: pa.Array) -> pa.Array:
        if self.type != pa.bool_():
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


class CellTypes:
    """Observe every batch of a file, settle, then convert each batch."""

    def __init__(self, names: list[str], verbatim: Collection[str], delimiter: str | None) -> None:
        self._delimiter = delimiter
        self._fitting = {
            name: [] if name in verbatim else [WHOLE, BOOLEAN, POINT, COMMA] for name in names
        }

    def observe(self, columns: list[pa.Array]) -> None:
        for fitting, column in zip(self._fitting.values(), columns, strict=True):
            if fitting:
                cells = _values(column)
                fitting[:] = [spelling for spelling in fitting if spelling.fits(cells)]

    def convert(self, columns: list[pa.Array]) -> dict[str, pa.Array]:
        return {
            name: fitting[0].parse(_values(cells)) if fitting else _blank_as_null(cells)
            for (name, fitting), cells in zip(self._fitting.items(), columns, strict=True)
        }

    def settle(self) -> list[str]:
        """Decide the columns whose cells, like 1.234, read two ways. Name those left in doubt."""
        doubtful = [name for name, fitting in self._fitting.items() if fitting == [POINT, COMMA]]
        evident = [mark for mark in (POINT, COMMA) if [mark] in self._fitting.values()]
        usual = COMMA if self._delimiter == ";" else POINT
        for name in doubtful:
            self._fitting[name] = evident[:1] or [usual]
        return [] if evident or self._delimiter in (",", None) else doubtful


def _blank_as_null(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _values(column: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(column)
    if pc.all(pc.string_is_ascii(cells)).as_py() is False:
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(cells, pa.array(MISSING)), None, cells)
