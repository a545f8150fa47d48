"""Read Parquet and Arrow."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from spherule.formats.containers.packing import open_members, parquet_shards
from spherule.formats.containers.source import Source
from spherule.formats.documents.batch import BATCH_BYTES, BATCH_ROWS
from spherule.formats.tables.builder import Batches, DocumentBuilder
from spherule.formats.tables.objects import METADATA_PREFIX, strip_metadata_prefix

REQUEST_MARK = {b"spherule": b"documents"}
"""The client puts this in an Arrow schema's metadata when the columns have the API's own names."""
PARTITION = re.compile(r"(?:^|(?<=/))([^/=]+)=([^/]*)/")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_parquet(source: Source, builder: DocumentBuilder) -> Batches:
    return _read_batches(_parquet_batches(source.path, source), source, builder)


def read_shards(source: Source, builder: DocumentBuilder) -> Batches:
    return _read_batches(_shard_batches(source), source, builder)


def _shard_batches(source: Source) -> Iterator[pa.RecordBatch]:
    """Parquet files as one table. A folder named like `year=2024` gives its files that column."""
    for name, file in open_members(source):
        if not parquet_shards([name]):
            continue
        path = source.path / name if source.path.is_dir() else source.copy_to_scratch(file)
        for batch in _parquet_batches(path, source):
            for key, value in PARTITION.findall(name):
                if key not in batch.schema.names:
                    cell = pa.scalar(None if value == NULL_PARTITION else unquote(value), "string")
                    batch = batch.append_column(key, pa.repeat(cell, len(batch)))
            yield batch


def _parquet_batches(path: Path, source: Source) -> Iterator[pa.RecordBatch]:
    footer = parquet.read_metadata(path)
    with parquet.ParquetFile(path, metadata=footer, buffer_size=1 << 12, pre_buffer=False) as file:
        # Arrow aborts the process when asked about a damaged column, but raises when it opens one.
        for group in range(footer.num_row_groups):
            next(file.reader.iter_batches(0, [group], use_threads=False), None)
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    chunks = [group.column(column) for group in groups for column in range(footer.num_columns)]
    n_bytes = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
    source.check_unpacked(n_bytes)
    # Keep strings dictionary-encoded until their decoded size has been checked against the limit.
    strings = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    coded = [name for name in footer.schema.to_arrow_schema().names if name in strings]
    with parquet.ParquetFile(
        path,
        read_dictionary=coded,
        buffer_size=1 << 20,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Nanoseconds end in 2262, and "never" is often 9999.
    ) as file:
        step = _rows_per_batch(footer.num_rows, n_bytes)
        name, ids = _range_index(footer)
        for batch in file.iter_batches(step, use_threads=False):
            if name is not None:
                batch = batch.add_column(0, name, pa.array(ids[: len(batch)], pa.int64()))
                ids = ids[len(batch) :]
            yield batch


def _range_index(footer: parquet.FileMetaData) -> tuple[str | None, range]:
    """pandas writes an index such as the ids 1, 2, 3 as a range in the footer, not as a column."""
    schema = footer.schema.to_arrow_schema()
    with suppress(LookupError, TypeError, ValueError):
        [index] = schema.pandas_metadata["index_columns"]
        name, ids = index["name"], range(index["start"], index["stop"], index["step"])
        # A tool that drops rows may leave the range as it was.
        if isinstance(name, str) and name not in schema.names and len(ids) == footer.num_rows:
            return name, ids
    return None, range(0)


def read_arrow(source: Source, builder: DocumentBuilder) -> Batches:
    with pa.memory_map(str(source.path)) as file:
        if source.head().startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
        yield from _read_batches(batches, source, builder)


def _read_batches(
    batches: Iterable[pa.RecordBatch], source: Source, builder: DocumentBuilder
) -> Batches:
    n_unpacked = 0
    for batch in batches:
        batch.validate(full=True)
        if batch.schema.metadata == REQUEST_MARK:
            builder.form = "request"
        n_bytes = sum(map(_decoded_size, batch.columns))
        n_unpacked += n_bytes
        source.check_unpacked(n_unpacked)
        step = _rows_per_batch(len(batch), n_bytes)
        for start in range(0, len(batch), step):
            table = _columns(batch.slice(start, step))
            yield strip_metadata_prefix(builder.from_table(table, builder.locator()))


def _rows_per_batch(n_rows: int, n_bytes: int) -> int:
    return min(max(BATCH_BYTES * n_rows // max(n_bytes, 1), 1), BATCH_ROWS)


def _decoded_size(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type) and not pa.types.is_primitive(column.type.value_type):
        lengths = pc.binary_length(column.dictionary.cast(pa.large_binary()))
        return pc.sum(lengths.take(column.indices), min_count=0).as_py()
    return max(column.nbytes, len(column))


def _columns(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    if isinstance(nested := columns.get("metadata"), pa.StructArray):
        del columns["metadata"]
        for field, column in zip(nested.type, nested.flatten(), strict=True):
            columns[METADATA_PREFIX * (field.name in columns) + field.name] = column
    return {name: _decoded(column) for name, column in columns.items()}


def _decoded(column: pa.Array) -> pa.Array:
    """Convert a column of any Arrow type to a type that JSON also has."""
    if isinstance(column, pa.ExtensionArray):
        if column.type.extension_name == "arrow.uuid":
            return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
        return _decoded(column.storage)
    if pa.types.is_dictionary(column.type):
        return _decoded(column.dictionary).take(column.indices)
    if pa.types.is_run_end_encoded(column.type):
        return _decoded(pc.run_end_decode(column))
    if pa.types.is_decimal(column.type):
        return _from_decimals(column)
    if pa.types.is_timestamp(column.type):
        return _from_timestamps(column)
    if pa.types.is_duration(column.type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), per_second)
    plain = _plain_type(column.type)
    return column if plain == column.type else column.cast(plain)


def _from_decimals(column: pa.Array) -> pa.Array:
    """Integers or floats where those hold the decimals exactly, and otherwise text."""
    texts = column.cast(pa.string())
    numbers = texts.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        if column.type.scale <= 0:
            return column.cast(pa.int64())
        if numbers.cast(pa.string()).cast(column.type).equals(column):
            return numbers
    return texts


def _from_timestamps(column: pa.Array) -> pa.Array:
    """ISO 8601, with as many decimals as it needs. Arrow keeps a time with a zone in UTC."""
    texts = column.view(pa.timestamp(column.type.unit)).cast(pa.string())
    if column.type.unit != "s":
        texts = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
    texts = pc.replace_substring(texts, " ", "T")
    return pc.binary_join_element_wise(texts, "Z", "") if column.type.tz else texts


def _plain_type(kind: pa.DataType) -> pa.DataType:
    """Replace dates and times at any depth with text, since Python cannot hold all of them."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        plain = _plain_type(kind.value_type)
        return kind if plain == kind.value_type else pa.large_list(plain)
    is_time = pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
    return pa.string() if is_time or kind in (pa.large_string(), pa.string_view()) else kind
