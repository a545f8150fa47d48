"""The files that `spherule cluster` writes."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spherule import formats
from spherule.errors import InvalidOptionError
from spherule.web import render_report

MEDIA_TYPES = {
    ".csv": "text/csv",
    ".jsonl": "application/x-ndjson",
    ".ndjson": "application/x-ndjson",
    ".parquet": "application/vnd.apache.parquet",
}


def require_writable(file: Path, output: Path | None, report: Path | None) -> None:
    """Refuse before the fit, which may be long."""
    if output and output.suffix.lower() not in MEDIA_TYPES:
        raise InvalidOptionError(f"--output must end in one of {', '.join(MEDIA_TYPES)}.")
    if output and report and output.resolve() == report.resolve():
        raise InvalidOptionError("--output and --report name the same file.")
    for path in filter(None, (output, report)):
        if path.exists() and path.samefile(file):
            raise InvalidOptionError(f"{path} is the input. Write to another file.")
        if path.exists() and not path.is_file():
            raise InvalidOptionError(f"{path} is not a plain file. Write to one.")
        if not path.parent.is_dir():
            raise InvalidOptionError(f"There is no folder {path.parent} to write {path.name} in.")


def labelled_rows(
    file: Path,
    fields: formats.Fields,
    assignments: pa.Table,
    clusters: list[dict[str, Any]],
    *,
    once: bool,
) -> pa.Table:
    """The assigned rows of the file, in its order. With `once`, a repeated id has one row."""
    ids, rows = _read_rows(file, fields)
    places = pc.index_in(ids, value_set=assignments["id"].cast(ids.type).combine_chunks())
    is_kept = places.is_valid()
    if once:
        is_kept = pc.and_(is_kept, pc.equal(pc.index_in(ids, value_set=ids), np.arange(len(ids))))
    rows, assigned = rows.filter(is_kept), assignments.take(places.filter(is_kept))
    numbers = pa.array([cluster["cluster"] for cluster in clusters])
    labels = pa.array([cluster["label"] for cluster in clusters])
    added = {
        "cluster": assigned["cluster"].cast(numbers.type),
        "label": labels.take(pc.index_in(assigned["cluster"].cast(numbers.type), numbers)),
        "similarity": assigned["similarity"].cast(pa.float32()),
    }
    names = [f"metadata.{name}" if name in added else name for name in rows.column_names]
    return pa.table([*rows.columns, *added.values()], [*names, *added])


def _read_rows(file: Path, fields: formats.Fields) -> tuple[pa.Array, pa.Table]:
    """Each row's id in the model, and its columns as the file names them, but for the vector."""
    from spherule.service import ids, segments
    from spherule.service.tables import of_one_file

    tables, given = [], []
    for batch in formats.read(file, fields=replace(fields, keeps_columns=True)):
        given.append(batch.ids.cast(segments.NO_IDS.type))
        tables.append(batch.metadata or pa.table({"id": pa.nulls(len(batch))}))
    named, rows = pa.concat_arrays(given), of_one_file(tables)
    every = ids.fill_missing(named, segments.NO_IDS, 0)[0]
    if "id" in rows.column_names and rows["id"].null_count == len(rows):
        rows = rows.drop_columns("id")
    if named.null_count == len(named) and "id" not in rows.column_names:
        rows = pa.table([every, *rows.columns], ["id", *rows.column_names])
    return every, rows


def write_table(table: pa.Table, path: Path) -> None:
    _write(formats.write_table(table, MEDIA_TYPES[path.suffix.lower()]), path)


def write_report(views: dict[str, Any], assignments: pa.Table, path: Path) -> None:
    items = (item for batch in assignments.to_batches(4096) for item in batch.to_pylist())
    _write([render_report(views | {"assignments": items}).encode()], path)


def _write(pieces: Iterable[bytes], path: Path) -> None:
    """An earlier file stays as it was unless the new one is whole."""
    path = path.resolve()
    with TemporaryDirectory(prefix=".spherule-", dir=path.parent) as folder:
        with (staged := Path(folder, path.name)).open("wb") as file:
            file.writelines(pieces)
        if path.exists():
            staged.chmod(path.stat().st_mode)
        staged.replace(path)
