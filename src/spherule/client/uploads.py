"""Turn a caller's documents into a file that the service reads. Numbers travel as binary."""

import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from spherule.client.connection import Connection, Param, given, to_json, to_list
from spherule.errors import InvalidDocumentError, InvalidOptionError
from spherule.formats.containers.packing import list_folder, vocabulary_beside
from spherule.formats.documents.vectors import vector_column
from spherule.formats.readers.arrow import REQUEST_MARK
from spherule.formats.tables.objects import METADATA_PREFIX, RESERVED
from spherule.progress import progress_bar

DocumentsLike: TypeAlias = "str | os.PathLike[str] | Iterable[Any] | sparse.sparray | pa.Table"
"""A path, a data frame, a matrix, or a sequence of texts, vectors or documents."""
Rows: TypeAlias = list[Any] | NDArray[np.float32] | sparse.csr_array


class FieldOptions(TypedDict, total=False):
    """`formats.Fields` as keywords: the roles of a file's or a data frame's columns."""

    text_field: str | Sequence[str] | None
    id_field: str | None
    vector_field: str | None
    metadata_fields: str | Sequence[str] | None
    weight_field: str | None


class UploadOptions(FieldOptions, total=False):
    """Adds the columns that may accompany texts or a matrix, with a value for each document."""

    ids: Iterable[str | int] | None
    texts: Iterable[str] | None
    weights: Iterable[float] | None
    metadata: "Sequence[Mapping[str, Any]] | Mapping[str, Any] | pa.Table | None"


COLUMN_OPTIONS = {"ids": "id", "texts": "text", "weights": "weight", "metadata": "metadata"}


class Upload(NamedTuple):
    path: Path
    media_type: str | None = None
    """Without a media type, the file is sent in a form, so that the service sees its name."""
    query: Mapping[str, Param] = {}


def has_columns(documents: DocumentsLike) -> bool:
    return isinstance(documents, str | os.PathLike) or _is_frame(documents)


def _is_frame(documents: object) -> bool:
    """Whether this is a pandas or polars data frame, or an Arrow table."""
    return hasattr(documents, "columns") and hasattr(documents, "__arrow_c_stream__")


def as_rows(documents: Any) -> Rows:
    """A CSR or float32 matrix if the documents are vectors, and otherwise a list."""
    if sparse.issparse(documents):
        return sparse.csr_array(documents)
    if isinstance(documents, Mapping):
        return [documents]
    if not hasattr(documents, "__array__"):
        documents = list(documents)
        if not documents or isinstance(documents[0], str | Mapping):
            return documents
    try:
        array = np.asarray(documents)
    except ValueError:  # Send ragged rows as they are: the service reports which row is wrong.
        return list(documents)
    if array.dtype.kind not in "biuf":
        return array.tolist()
    with np.errstate(over="ignore"):  # The service also reports a row that overflows.
        return np.atleast_2d(array.astype(np.float32, copy=False))


def send_documents(
    connection: Connection,
    path: str,
    documents: DocumentsLike,
    options: FieldOptions,
    **query: Param,
) -> Any:
    with (
        progress_bar("uploading", is_wanted=connection.shows_progress) as show,
        as_upload(documents, options) as upload,
        _ProgressFile(upload.path, partial(show, "uploading")) as file,
    ):

        def body() -> dict[str, Any]:
            file.seek(0)
            if upload.media_type is None:
                return {"files": {"file": (upload.path.name, file, "application/octet-stream")}}
            return {"content": file, "headers": {"Content-Type": upload.media_type}}

        return connection.call("POST", path, body, **upload.query, **query)


class _ProgressFile(io.FileIO):
    def __init__(self, path: Path, on_progress: Callable[[float], None]) -> None:
        super().__init__(path)
        self._on_progress, self._n_bytes = on_progress, max(path.stat().st_size, 1)

    def read(self, size: int | None = -1) -> bytes:
        self._on_progress(self.tell() / self._n_bytes)
        return super().read(size)


def as_query(options: FieldOptions, kind: type = FieldOptions) -> dict[str, Any]:
    """The options that were given, for a query string. Each must be a key of `kind`."""
    # Checked here, since the service is never sent a misspelt option that is None.
    if unknown := options.keys() - kind.__annotations__.keys():
        raise InvalidOptionError(f"{min(unknown)!r} is not an option here.")
    fields = given(**options)
    if fields.get("metadata_fields") in ([], ()):
        fields["metadata_fields"] = ""  # A query string cannot hold an empty list.
    return fields


