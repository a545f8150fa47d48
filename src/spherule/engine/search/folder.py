"""Nested named tuples of arrays as a folder: a `.npy` file for each array, and a manifest."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spherule.errors import UnknownVersionError, UnreadableFileError

VERSION = 1
MANIFEST = "index.json"


def arrays_in(value: Any) -> Iterator[NDArray[Any]]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for field in value:
            yield from arrays_in(field)


def write(folder: Path, content: tuple[Any, ...]) -> None:
    """Files are replaced and never rewritten, so a process that maps the earlier ones is safe."""

    def describe(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            with draft.open("wb") as file:
                np.save(file, value)
            draft.replace(folder / f"{name}.npy")
            return {"array": list(value.shape)}
        if hasattr(value, "_asdict"):
            fields = {key: describe(v, f"{name}.{key}") for key, v in value._asdict().items()}
            return {"type": type(value).__name__, "fields": fields}
        return value

    draft = folder / "draft"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).unlink(missing_ok=True)  # A folder that is half written does not load.
    draft.write_text(json.dumps({"version": VERSION, "content": describe(content, "index")}))
    draft.replace(folder / MANIFEST)


def read(folder: Path, types: Mapping[str, Any]) -> Any:
    """What `write` was given, with its arrays mapped. It may only hold tuples of these `types`."""

    def restore(entry: Any, name: str) -> Any:
        if not isinstance(entry, dict):
            return entry
        if "array" in entry:
            array = np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r"))
            if list(array.shape) != entry["array"]:
                raise ValueError(f"{name}.npy belongs to another index")
            return array
        fields = {key: restore(value, f"{name}.{key}") for key, value in entry["fields"].items()}
        return types[entry["type"]](**fields)

    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] != VERSION:
            raise UnknownVersionError(
                f"The index in {folder} has format version {manifest['version']!r}, but this "
                f"spherule reads version {VERSION}. Build it again."
            )
        return restore(manifest["content"], "index")
    except (
        FileNotFoundError,
        NotADirectoryError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        raise UnreadableFileError(
            f"{folder} holds no whole index ({error}). Save one there with Index.save."
        ) from error
