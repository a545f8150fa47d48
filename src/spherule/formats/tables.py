"""Read Parquet and Arrow."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from spherule.formats.objects import unshadow
from spherule.formats.places import Places
from spherule.formats.source import BATCH_BYTES, BATCH_ROWS, Batch, Source


def read_parquet(source: Source) -> Iterator[Batch]:
    footer = parquet.read_metadata(source.path)
    with parquet.ParquetFile(
        source.path, metadata=footer, buffer_size=1 << 12, pre_buffer=False
    ) as file:
        # Arrow aborts the process when asked about a damaged column, but raises when it opens one.
        for group in range(footer.num_row_groups):
            next(file.reader.iter_batches(0, [group], use_threads=False), None)
    groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
    chunks = [group.column(column) for group in groups for column in range(footer.num_columns)]
    n_bytes = sum(max(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks)
    source.check_unpacked(n_bytes)
    # A string that repeats is stored once, so it stays coded until its real size is known.
    strings = {chunk.path_in_schema for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"}
    coded = [name for name in footer.schema.to_arrow_schema().names if name in strings]
    with parquet.ParquetFile(
        source.path, read_dictionary=coded, buffer_size=1 << 20, pre_buffer=False
    ) as file:
        step = _rows_per_batch(footer.num_rows, n_bytes)
        yield from _read_batches(file.iter_batches(step, use_threads=False), source)


def read_arrow(source: Source) -> Iterator[Batch]:
    with pa.memory_map(str(source.path)) as file:
        if source.head().startswith(b"ARROW1"):
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = pa.ipc.open_stream(file)
        yield from _read_batches(batches, source)


def _read_batches(batches: Iterable[pa.RecordBatch], source: Source) -> Iterator[Batch]:
    n_unpacked = 0
    for batch in batches:
        batch.validate(full=True)
        n_bytes = sum(map(_decoded_size, batch.columns))
        n_unpacked += n_bytes
        source.check_unpacked(n_unpacked)
        step = _rows_per_batch(len(batch), n_bytes)
        for start in range(0, len(batch), step):
            columns = _columns(batch.slice(start, step))
            documents, places = source.from_columns(columns, Places(source.n_rows))
            yield unshadow(documents), places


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
            columns[f"metadata.{field.name}" if field.name in columns else field.name] = column
    return {name: _decoded(column) for name, column in columns.items()}


def _decoded(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.FixedShapeTensorArray):
        return column.storage
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
