"""One API process. `spherule serve` gives it its settings, and the descriptor of its socket."""

import asyncio
import socket
import sys
import threading
import time
from contextlib import suppress

import uvicorn
from redis import RedisError

from spherule.service import logs, metrics
from spherule.service.admin.startup import open_store
from spherule.service.settings import Settings
from spherule.service.storage.store import Store
from spherule_app.access import Access
from spherule_app.application import create_app
from spherule_app.idempotency import Idempotency
from spherule_app.observation import Observation
from spherule_app.shortcut import Shortcut
from spherule_app.state import Service
from spherule_app.turns import Turns

CHORE_SECONDS = 2
# Longer than a proxy's usual 60 s, or it would send requests down connections that we are closing.
KEEP_ALIVE_SECONDS = 75


class Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        self._service, settings = service, service.settings
        app = create_app()
        app.state.service = service
        config = uvicorn.Config(
            Observation(Access(Turns(Idempotency(Shortcut(app), service.store)), settings)),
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
        await asyncio.to_thread(metrics.send, self._service.store.redis)

    def _do_chores(self) -> None:
        while True:
            time.sleep(CHORE_SECONDS)
            metrics.send(self._service.store.redis)
            try:
                with suppress(RedisError):
                    self._service.models.catch_up()
            except Exception:
                logs.log.exception("Loaded models could not catch up. This is tried again.")


def main() -> None:
    settings = Settings()
    logs.configure(settings.log_level)
    # After a crash it must not wait for Redis: clients are owed a 503 in the meantime.
    store = Store(settings) if "--again" in sys.argv else open_store(settings)
    Server(Service(store)).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
