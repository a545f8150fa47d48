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
from spherule.formats.columns import note_empty
from spherule.formats.containers.packing import unpack, unpacked_limit
from spherule.formats.documents import Documents, Fields
from spherule.formats.readers.recognition import FORMATS, recognise
from spherule.formats.readers.source import Source
from spherule.formats.schema import Schema
from spherule.formats.vectors import ragged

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

    `schema` is that of the corpus that they are for.
    A fault may be found after some batches were given, so keep none until the last has come.
    """
    path = Path(path)
    limit = min(unpacked_limit(path), max_unpacked_bytes)
    with TemporaryDirectory(prefix="spherule-", dir=scratch) as folder:
        source = Source(path, fields or Fields(), schema or Schema(), Path(folder), limit)
        label = "a packed file"
        try:
            name = unpack(source, name or path.name)
            label = recognise(source, name, media_type)
            yield from _documents(FORMATS[label].read(source), source)
        except SpheruleError:
            raise
        except DAMAGE as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise  # The fault is the disk's, not the file's.
            raise UnreadableFileError(f"The file cannot be read as {label}: {error}") from error


def is_empty_shard(path: Path) -> bool:
    """Whether it is a sound Parquet or `.npy` file with no rows, as exports often have."""
    with suppress(*DAMAGE):
        if path.suffix.lower() == ".parquet":
            return not parquet.read_metadata(path).num_rows
        return not len(np.lib.format.open_memmap(path, "r"))
    return False


def _documents(batches: Iterator[Documents], source: Source) -> Iterator[Documents]:
    held = None
    for documents in batches:
        if held is not None:
            _check_alike(documents, held)
            yield held
        note_empty(documents, source.warnings)
        source.n_rows += len(documents)
        held = documents
    if held is None:
        raise UnreadableFileError("The file holds no documents.")
    source.finish()
    yield replace(held, warnings=source.warnings.messages())


def _check_alike(documents: Documents, earlier: Documents) -> None:
    places = documents.places
    if documents.kind != earlier.kind:
        raise places.refuse(0, f"is {documents.kind}, but those before it are {earlier.kind}.")
    rows, earlier_rows = documents.vectors, earlier.vectors
    if not (isinstance(rows, np.ndarray) and isinstance(earlier_rows, np.ndarray)):
        return
    if rows.shape[1] != earlier_rows.shape[1]:
        raise ragged(0, rows.shape[1], earlier_rows.shape[1], places)
