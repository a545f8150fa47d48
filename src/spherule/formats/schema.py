"""What a corpus has settled about its input: which column plays which role, and each one's type."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pyarrow as pa

from spherule.errors import InputError
from spherule.formats import times
from spherule.formats.tables.cells import nearly_a_number
from spherule.formats.times import DateOrder

TIMESTAMP = "timestamp"
ORDER_NAMES = {"day_first": " with the day first", "month_first": " with the month first"}


@dataclass(frozen=True)
class Columns:
    """Which columns of the input play which role. The others are metadata."""

    text: tuple[str, ...] = ()
    """Several are joined, a line apart."""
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
        """With `other`'s column for each role that has none."""
        return Columns(**{role: name or vars(other)[role] for role, name in vars(self).items()})


@dataclass(frozen=True)
class Dialect:
    """How a spreadsheet was saved."""

    delimiter: str | None = None
    decimal_mark: str | None = None
    """None if no number showed it."""
    is_plain_utf8: bool = True


@dataclass(frozen=True)
class Layout:
    """What a table looked like, so that later ones are read alike and exports resemble it."""

    header: tuple[str, ...]
    """The columns that are stored, but for the vector's, in their order."""
    metadata_fields: tuple[str, ...] | None = None
    """Where set, no other column is kept as metadata."""
    has_integer_ids: bool = False
    dialect: Dialect = Dialect()


@dataclass(frozen=True)
class Schema:
    columns: Columns = Columns()
    layout: Layout | None = None
    """Set by the first table. Until then, `columns` bind no file."""
    fields: dict[str, str] = field(default_factory=dict)
    """The type of each metadata field."""
    date_orders: dict[str, DateOrder] = field(default_factory=dict)
    """For each field that holds times. While that is ambiguous, its type is `string`."""

    @property
    def timestamps(self) -> dict[str, DateOrder]:
        return {name: one for name, one in self.date_orders.items() if one != "ambiguous"}

    def respelled(self, names: Iterable[str]) -> list[str]:
        """A later file's names for its columns, as this schema spells them."""
        names = list(names)
        missing = {*self.columns.names, *self.fields}.difference(names)
        spellings = {name_key(name): name for name in sorted(missing)}
        known = {*self.columns.names, *self.fields}
        return [name if name in known else spellings.pop(name_key(name), name) for name in names]

    def with_input(self, columns: Columns, layout: Layout | None) -> Self:
        """A role, once given, stays."""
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
        """`added` has every field in its stored type, and holds the values of one write."""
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
        """Name the fields of one write that are text, where their sender may expect otherwise."""
        for name, values in added.items():
            if self.date_orders.get(name) == "ambiguous":
                yield (
                    f"The dates in {name!r} are ambiguous, since the day or the month may come "
                    "first. They are text until a later date shows which. YYYY-MM-DD never is."
                )
            elif self.fields[name] == "string" and (cell := nearly_a_number(name, values)):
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
    """An exact name wins over one that differs in case or in its spaces."""
    names = list(names)
    spellings = {name_key(name): name for name in names} | {name: name for name in names}
    found = (spellings.get(name) or spellings.get(name_key(name)) for name in wanted)
    return next(filter(None, found), None)
