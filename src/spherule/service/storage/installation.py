"""Redis and the data directory share an id, since either alone would misread the other's data."""

import shutil
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from spherule.errors import InstallationError, UnavailableError
from spherule.service.records import new_id
from spherule.service.storage import disk

INSTALLATION = "spherule:installation"


class Pairing:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir, self._corpora = data_dir, data_dir / "corpora"
        self.folder = data_dir / "installation"
        self._held = ExitStack()

    @cached_property
    def id(self) -> str:
        """From here on this process relies on it, so no other may pair the directory anew."""
        self._held.enter_context(disk.locked(self._corpora, shared=True))
        return disk.read_manifest(self.folder)["id"]

    def require(self, in_redis: str) -> None:
        if in_redis != self.id:
            raise UnavailableError("Redis has lost its data. Start it from its append-only file.")

    def establish(self, redis: Any) -> None:
        """Pair a new Redis with an unused data directory, and refuse two that are not a pair."""
        self._data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        with disk.locked(self._data_dir):
            for name in ("corpora", "models"):
                (self._data_dir / name).mkdir(exist_ok=True)
            if not redis.exists(INSTALLATION) and not any(self._corpora.iterdir()):
                with suppress(BlockingIOError), disk.locked(self._corpora, wait=False):
                    redis.set(INSTALLATION, self._renew(), nx=True)
            in_redis = (redis.get(INSTALLATION) or b"").decode()
            on_disk = self.id if self.folder.exists() else None
        if in_redis != on_disk:
            raise InstallationError(
                f"The data directory {self._data_dir} belongs to {on_disk or 'no installation'}, "
                f"but Redis to {in_redis or 'none'}. Nothing was changed. Start with the Redis and "
                "the data directory that were used together, or with a new one of each."
            )
        disk.sync(self._data_dir)

    def _renew(self) -> str:
        """A new id each time, so that a Redis that it was paired with before is refused."""
        fresh = new_id("installation")
        shutil.rmtree(self.folder, ignore_errors=True)
        with disk.staging(self._data_dir) as staged:
            disk.write_manifest(staged, id=fresh)
            disk.publish(staged, self.folder)
        return fresh