def refuse_field_options(fields: Mapping[str, object]) -> None:
    if fields:
        raise InvalidOptionError(
            f"{min(fields)} is for the columns of a file or a data frame, and these documents "
            "have none. Leave it out, or give a file as a pathlib.Path."
        )


@contextmanager
def as_upload(documents: DocumentsLike, options: FieldOptions) -> Iterator[Upload]:
    fields = as_query(options, UploadOptions)
    extra = {COLUMN_OPTIONS[name]: fields.pop(name) for name in COLUMN_OPTIONS if name in fields}
    if extra and has_columns(documents):
        raise InvalidOptionError(
            "ids, texts, weights and metadata go beside texts or a matrix. For a file or a data "
            "frame, name its columns with id_field, text_field, weight_field and metadata_fields."
        )
    with TemporaryDirectory(prefix="spherule-") as folder:
        scratch = Path(folder, "upload")
        try:
            if isinstance(documents, str | os.PathLike):
                upload = _from_path(Path(documents), scratch)
            elif _is_frame(documents):
                upload = _from_table(_frame_table(documents), scratch)
            else:
                rows = as_rows(documents)
                if not (isinstance(rows, list) and rows and isinstance(rows[0], Mapping)):
                    refuse_field_options(fields)  # The keys of dictionaries are columns.
                upload = _with_columns(rows, extra, scratch) if extra else _from_rows(rows, scratch)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
            raise InvalidDocumentError(f"A column must hold one type of value. {error}") from None
        yield upload._replace(query=fields)


def _from_path(path: Path, scratch: Path) -> Upload:
    if path.is_dir():
        members = list_folder(path)
    elif vocabulary := vocabulary_beside(path):
        members = {path.name: path, vocabulary.name: vocabulary}
    else:
        return Upload(path)
    with zipfile.ZipFile(scratch, "w", strict_timestamps=False) as archive:
        for name, member in members.items():
            archive.write(member, name)
    return Upload(scratch, "application/zip")


def _frame_table(frame: Any) -> pa.Table:
    if not hasattr(frame, "iloc"):
        return pa.table(frame)
    # An index with a name is a column. One without only numbers the rows.
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    return pa.Table.from_pandas(frame, preserve_index=False)


def _from_table(table: pa.Table, scratch: Path) -> Upload:
    with pa.ipc.new_stream(str(scratch), table.schema) as writer:
        writer.write_table(table)
    return Upload(scratch, "application/vnd.apache.arrow.stream")


def _from_rows(rows: Rows, scratch: Path) -> Upload:
    with scratch.open("wb") as file:
        if isinstance(rows, list):
            file.write(to_json({"documents": rows}))
            return Upload(scratch, "application/json")
        if sparse.issparse(rows):
            sparse.save_npz(file, rows, compressed=False)
            return Upload(scratch, "application/x-npz")
        np.save(file, rows)
        return Upload(scratch, "application/x-npy")


def _with_columns(rows: Rows, extra: dict[str, Any], scratch: Path) -> Upload:
    role, content = _content_column(rows)
    metadata = _metadata_table(extra.pop("metadata", {}))
    if role in extra:
        raise InvalidOptionError("texts go beside vectors, but these documents are texts already.")
    if "id" in extra:
        extra["id"] = [id_ if id_ is None else str(id_) for id_ in to_list(extra["id"])]
    columns = {role: content}
    columns |= {name: pa.array(to_list(values)) for name, values in extra.items()}
    kept = [METADATA_PREFIX + name if name in RESERVED else name for name in metadata.column_names]
    columns |= dict(zip(kept, metadata.columns, strict=True))
    for name, column in columns.items():
        if len(column) != len(content):
            raise InvalidDocumentError(
                f"There are {len(content)} documents, but {len(column)} values of {name!r}."
            )
    return _from_table(pa.table(columns, metadata=REQUEST_MARK), scratch)


def _content_column(rows: Rows) -> tuple[str, pa.Array]:
    if not isinstance(rows, list):
        return "sparse" if sparse.issparse(rows) else "vector", vector_column(rows)
    if rows and isinstance(rows[0], Mapping):
        raise InvalidOptionError("A document that is an object holds its own id and metadata.")
    if rows and isinstance(rows[0], list | np.ndarray):
        return "vector", pa.array(rows)
    return "text", pa.array(rows, pa.large_string(), from_pandas=True)


def _metadata_table(metadata: Any) -> pa.Table:
    if _is_frame(metadata):
        return _frame_table(metadata)
    if isinstance(metadata, Mapping):
        return pa.table(dict(metadata))
    return pa.Table.from_struct_array(pa.array([fields or {} for fields in metadata]))
