"""One API process. `spherule serve` gives it its settings, and the descriptor of its socket."""

import asyncio
import socket
import sys
import threading
import time
from contextlib import suppress

import uvicorn

from spherule.service import logs
from spherule.service.admin.startup import open_store
from spherule.service.settings import Settings
from spherule.service.storage.connection import RedisFailureError
from spherule.service.storage.store import Store
from spherule_app.application import create_app
from spherule_app.state import Service

CHORE_SECONDS = 2
# Longer than a proxy's usual 60 s, so that a proxy never uses a connection that we are closing.
KEEP_ALIVE_SECONDS = 75


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service, settings = service, service.settings
        config = uvicorn.Config(
            create_app(service),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=settings.drain_seconds,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        threading.Thread(target=self._do_chores, daemon=True).start()
        host, port = self._service.settings.host, self._service.settings.port
        logs.log.info("Listening on http://%s:%d (see /docs).", host, port)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.is_stopping = True
        await super().shutdown(sockets)
        await asyncio.to_thread(self._service.store.send_metrics)

    def _do_chores(self) -> None:
        while True:
            time.sleep(CHORE_SECONDS)
            self._service.store.send_metrics()
            try:
                with suppress(RedisFailureError):
                    self._service.models.catch_up()
            except Exception:
                logs.log.exception("Loaded models could not catch up. This is tried again.")


def main() -> None:
    settings = Settings()
    logs.configure(settings.log_level)
    # A process that replaces a crashed one does not wait for Redis, so that clients get a 503.
    store = Store(settings) if "--again" in sys.argv else open_store(settings)
    Server(Service(store)).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
