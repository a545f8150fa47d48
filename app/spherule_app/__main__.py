"""Run the API, with its settings from the environment."""

import socket

import uvicorn

from spherule.service.settings import Settings
from spherule.service.startup import announce, open_store
from spherule_app.application import create_app
from spherule_app.state import Service

DRAIN_SECONDS = 3


class Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        announce(f"Listening on http://{self.config.host}:{self.config.port} (see /docs).")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.config.app.state.service.is_stopping = True  # type: ignore[union-attr]
        await super().shutdown(sockets)


def main() -> None:
    settings = Settings()
    app = create_app()
    app.state.service = Service(open_store(settings))
    config = uvicorn.Config(
        app,
        host=settings.host,
        port=settings.port,
        log_level="warning",
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    Server(config).run()


if __name__ == "__main__":
    main()
