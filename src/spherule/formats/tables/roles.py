"""Give a table's columns their roles: by the options, else by the corpus, else by a guess."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from spherule.errors import InvalidDocumentError, InvalidOptionError, InvalidRowsError
from spherule.formats.diagnostics import Locator, Warnings
from spherule.formats.documents.batch import Fields, Table
from spherule.formats.schema import Columns, Schema, first_named
from spherule.formats.tables import guesses
from spherule.formats.tables.guesses import ID_NAMES, VECTOR_NAMES, quoted


def find_roles(
    table: Table, fields: Fields, schema: Schema, locator: Locator, warnings: Warnings
) -> Columns:
    names = list(table)
    columns = roles_from_options(fields, names)
    if schema.layout:
        columns = _require_all(columns.or_else(schema.columns), names)
    # A metadata field of the corpus never gains a role, or documents would differ between files.
    taken = {*columns.names, *schema.fields}
    free = [name for name in names if name not in taken]
    kept = listed_columns(fields.metadata_fields, names)
    free = [name for name in free if name not in kept or first_named(ID_NAMES, [name])]
    if not columns.id:
        columns = replace(columns, id=guesses.guess_id(table, free, locator, warnings))
    if schema.layout:
        return columns
    free = [name for name in free if name != columns.id and not first_named(ID_NAMES, [name])]
    columns = _with_content(columns, {name: table[name] for name in free}, locator)
    if not (columns.text or columns.vector):
        raise InvalidOptionError(
            f"No column is evidently the text or the vector. The columns are {quoted(names)}. "
            "Name one with text_field or vector_field."
        )
    return columns


def _with_content(columns: Columns, table: Table, locator: Locator) -> Columns:
    vector = columns.vector or guesses.guess_vector(table)
    series = () if vector else guesses.guess_vector_columns(table)
    if guesses.is_embedding(series, table):
        vector = series
    columns = replace(columns, vector=vector)
    others = {name: table[name] for name in table if name not in columns.vector_names}
    # Beside vectors, texts only label the clusters, so an ambiguous text column is not an error.
    with suppress(InvalidOptionError) if vector else nullcontext():
        is_optional = bool(vector or series)
        texts = columns.text or guesses.guess_texts(others, locator, needs_phrases=is_optional)
        columns = replace(columns, text=texts)
    return columns if columns.text or vector else replace(columns, vector=series or None)


def api_roles(table: Table, fields: Fields, *, has_weights: bool) -> Columns:
    """The roles of the API's own keys, such as "text", which every corpus accepts."""
    own = Columns(
        text=("text",) if "text" in table else (),
        id="id" if "id" in table else None,
        vector=next((name for name in ("vector", "sparse") if name in table), None),
        weight="weight" if has_weights and "weight" in table else None,
    )
    return roles_from_options(fields, list(table)).or_else(own)


def with_named_keys(fields: Fields, keys: Collection[str], stored: Columns) -> Fields:
    """Find a request's id and vector under the usual names in files, or the corpus's id column."""
    free = sorted(set(keys).difference(listed_columns(fields.metadata_fields, list(keys))))
    id_ = first_named(["id", *filter(None, [stored.id]), *ID_NAMES], free)
    vector = first_named(VECTOR_NAMES, free)
    return replace(
        fields, id_field=fields.id_field or id_, vector_field=fields.vector_field or vector
    )


def with_late_roles(columns: Columns, late: Table, fields: Fields) -> Columns:
    """Give roles to the JSON keys that first appear after the first batch."""
    free = set(late).difference(listed_columns(fields.metadata_fields, list(late)))
    vector = None if columns.vector else first_named(VECTOR_NAMES, free)
    if vector and any(map(guesses.is_vector, guesses.sample(late[vector]))):
        raise InvalidRowsError(
            f"Row 0 has no {vector!r}, but later rows do. All need one, or none."
        )
    return replace(columns, id=columns.id or first_named(ID_NAMES, late))


def roles_from_options(fields: Fields, names: list[str]) -> Columns:
    def found(option: str) -> str | None:
        name = getattr(fields, option)
        return require_column(name, names, option) if name else None

    texts = tuple(
        require_column(name, names, "text_field")
        for name in listed_columns(fields.text_field, names)
    )
    return Columns(texts, found("id_field"), found("vector_field"), found("weight_field"))


def _require_all(columns: Columns, names: list[str]) -> Columns:
    roles = {"text": columns.text, "id": [columns.id], "vector": columns.vector_names}
    for role, needed in (roles | {"weight": [columns.weight]}).items():
        if lacking := [name for name in needed if name and name not in names]:
            raise InvalidDocumentError(
                f"The corpus takes its {role} from {quoted(lacking)}, which this file lacks. Its "
                f"columns are {quoted(names)}. Add that, or name another with {role}_field."
            )
    return columns


def listed_columns(option: str | Sequence[str] | None, names: list[str]) -> list[str]:
    """The columns that an option names, as a list or in one string with commas between them."""
    found: list[str] = []
    for entry in [option] if isinstance(option, str) else option or []:
        parts = [entry] if first_named([entry], names) else entry.split(",")
        found += (first_named([part], names) or part for part in parts if part)
    return found


def require_column(name: str, names: list[str], option: str) -> str:
    if found := first_named([name], names):
        return found
    raise InvalidOptionError(f"{option} names {name!r}, but the columns are {quoted(names)}.")


def header_names(fields: Fields, schema: Schema) -> list[str]:
    """Names that mark a row of a grid as its header."""
    given = [*listed_columns(fields.text_field, []), fields.id_field or ""]
    return list(filter(None, [*given, *schema.columns.names, *ID_NAMES, "text"]))
