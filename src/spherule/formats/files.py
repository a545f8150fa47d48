"""Read a file of any known format in batches of bounded size."""

import errno
import lzma
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import TokenError

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from spherule.errors import SpheruleError, UnreadableFileError
from spherule.formats.containers.packing import unpack, unpacked_limit
from spherule.formats.containers.source import Source
from spherule.formats.documents.assembly import warn_of_empty
from spherule.formats.documents.batch import Documents, Fields
from spherule.formats.documents.vectors import ragged_error
from spherule.formats.readers.recognition import FORMATS, is_table_name, recognise
from spherule.formats.schema import Dialect, Schema
from spherule.formats.tables.builder import Batches, DocumentBuilder

# What the libraries that we read with raise for a damaged file.
DAMAGE = (
    ValueError,
    EOFError,
    LookupError,
    MemoryError,
    NotImplementedError,
    OverflowError,
    SyntaxError,
    TokenError,
    TypeError,
    OSError,
    lzma.LZMAError,
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
)


def read(
    path: Path | str,
    media_type: str | None = None,
    name: str | None = None,
    fields: Fields | None = None,
    *,
    schema: Schema | None = None,
    scratch: Path | None = None,
    max_unpacked_bytes: int = sys.maxsize,
) -> Iterator[Documents]:
    """Read the documents of a file or a folder. The last batch carries all the warnings.

    `schema` is the schema of the corpus that the documents are for. An error may be raised after
    some batches were yielded, so commit none of them until the last has come.
    """
    path = Path(path)
    limit = min(unpacked_limit(path), max_unpacked_bytes)
    with TemporaryDirectory(prefix="spherule-", dir=scratch) as folder:
        source = Source(path, Path(folder), limit)
        label = "a packed file"
        try:
            name = unpack(source, name or path.name, is_table_name)
            label = recognise(source, name, media_type)
            dialect = Dialect(is_plain_utf8=source.is_plain_utf8)
            builder = DocumentBuilder(
                fields or Fields(), schema or Schema(), source.warnings, source.terms, dialect
            )
            yield from _checked(FORMATS[label].read(source, builder), builder)
        except SpheruleError:
            raise
        except DAMAGE as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise  # The fault is the disk's, not the file's.
            raise UnreadableFileError(f"The file cannot be read as {label}: {error}") from error


def is_empty_shard(path: Path) -> bool:
    """Whether this is a valid Parquet or `.npy` file with no rows. Sharded exports have some."""
    with suppress(*DAMAGE):
        if path.suffix.lower() == ".parquet":
            return not parquet.read_metadata(path).num_rows
        return not len(np.lib.format.open_memmap(path, "r"))
    return False


def _checked(batches: Batches, builder: DocumentBuilder) -> Batches:
    """Count and compare the batches. Each is held back in case it is the last."""
    previous = None
    for documents in batches:
        if previous is not None:
            _check_alike(documents, previous)
            yield previous
        warn_of_empty(documents, builder.warnings)
        builder.n_rows += len(documents)
        previous = documents
    if previous is None:
        raise UnreadableFileError("The file holds no documents.")
    builder.check_metadata_fields()
    yield replace(previous, warnings=builder.warnings.messages())


def _check_alike(documents: Documents, earlier: Documents) -> None:
    locator = documents.locator
    if documents.kind != earlier.kind:
        raise locator.error(0, f"is {documents.kind}, but those before it are {earlier.kind}.")
    rows, earlier_rows = documents.vectors, earlier.vectors
    if not (isinstance(rows, np.ndarray) and isinstance(earlier_rows, np.ndarray)):
        return
    if rows.shape[1] != earlier_rows.shape[1]:
        raise ragged_error(0, rows.shape[1], earlier_rows.shape[1], locator)
