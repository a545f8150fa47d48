"""Whatever a caller holds, as a file that the service reads. Numbers travel as binary."""

import io
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias, TypedDict

import numpy as np
import pyarrow as pa
from scipy import sparse

from spherule.client.connection import Connection, given, require_known, to_json
from spherule.errors import InvalidDocumentError, InvalidOptionError
from spherule.formats.containers.folders import list_folder
from spherule.formats.containers.packing import vocabulary_beside
from spherule.formats.objects import RESERVED, SHADOWED
from spherule.formats.readers.arrow import REQUEST_MARK
from spherule.formats.vector_columns import vector_column
from spherule.progress import progress_bar

Documents: TypeAlias = "str | os.PathLike[str] | Iterable[Any] | sparse.sparray | pa.Table"
"""A path, a data frame, a matrix, or a sequence of texts, vectors or documents."""


class Columns(TypedDict, total=False):
    """Which columns of a file or a data frame mean what, where that is not evident."""

    text_field: str | Sequence[str] | None
    id_field: str | None
    vector_field: str | None
    metadata_fields: str | Sequence[str] | None
    weight_field: str | None


class Layout(Columns, total=False):
    """With what may go beside texts or a matrix: one value for each document."""

    ids: Iterable[str | int] | None
    texts: Iterable[str] | None
    weights: Iterable[float] | None
    metadata: "Sequence[Mapping[str, Any]] | Mapping[str, Any] | pa.Table | None"


BESIDE = {"ids": "id", "texts": "text", "weights": "weight", "metadata": "metadata"}


@dataclass(frozen=True)
class Upload:
    path: Path
    media_type: str | None = None
    """Without one, the service needs the file's name."""
    fields: dict[str, Any] = field(default_factory=dict)


def is_path(documents: Any) -> bool:
    return isinstance(documents, str | os.PathLike)


def is_frame(documents: Any) -> bool:
    """Of pandas, polars or Arrow."""
    return hasattr(documents, "columns") and hasattr(documents, "__arrow_c_stream__")


def as_rows(documents: Any) -> Any:
    """A CSR or float32 matrix where they are vectors, and else a list."""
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
    except ValueError:  # The service names the row that is ragged.
        return list(documents)
    if array.dtype.kind not in "biuf":
        return array.tolist()
    with np.errstate(over="ignore"):  # And the row that is not finite.
        return np.atleast_2d(array.astype(np.float32, copy=False))


def send_documents(
    connection: Connection, path: str, documents: Documents, layout: Columns, **query: Any
) -> Any:
    with (
        progress_bar("uploading", is_wanted=connection.shows_progress) as show,
        as_upload(documents, layout) as upload,
        _WatchedFile(upload.path, partial(show, "uploading")) as file,
    ):

        def body() -> dict[str, Any]:
            file.seek(0)
            if upload.media_type is None:
                return {"files": {"file": (upload.path.name, file, "application/octet-stream")}}
            return {"content": file, "headers": {"Content-Type": upload.media_type}}

        return connection.call("POST", path, body, **upload.fields, **query)


class _WatchedFile(io.FileIO):
    def __init__(self, path: Path, on_progress: Callable[[float], None]) -> None:
        super().__init__(path)
        self._on_progress, self._n_bytes = on_progress, max(path.stat().st_size, 1)

    def read(self, size: int | None = -1) -> bytes:
        self._on_progress(self.tell() / self._n_bytes)
        return super().read(size)


def checked(options: Columns, kind: type = Columns) -> dict[str, Any]:
    """The options that were given, for a query string. Each must be one of this `kind`."""
    require_known(options, kind.__annotations__)
    fields = given(**options)
    if fields.get("metadata_fields") in ([], ()):
        fields["metadata_fields"] = ""  # A query string cannot hold an empty list.
    return fields


def refuse_columns(fields: Mapping[str, object]) -> None:
    """For documents that have no columns to name."""
    if fields:
        raise InvalidOptionError(
            f"{min(fields)} is for the columns of a file or a data frame, and these documents "
            "have none. Leave it out, or give a file as a pathlib.Path."
        )


@contextmanager
def as_upload(documents: Documents, layout: Columns) -> Iterator[Upload]:
    fields = checked(layout, Layout)
    beside = {BESIDE[name]: fields.pop(name) for name in BESIDE if name in fields}
    if beside and (is_path(documents) or is_frame(documents)):
        raise InvalidOptionError(
            "ids, texts, weights and metadata go beside texts or a matrix. For a file or a data "
            "frame, name its columns with id_field, text_field, weight_field and metadata_fields."
        )
    with TemporaryDirectory(prefix="spherule-") as folder:
        scratch = Path(folder, "upload")
        try:
            if is_path(documents):
                upload = _from_path(Path(documents), scratch)  # type: ignore[arg-type]
            elif is_frame(documents):
                upload = _from_table(_frame_table(documents), scratch)
            else:
                rows = as_rows(documents)
                if not (isinstance(rows, list) and rows and isinstance(rows[0], Mapping)):
                    refuse_columns(fields)  # The keys of dictionaries are columns.
                upload = _from_rows(rows, beside, scratch)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
            raise InvalidDocumentError(f"A column must hold one type of value. {error}") from None
        yield Upload(upload.path, upload.media_type, fields)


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


def _from_rows(rows: Any, beside: dict[str, Any], scratch: Path) -> Upload:
    if beside:
        return _with_columns(rows, beside, scratch)
    with scratch.open("wb") as file:
        if isinstance(rows, list):
            file.write(to_json({"documents": rows}))
            return Upload(scratch, "application/json")
        if sparse.issparse(rows):
            sparse.save_npz(file, rows, compressed=False)
            return Upload(scratch, "application/x-npz")
        np.save(file, rows)
        return Upload(scratch, "application/x-npy")


def _with_columns(rows: Any, beside: dict[str, Any], scratch: Path) -> Upload:
    role, content = _content_column(rows)
    metadata = _metadata_table(beside.pop("metadata", {}))
    if role in beside:
        raise InvalidOptionError("texts go beside vectors, but these documents are texts already.")
    if "id" in beside:
        beside["id"] = [id_ if id_ is None else str(id_) for id_ in _listed(beside["id"])]
    columns = {role: content}
    columns |= {name: pa.array(_listed(values)) for name, values in beside.items()}
    kept = [SHADOWED + name if name in RESERVED else name for name in metadata.column_names]
    columns |= dict(zip(kept, metadata.columns, strict=True))
    for name, column in columns.items():
        if len(column) != len(content):
            raise InvalidDocumentError(
                f"There are {len(content)} documents, but {len(column)} values of {name!r}."
            )
    return _from_table(pa.table(columns, metadata=REQUEST_MARK), scratch)


def _listed(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _content_column(rows: Any) -> tuple[str, pa.Array]:
    if sparse.issparse(rows):
        return "sparse", vector_column(rows)
    if isinstance(rows, np.ndarray):
        return "vector", vector_column(rows)
    if rows and isinstance(rows[0], Mapping):
        raise InvalidOptionError("A document that is an object holds its own id and metadata.")
    if rows and isinstance(rows[0], list | np.ndarray):
        return "vector", pa.array(rows)
    return "text", pa.array(rows, pa.large_string(), from_pandas=True)


def _metadata_table(metadata: Any) -> pa.Table:
    if is_frame(metadata):
        return _frame_table(metadata)
    if isinstance(metadata, Mapping):
        return pa.table(dict(metadata))
    return pa.Table.from_struct_array(pa.array([fields or {} for fields in metadata]))
