"""The middleware of the queries, whose latency matters."""

import asyncio

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from spherule.service.logs import log
from spherule_app import problems
from spherule_app.routes.queries import router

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


class Shortcut:
    """Hands a query straight to its route, as FastAPI's layers take as long as the answer."""

    def __init__(self, app: FastAPI) -> None:
        self._app = app
        self._routes = [route for route in router.routes if isinstance(route, APIRoute)]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for route in self._routes if scope["method"] == "POST" else ():
            if match := route.path_regex.match(scope["path"]):
                scope.update(app=self._app, route=route)
                try:
                    reply = await route.endpoint(match["model"], Request(scope, receive))
                except Exception as error:
                    if (reply := problems.reply_to(error)).status_code == 500:
                        log.exception("A query failed.")
                return await reply(scope, receive, send)
        return await self._app(scope, receive, send)
