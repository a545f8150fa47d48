"""Give each request an id, and count, time and log it."""

import logging
import random
import re
import time
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spherule.service import logs, metrics
from spherule_app.shortcut import QUERY_ENDINGS

GIVEN_ID = re.compile(rb"[\w.-]{1,64}")
METHODS = frozenset(HTTPMethod)


class Observation:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        request_id = dict(scope["headers"]).get(b"x-request-id", b"")
        if not GIVEN_ID.fullmatch(request_id):
            request_id = b"%016x" % random.getrandbits(64)
        logs.context.set({"request": request_id.decode()})
        start: Message = {"status": 500, "headers": []}

        async def send_with_id(message: Message) -> None:
            nonlocal start
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request_id)]
                start = message
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        finally:
            _record(scope, start, time.perf_counter() - started)


def _record(scope: Scope, start: Message, seconds: float) -> None:
    """Record the route's pattern, never the path or query, which may hold a document id or key."""
    method = scope["method"] if scope["method"] in METHODS else "other"
    route, status = getattr(scope.get("route"), "path", "other"), start["status"]
    metrics.REQUESTS.add(method, route, str(status))
    metrics.REQUEST_SECONDS.observe(seconds, method, route)
    # Successful reads and queries come thousands a second, too many to log by default.
    is_routine = status < 400 and (method == "GET" or route.endswith(QUERY_ENDINGS))
    level = logging.DEBUG if is_routine else logging.INFO
    if logs.log.isEnabledFor(level):
        details = {"status": status, "seconds": round(seconds, 4)}
        if status < 300 and (location := dict(start["headers"]).get(b"location")):
            details["created"] = location.rpartition(b"/")[2].decode()
        logs.log.log(level, "%s %s", method, route, extra={"fields": details})
