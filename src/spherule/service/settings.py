"""Every setting of the service. Each is also the environment variable SPHERULE_<NAME>."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import psutil
from pydantic import Field, SecretStr, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_memory() -> int:
    """The machine's memory, or its container's share."""
    limits = [psutil.virtual_memory().total]
    for path in CGROUP_LIMITS:
        with suppress(OSError, ValueError):  # Without a limit, it says "max".
            limits.append(int(Path(path).read_text()))
    return min(limits)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SPHERULE_", env_ignore_empty=True, use_attribute_docstrings=True
    )

    host: str = "127.0.0.1"
    """The address that the API listens on."""
    port: int = Field(default=8000, ge=1, le=65535)
    """The port that the API listens on."""
    data_dir: Path = Path("spherule-data")
    """Where documents, vectors and labels are kept. The API and its workers share it."""
    redis_url: str | None = None
    """The Redis to use. Without one, `spherule serve` runs its own."""
    workers: int = Field(default=1, ge=0)
    """How many workers `spherule serve` starts. Each runs one job at a time, on all cores."""
    api_processes: int = Field(default=1, ge=1)
    """How many API processes `spherule serve` starts. They share its port."""
    api_key: SecretStr | None = None
    """The bearer key that can do everything. Off loopback, one is generated if none is given."""
    query_key: SecretStr | None = None
    """A bearer key that can only assign and search."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """With `debug`, successful reads and queries are logged too."""
    drain_seconds: int = Field(default=20, ge=0)
    """How long requests that are under way at SIGTERM may take to finish."""
    lease_seconds: int = Field(default=10, ge=3)
    """How long a worker may stay silent before its job goes to another."""
    cache_bytes: int = Field(default=2 << 30, ge=0)
    """The memory that an API process may fill with loaded models, and again with corpora."""
    max_json_bytes: int = Field(default=512 << 20, ge=1)
    """The largest body that is read into memory: any but an uploaded file."""
    max_upload_bytes: int = Field(default=64 << 30, ge=1)
    """The largest uploaded file."""
    max_unpacked_bytes: int = Field(default=256 << 30, ge=1)
    """The most that a packed upload may unpack to."""
    max_reply_values: int = Field(default=20_000_000, ge=1)
    """The most hits, ids or centroid values in one reply that is built in memory."""
    max_top_k: int = Field(default=100_000, ge=1)
    """The most hits that one query may ask for."""
    max_queries: int = Field(default=100_000, ge=1)
    """The most documents or queries in one assign or search."""
    max_clusters: int = Field(default=1 << 20, ge=1)
    """The largest `n_clusters`."""
    max_columns: int = Field(default=65_536, ge=1)
    """The longest dense vector."""
    max_nesting: int = Field(default=254, ge=1, le=254)  # orjson writes nothing deeper.
    """The most levels of lists and objects in a value of metadata."""
    max_queued_jobs: int = Field(default=1_000, ge=1)
    """The most jobs that may wait for a worker."""
    max_fit_bytes: int = Field(default_factory=lambda: usable_memory() * 3 // 4, ge=1)
    """The most memory that a fit may need, by an estimate made before it is queued."""
    shard_above_bytes: int = Field(default=2 << 30, ge=1)
    """A larger corpus is fitted as shards, and so is one over a third of `max_fit_bytes`."""
    dask_scheduler: str | None = None
    """The address of a Dask cluster, which then gets the fits of shards."""
    import_roots: Annotated[list[Path], NoDecode] = []
    """The folders whose files can be registered as a corpus, separated as in PATH."""
    job_retention_seconds: int = Field(default=7 * 24 * 3600, ge=1)
    """How long a finished job can still be read. Its model stays."""
    erase_after_seconds: int = Field(default=3600, ge=0)
    """How long after a deletion a job is queued to rewrite the files that held the document."""
    encoder: str = "Xenova/all-MiniLM-L6-v2"
    """The sentence encoder behind `features: embedding`: a name on the hub, or a folder."""

    @field_validator("api_key", "query_key")
    @classmethod
    def _check_key(cls, key: SecretStr | None, given: ValidationInfo) -> SecretStr | None:
        if key is None:
            return None
        key = SecretStr(key.get_secret_value().strip())  # A secret's file ends in a newline.
        if not key or key == given.data.get("api_key"):
            raise ValueError("a key cannot be blank, and the two keys must differ")
        return key

    @field_validator("import_roots", mode="before")
    @classmethod
    def _split_roots(cls, roots: object) -> object:
        return list(filter(None, roots.split(os.pathsep))) if isinstance(roots, str) else roots

    def redis_socket(self, temporary_folder: str) -> Path:
        """Where our own Redis listens: not in the data directory, whose path may be too long."""
        digest = hashlib.sha256(os.fsencode(self.data_dir.resolve())).hexdigest()[:12]
        return Path(temporary_folder, f"spherule-{os.getuid()}-{digest}", "redis")

    @property
    def redis_note(self) -> Path:
        """A file that names our Redis's temporary folder. A command under cron may have another."""
        return self.data_dir / "redis" / "temporary-folder"

    @property
    def redis_address(self) -> str:
        if self.redis_url:
            return self.redis_url
        folder = self.redis_note.read_text() if self.redis_note.exists() else tempfile.gettempdir()
        return f"unix://{self.redis_socket(folder)}"

    def to_environment(self) -> dict[str, str]:
        """The variables that give a child process these same settings."""
        roots = {"import_roots": os.pathsep.join(map(str, self.import_roots))}
        return {
            f"SPHERULE_{name.upper()}": (
                value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            )
            for name, value in (self.model_dump(exclude_none=True) | roots).items()
        }
