"""A model's files, in a folder or on the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from posixpath import join
from typing import TypeVar

from pydantic import BaseModel, RootModel, ValidationError

from spherule.errors import InstallationError, SpheruleError

MODULES = "modules.json"
HUB_TIMEOUT_SECONDS = 30

Schema = TypeVar("Schema", bound=BaseModel)


class Module(BaseModel):
    type: str
    path: str = ""

    @property
    def kind(self) -> str:
        """Sentence-transformers' classes keep their names, but move between its packages."""
        is_built_in = self.type.startswith("sentence_transformers.")
        return self.type.rpartition(".")[2] if is_built_in else self.type

    @property
    def config(self) -> str:
        return join(self.path, "config.json")


class ModelFiles:
    def __init__(self, name: str | Path) -> None:
        self.name = str(name)
        self.is_offline = False
        self._folder = Path(name)
        self._on_hub: set[str] = set()
        if not self._folder.is_dir():
            with self.wrapping_errors("it is neither a folder nor within reach on the hub"):
                self._open_hub()

    def find(self, *files: str) -> str | None:
        """The first of these files that the model has. One on the hub is downloaded."""
        for file in files:
            if Path(file).is_absolute() or ".." in Path(file).parts:
                raise self.error(f"{file} is outside its folder")
            if file in self._on_hub and not (self._folder / file).is_file():
                self._download(file)
            if (self._folder / file).is_file():
                return file
        return None

    def require(self, *files: str) -> str:
        if (file := self.find(*files)) is None:
            raise self.error(f"it lacks {' or '.join(files)}")
        return file

    def path(self, file: str) -> Path:
        self.require(file)
        return self._folder / file

    def transformer_file(self, *files: str) -> str:
        """Name a file of the transformer, which may have a folder of its own."""
        return self.find(*files) or self.require(*(join(self.transformer_folder, f) for f in files))

    def read(self, schema: type[Schema], *files: str) -> Schema:
        """Parse the first of these JSON files that exists, or else return the schema's defaults."""
        if not (file := self.find(*files)):
            return schema()
        with self.wrapping_errors(f"{file} cannot be read"):
            content = self.path(file).read_bytes()
        try:
            return schema.model_validate_json(content)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            found = f"has {where} = {first['input']!r}" if where else "is not valid"
            raise self.error(f"{file} {found} ({first['msg']})") from None

    @cached_property
    def modules(self) -> list[Module]:
        return self.read(RootModel[list[Module]], MODULES).root if self.find(MODULES) else []

    @property
    def transformer_folder(self) -> str:
        return self.modules[0].path if self.modules else ""

    def module_folders(self) -> set[str]:
        return {file.parent.name for file in self._folder.glob("[0-9]*_*/config.json")}

    def error(self, cause: str) -> InstallationError:
        return InstallationError(f"The encoder {self.name} cannot be used: {cause.rstrip('.')}.")

    @contextmanager
    def wrapping_errors(self, cause: str) -> Iterator[None]:
        """ONNX Runtime, tokenizers and the hub raise errors with no common base but Exception."""
        try:
            yield
        except (SpheruleError, MemoryError):
            raise
        except ImportError as error:
            raise InstallationError(
                f"Embedding texts needs {error.name}. Install spherule's extra `embeddings`: "
                'in its folder, pip install ".[embeddings]".'
            ) from None
        except Exception as error:
            raise self.error(f"{cause}. {str(error).strip()}") from error

    def _open_hub(self) -> None:
        """List the hub's files first, so that a failed download is not taken for a missing file."""
        from huggingface_hub import model_info, snapshot_download

        try:
            listed = model_info(self.name, timeout=HUB_TIMEOUT_SECONDS).siblings or []
        except Exception as error:
            try:
                cached = snapshot_download(self.name, local_files_only=True, allow_patterns=MODULES)
            except OSError:
                raise error from None
            self._folder, self.is_offline = Path(cached), True
            return
        self._on_hub = {file.rfilename for file in listed}
        # The configuration comes first, so that a cache with the graph is complete offline.
        for file in sorted(self._on_hub):
            if file == MODULES or Path(file).match("*config*.json"):
                self._download(file)

    def _download(self, file: str) -> None:
        from huggingface_hub import hf_hub_download

        with self.wrapping_errors(f"{file} could not be fetched"):
            path = Path(hf_hub_download(self.name, file))
        self._folder = path.parents[file.count("/")]
