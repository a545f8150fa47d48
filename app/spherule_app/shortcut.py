"""Hands a query straight to its route, because FastAPI's layers take as long as the answer."""

from fastapi import FastAPI, Request
from fastapi.routing import APIRoute
from starlette.types import Receive, Scope, Send

from spherule.service.logs import log
from spherule_app import problems
from spherule_app.routes.queries import router


class Shortcut:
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
