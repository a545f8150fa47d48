"""The claim on a data directory, and the Redis that is run in it when none is given."""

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

CLAIM_SECONDS = 2  # Processes that were killed a moment ago may not have let go yet.
GRACE_SECONDS = 10


@contextmanager
def claimed(settings: Settings) -> Iterator[int]:
    """Lend a lock for children to inherit, so that it holds for as long as any of them lives.

    Services that are given a Redis may share a directory. One that runs its own has it alone.
    """
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    mode = fcntl.LOCK_SH if settings.redis_url else fcntl.LOCK_EX
    deadline = time.monotonic() + CLAIM_SECONDS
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
    # It exits whenever the disk is full. If it never comes up, the API gives up on it.
    redis = Child(name, command, dict(os.environ), [lock], must_start=False)
    # Made anew, so that it cannot be a folder that another user has put in our way.
    shutil.rmtree(socket.parent, ignore_errors=True)
    socket.parent.mkdir(mode=0o700)
    try:
        with running([redis], GRACE_SECONDS):
            yield [redis]
    finally:
        shutil.rmtree(socket.parent, ignore_errors=True)
