"""Arrow tables whose batches may differ in their fields: storing them, and joining them."""

from functools import cache
from pathlib import Path

import orjson
import pyarrow as pa

from spherule.errors import InvalidDocumentError
from spherule.service.storage import disk

SHARED_NULLS = 1 << 16


def append(path: Path, table: pa.Table) -> None:
    """Add an Arrow stream to a file. Each has its own schema, as a later batch may add fields."""
    disk.require_room(path.parent, table.nbytes)
    with path.open("ab") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)


def read(path: Path) -> pa.Table:
    streams = []
    with pa.memory_map(str(path)) as file:
        while file.tell() < file.size():
            streams.append(pa.ipc.open_stream(file).read_all())
    return _concatenate_streams(streams)


def _concatenate_streams(tables: list[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    # As within a batch, a field of one file whose values differ in type is kept as text.
    for name in {name for table in tables for name in table.column_names}:
        try:
            concatenate([table.select([name]) for table in tables if name in table.column_names])
        except InvalidDocumentError:
            tables = [_with_text(table, name) for table in tables]
    return concatenate(tables)


def _with_text(table: pa.Table, name: str) -> pa.Table:
    if name not in table.column_names:
        return table
    values = table[name].to_pylist()
    texts = [v if v is None or isinstance(v, str) else orjson.dumps(v).decode() for v in values]
    return table.set_column(table.column_names.index(name), name, pa.array(texts, pa.string()))


def concatenate(tables: list[pa.Table]) -> pa.Table:
    try:
        schema = pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
        return pa.concat_tables([_widened(table, schema) for table in tables])
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InvalidDocumentError(
            f"A metadata field keeps the type that the corpus's `fields` give it. {error}"
        ) from None


def _widened(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Add absent columns as views of shared nulls. Arrow would allocate each for every row."""
    if table.schema == schema:
        return table
    present = {field.name for field in table.schema if field.type != pa.null()}
    n_chunks = -(-len(table) // SHARED_NULLS)
    columns = [
        table[field.name].cast(field.type)
        if field.name in present
        else pa.chunked_array([_nulls(field.type)] * n_chunks, field.type)[: len(table)]
        for field in schema
    ]
    return pa.table(columns, schema=schema)


@cache
def _nulls(kind: pa.DataType) -> pa.Array:
    return pa.nulls(SHARED_NULLS, kind)
