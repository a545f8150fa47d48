"""The files that `spherule cluster` writes."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from spherule.errors import InvalidOptionError
from spherule.formats.exports import media_type_of, save
from spherule.web import render_report


def require_writable(file: Path, output: Path | None, report: Path | None) -> None:
    """Check the output paths before the fit, which may take long."""
    if output:
        media_type_of(output)
    if output and report and output.resolve() == report.resolve():
        raise InvalidOptionError("--output and --report name the same file.")
    for path in filter(None, (output, report)):
        if path.exists() and path.samefile(file):
            raise InvalidOptionError(f"{path} is the input. Write to another file.")
        if path.exists() and not path.is_file():
            raise InvalidOptionError(f"{path} is not a plain file. Write to one.")
        if not path.parent.is_dir():
            raise InvalidOptionError(f"There is no folder {path.parent} to write {path.name} in.")


def write_report(views: dict[str, Any], assignments: pa.Table, path: Path) -> None:
    items = (item for batch in assignments.to_batches(4096) for item in batch.to_pylist())
    save([render_report(views | {"assignments": items}).encode()], path)
