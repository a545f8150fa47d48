"""`spherule serve`: Redis, the API and the workers as child processes that live and end as one."""

import os
import signal
import socket
import sys
import time

from spherule.cli.children import Child, running
from spherule.cli.own_redis import locked, own_redis
from spherule.errors import InstallationError
from spherule.service.admin.keys import with_api_key
from spherule.service.logs import log
from spherule.service.settings import Settings

# -P keeps the working directory off the import path.
API = [sys.executable, "-P", "-m", "spherule_app"]
WORKER = [sys.executable, "-P", "-m", "spherule_worker"]
EXIT_SECONDS = 3
BACKLOG = 2048
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def supervise(settings: Settings) -> int:
    """Run until a signal arrives, or a child refuses to start. Returns the exit status."""
    received: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: received.append(number))
    with locked(settings) as lock, _listen(settings) as port, own_redis(settings, lock) as redis:
        children = _api_and_workers(with_api_key(settings), lock, port.fileno())
        # The port closes first, so that a client who comes during the drain is refused at once.
        with running(children, settings.drain_seconds + EXIT_SECONDS), port:
            while not received:
                for child in (*redis, *children):
                    if not child.keep_running():
                        log.error("%s could not start, so the service stops.", child.name)
                        return 1
                time.sleep(0.05)
            log.info("Stopping.")
    return 0


def _listen(settings: Settings) -> socket.socket:
    """The supervisor owns the port, so that clients wait while an API process restarts."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        raise InstallationError(f"{error.strerror}. Pass another --host or --port.") from None


def _api_and_workers(settings: Settings, lock: int, port: int) -> list[Child]:
    environment = os.environ | settings.to_environment()
    return [
        Child(f"API process {n + 1}", [*API, str(port)], environment, [lock, port], ["--again"])
        for n in range(settings.api_processes)
    ] + [Child(f"Worker {n + 1}", WORKER, environment, [lock]) for n in range(settings.workers)]
