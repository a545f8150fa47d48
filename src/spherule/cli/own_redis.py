"""The lock on a data directory, and the Redis that runs in it when the settings name none."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spherule.cli.children import Child, running
from spherule.errors import InstallationError, InUseError
from spherule.service.settings import Settings

LOCK_WAIT_SECONDS = 2  # Processes that were killed a moment ago may still hold the lock.
GRACE_SECONDS = 10


@contextmanager
def locked(settings: Settings) -> Iterator[int]:
    """Yield the lock's descriptor. Children inherit it, so it holds while any of them lives.

    Services that are given a Redis may share a directory. One that runs its own may not.
    """
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = fcntl.LOCK_SH if settings.redis_url else fcntl.LOCK_EX
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    with (settings.data_dir / "lock").open("a+") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, mode | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise InUseError(
                    f"Another `spherule serve` is using {settings.data_dir}. Stop it, or pass "
                    "another --data-dir."
                )
            time.sleep(0.05)
        yield lock.fileno()


@contextmanager
def own_redis(settings: Settings, lock: int) -> Iterator[list[Child]]:
    """Run a Redis that syncs every write and has no port, unless the settings name one."""
    if settings.redis_url:
        yield []
        return
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise InstallationError(
            "Neither redis-server nor valkey-server is on PATH. Install one (`apt install "
            "redis-server`, `brew install redis`), or pass --redis-url."
        )
    folder, socket = settings.data_dir / "redis", settings.redis_socket(tempfile.gettempdir())
    folder.mkdir(mode=0o700, exist_ok=True)
    settings.redis_note.write_text(tempfile.gettempdir())
    options = {
        "dir": folder.resolve(),
        "port": 0,
        "unixsocket": socket,
        "unixsocketperm": 600,
        "appendonly": "yes",
        "appendfsync": "always",
        "save": "",
        "logfile": "redis.log",
    }
    command = [program]
    for name, value in options.items():
        command += [f"--{name}", str(value)]
    name = f"Redis (see {folder / 'redis.log'})"
    # Redis exits whenever the disk is full, so it is always restarted. The API times out instead.
    redis = Child(name, command, dict(os.environ), [lock], must_start=False)
    # The socket's folder is made anew, so that it cannot be one that another user prepared.
    shutil.rmtree(socket.parent, ignore_errors=True)
    socket.parent.mkdir(mode=0o700)
    try:
        with running([redis], GRACE_SECONDS):
            yield [redis]
    finally:
        shutil.rmtree(socket.parent, ignore_errors=True)
