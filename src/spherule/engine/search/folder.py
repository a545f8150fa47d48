"""A saved index: a folder with a `.npy` file for each array, and a manifest.

An array's file is named by its path of stored names, such as `index.structure.cells.edges.npy`.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spherule.engine.arrays import Dense, Floats, Integers
from spherule.engine.search.calibration import Tuning
from spherule.engine.search.cells import CodedCells, CodedRows, Router
from spherule.engine.search.dense import DenseIndex
from spherule.engine.search.postings import Postings
from spherule.engine.simd.codes import Panels
from spherule.errors import UnknownVersionError, UnreadableFileError

VERSION = 1
MANIFEST = "index.json"
DAMAGE = FileNotFoundError, NotADirectoryError, EOFError, LookupError, TypeError, ValueError


class SparseRows(NamedTuple):
    data: Floats
    indices: Integers
    indptr: Integers


class Saved(NamedTuple):
    structure: DenseIndex | Postings
    layout: str  # The instruction set that the codes were laid out for.
    shape: list[int]
    checksum: int
    rows: Dense | SparseRows | None


# The format. Each stored type has its class, and the stored names of that class's fields in their
# order. Classes and fields may be renamed, but these strings are in users' folders.
SCHEMA: dict[str, tuple[type, tuple[str, ...]]] = {
    "Saved": (Saved, ("structure", "layout", "shape", "checksum", "rows")),
    "SparseRows": (SparseRows, ("data", "indices", "indptr")),
    "Postings": (Postings, ("columns", "edges", "numbers", "values", "scales")),
    "DenseIndex": (DenseIndex, ("cells", "inner_product", "cosine")),
    "Cells": (CodedCells, ("coded", "edges")),
    "Coded": (CodedRows, ("panels", "centre", "lengths", "numbers")),
    "Panels": (Panels, ("codes", "starts", "units", "biases", "length", "error")),
    "Tuning": (Tuning, ("router", "caution", "n_first", "reaches", "recalls", "scanned")),
    "Router": (Router, ("means", "spreads")),
}
STORED_TYPES = {kind: stored for stored, (kind, _) in SCHEMA.items()}


def count_bytes(record: tuple[Any, ...]) -> int:
    """The size of all the arrays in a record and in the records that it holds."""
    nested = sum(count_bytes(field) for field in record if isinstance(field, tuple))
    return nested + sum(field.nbytes for field in record if isinstance(field, np.ndarray))


def write(folder: Path, content: Saved) -> None:
    """Each file is replaced, not overwritten, so a process that maps the earlier one is safe."""

    def describe(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            with draft.open("wb") as file:
                np.save(file, value)
            draft.replace(folder / f"{name}.npy")
            return {"array": list(value.shape)}
        if isinstance(value, tuple):
            stored = STORED_TYPES[type(value)]
            pairs = zip(SCHEMA[stored][1], value, strict=True)
            fields = {key: describe(field, f"{name}.{key}") for key, field in pairs}
            return {"type": stored, "fields": fields}
        return value

    draft = folder / "draft"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).unlink(missing_ok=True)  # A folder that is half written does not load.
    draft.write_text(json.dumps({"version": VERSION, "content": describe(content, "index")}))
    draft.replace(folder / MANIFEST)


def read(folder: Path) -> Saved:
    """Load what `write` saved, with its arrays mapped into memory."""

    def restore(entry: Any, name: str) -> Any:
        if not isinstance(entry, dict):
            return entry
        if "array" in entry:
            array = np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
            if list(array.shape) != entry["array"]:
                raise ValueError(f"{name}.npy belongs to another index")
            return array
        kind, keys = SCHEMA[entry["type"]]
        return kind(*(restore(entry["fields"][key], f"{name}.{key}") for key in keys))

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] != VERSION:
            raise UnknownVersionError(
                f"The index in {folder} has format version {manifest['version']!r}, but this "
                f"spherule reads version {VERSION}. Build it again."
            )
        return restore(manifest["content"], "index")
    except DAMAGE as error:
        raise UnreadableFileError(
            f"{folder} holds no whole index ({error}). Save one there with Index.save."
        ) from error
