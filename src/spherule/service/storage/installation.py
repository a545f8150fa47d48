"""The id that pairs a Redis with a data directory. Each would misread another's data."""

import os
import shutil
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from redis import Redis

from spherule.errors import InstallationError, UnavailableError
from spherule.service.logs import log
from spherule.service.records import new_id
from spherule.service.storage import disk
from spherule.service.storage.connection import RedisRefusedError

INSTALLATION = "spherule:installation"
DURABLE_REDIS = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}


class Installation:
    def __init__(self, data_dir: Path, redis: Redis) -> None:
        self._data_dir, self._corpora, self._redis = data_dir, data_dir / "corpora", redis
        self.folder = data_dir / "installation"
        self._held = ExitStack()

    @cached_property
    def id(self) -> str:
        """The id on disk. Reading it takes a lock that keeps other processes from renewing it."""
        self._held.enter_context(disk.locked(self._corpora, shared=True))
        return disk.read_manifest(self.folder)["id"]

    def require_same(self, in_redis: bytes | None) -> None:
        if in_redis != self.id.encode():
            raise UnavailableError("Redis has lost its data. Start it from its append-only file.")

    def establish(self) -> None:
        """Pair a new Redis with an unused data directory, and refuse two that are not a pair."""
        self._data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with disk.locked(self._data_dir):
            for name in ("corpora", "models"):
                (self._data_dir / name).mkdir(exist_ok=True)
            if not self._redis.exists(INSTALLATION) and not any(self._corpora.iterdir()):
                with suppress(BlockingIOError), disk.locked(self._corpora, wait=False):
                    self._redis.set(INSTALLATION, self._renew(), nx=True)
            in_redis = os.fsdecode(self._redis.get(INSTALLATION) or "")
            on_disk = self.id if self.folder.exists() else None
        if in_redis != on_disk:
            raise InstallationError(
                f"The data directory {self._data_dir} belongs to {on_disk or 'no installation'}, "
                f"but Redis to {in_redis or 'none'}. Nothing was changed. Start with the Redis and "
                "the data directory that were used together, or with a new one of each."
            )
        disk.sync(self._data_dir)

    def warn_unless_durable(self) -> None:
        with suppress(RedisRefusedError):  # A hosted Redis may keep its configuration to itself.
            for name, value in DURABLE_REDIS.items():
                if self._redis.config_get(name).get(name, value) != value:
                    log.warning(
                        "This Redis can lose acknowledged writes. Set `%s %s`.", name, value
                    )

    def _renew(self) -> str:
        """Give the directory a new id, so that any Redis it was paired with before is refused."""
        fresh = new_id("installation")
        shutil.rmtree(self.folder, ignore_errors=True)
        with disk.staging(self._data_dir) as staged:
            disk.write_manifest(staged, id=fresh)
            disk.publish(staged, self.folder)
        return fresh
