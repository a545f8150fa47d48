"""Keeps a burst of queries from delaying all other requests."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

QUERY_ENDINGS = ("/assign", "/search", "/candidates", "/transform")


class Turns:
    """Starts one query in each pass of the event loop, in order of arrival.

    Quick queries run on the loop itself, which reads no socket until it has run every ready task.
    Without turns, a health check or an upload would wait for the whole burst.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._turn = app, asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].endswith(QUERY_ENDINGS):
            await self._turn.acquire()
            asyncio.get_running_loop().call_soon(self._turn.release)
        await self._app(scope, receive, send)
