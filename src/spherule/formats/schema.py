"""A corpus's schema: which column of its input plays which role, and each field's type."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from spherule.errors import InputError
from spherule.formats import times
from spherule.formats.cells import find_non_number
from spherule.formats.times import DateOrder

TIMESTAMP = "timestamp"
ORDER_NAMES = {"day_first": " with the day first", "month_first": " with the month first"}


@dataclass(frozen=True)
class Columns:
    """Which columns of the input play which role. The others are metadata."""

    text: tuple[str, ...] = ()
    """Several columns are joined with newlines."""
    id: str | None = None
    vector: str | tuple[str, ...] | None = None
    """The column of vectors, or the columns that each hold one of a vector's numbers."""
    weight: str | None = None

    @property
    def vector_names(self) -> tuple[str, ...]:
        return (self.vector,) if isinstance(self.vector, str) else self.vector or ()

    @property
    def names(self) -> list[str]:
        return list(filter(None, [self.id, *self.text, *self.vector_names, self.weight]))

    def or_else(self, other: "Columns") -> "Columns":
        """Fill each role that has no column from `other`."""
        return Columns(**{role: name or vars(other)[role] for role, name in vars(self).items()})


@dataclass(frozen=True)
class Dialect:
    """How a spreadsheet was saved."""

    delimiter: str | None = None
    decimal_mark: str | None = None
    """None until a number in the file shows which mark it uses."""
    is_plain_utf8: bool = True


@dataclass(frozen=True)
class Layout:
    """What a table looked like, so that later ones are read alike and exports resemble it."""

    header: tuple[str, ...]
    """The stored columns in the file's order, without those of the vector."""
    metadata_fields: tuple[str, ...] | None = None
    """Where set, no other column is kept as metadata."""
    has_integer_ids: bool = False
    dialect: Dialect = Dialect()


@dataclass(frozen=True)
class Schema:
    columns: Columns = Columns()
    layout: Layout | None = None
    """Set by the first table. Until then, a file need not have the `columns`."""
    fields: dict[str, str] = field(default_factory=dict)
    """The type of each metadata field."""
    date_orders: dict[str, DateOrder] = field(default_factory=dict)
    """The order of day and month in each field of times. An ambiguous field has type `string`."""

    @property
    def timestamps(self) -> dict[str, DateOrder]:
        return {name: one for name, one in self.date_orders.items() if one != "ambiguous"}

    def canonical_names(self, names: Collection[str]) -> list[str]:
        """Spell a later file's column names as this schema does, ignoring case and spaces."""
        known = {*self.columns.names, *self.fields}
        missing = {name_key(name): name for name in sorted(known.difference(names))}
        return [name if name in known else missing.pop(name_key(name), name) for name in names]

    def with_input(self, columns: Columns, layout: Layout | None) -> Self:
        """Take in the columns and layout of one more input. A role that has a column keeps it."""
        if self.layout is None:
            settled = columns if layout else self.columns.or_else(columns)
            return replace(self, columns=settled, layout=layout)
        if layout is None:
            return self
        dialect, header = self.layout.dialect, dict.fromkeys(self.layout.header + layout.header)
        if dialect.delimiter == layout.dialect.delimiter and not dialect.decimal_mark:
            dialect = replace(dialect, decimal_mark=layout.dialect.decimal_mark)
        layout = replace(self.layout, header=tuple(header), dialect=dialect)
        return replace(self, columns=self.columns.or_else(columns), layout=layout)

    def with_fields(
        self, added: Mapping[str, pa.ChunkedArray], refuse: Callable[[int, str], InputError]
    ) -> Self:
        """Take in one write's metadata. `added` has every field, each in its stored type."""
        types = {name: str(values.type).replace("large_", "") for name, values in added.items()}
        orders = dict(self.date_orders)
        for name, values in added.items():
            is_new = self.fields.get(name, "null") == "null"
            if types[name] != "string" or not (is_new or name in orders):
                continue
            if values.null_count == len(values):
                continue
            values, known = values.cast(pa.string()), orders.pop(name, "any")
            order = times.common_order(known, times.column_order(values))
            if order and (not is_new or times.given(values).null_count < len(values)):
                orders[name] = order
            elif name in self.timestamps:
                raise refuse(*_first_misfit(name, values, known))
        schema = replace(self, date_orders=orders)
        return replace(schema, fields={**types, **dict.fromkeys(schema.timestamps, TIMESTAMP)})

    def warnings(self, added: Mapping[str, pa.ChunkedArray]) -> Iterator[str]:
        """Warn of one write's fields that are stored as text, but look like dates or numbers."""
        for name, values in added.items():
            if self.date_orders.get(name) == "ambiguous":
                yield (
                    f"The dates in {name!r} are ambiguous, since the day or the month may come "
                    "first. They are text until a later date shows which. YYYY-MM-DD never is."
                )
            elif self.fields[name] == "string" and (cell := find_non_number(name, values)):
                yield f"The field {name!r} is text, not numbers. It holds {cell!a:.60}."


def _first_misfit(name: str, values: pa.ChunkedArray, order: DateOrder) -> tuple[int, str]:
    for row, text in enumerate(times.given(values).to_pylist()):
        if text is not None:
            if (narrowed := times.common_order(order, times.order_of(text))) is None:
                fault = f"has {text!a:.60} in {name!r}, which holds times"
                return row, f"{fault}{ORDER_NAMES.get(order, '')}. Write YYYY-MM-DD, or nothing."
            order = narrowed
    raise AssertionError("Every value fits.")


def name_key(name: str) -> str:
    """Case and spaces do not tell two columns apart."""
    return name.strip().casefold().replace(" ", "_")


def first_named(wanted: Iterable[str], names: Iterable[str]) -> str | None:
    """The first of `wanted` that is among `names`. An exact match wins over one by `name_key`."""
    names = list(names)
    spellings = {name_key(name): name for name in names} | {name: name for name in names}
    found = (spellings.get(name) or spellings.get(name_key(name)) for name in wanted)
    return next(filter(None, found), None)
