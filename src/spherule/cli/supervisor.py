"""`spherule serve`: Redis, the API and the workers as child processes that live and end as one."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from spherule.errors import InstallationError
from spherule.service.processes import end_with_parent
from spherule.service.settings import Settings

# -P keeps the working directory off the import path.
API = [sys.executable, "-P", "-m", "spherule_app"]
WORKER = [sys.executable, "-P", "-m", "spherule_worker"]
GRACE_SECONDS = 10
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

Children = dict[str, subprocess.Popen[bytes]]


def supervise(settings: Settings) -> int:
    """Run until a signal arrives or a child ends, and return the exit status."""
    received: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: received.append(number))
    environment = os.environ | settings.to_environment()
    commands = {"The API": API} | {f"Worker {n + 1}": WORKER for n in range(settings.workers)}
    with ExitStack() as stack:
        children = {} if settings.redis_url else stack.enter_context(_own_redis(settings))
        children = children | stack.enter_context(_running(commands, env=environment))
        while not received:
            for name, child in children.items():
                if child.poll() is not None:
                    print(f"spherule: {name} ended, so the service stops.", file=sys.stderr)
                    return 1
            time.sleep(0.05)
    return 0


@contextmanager
def _running(commands: dict[str, list[str]], **options: Any) -> Iterator[Children]:
    children: Children = {}
    try:
        for name, command in commands.items():
            # In a session of its own a child misses Ctrl-C, which lets us stop Redis last.
            children[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                preexec_fn=lambda: end_with_parent(signal.SIGKILL),
                **options,
            )
        yield children
    finally:
        for child in children.values():
            child.terminate()
        for child in children.values():
            with suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
            child.kill()
            child.wait()


@contextmanager
def _own_redis(settings: Settings) -> Iterator[Children]:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if not program:
        raise InstallationError(
            "Neither redis-server nor valkey-server is on PATH. Install one (`apt install "
            "redis-server`, `brew install redis`), or pass --redis-url."
        )
    folder, socket = settings.data_dir / "redis", settings.redis_socket
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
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
    with (folder / "lock").open("w") as lock:
        _claim(lock, settings)
        # Made anew, so that it cannot be a folder that another user has put in our way.
        shutil.rmtree(socket.parent, ignore_errors=True)
        socket.parent.mkdir(mode=0o700)
        try:
            # Redis inherits the lock, so no second one can open its files while it lives.
            name = f"Redis (see {folder / 'redis.log'})"
            with _running({name: command}, pass_fds=[lock.fileno()]) as children:
                yield children
        finally:
            shutil.rmtree(socket.parent, ignore_errors=True)


def _claim(lock: IO[str], settings: Settings) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InstallationError(
            f"Another `spherule serve` is using {settings.data_dir}. Stop it, or pass another "
            "--data-dir."
        ) from None
