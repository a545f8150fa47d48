"""Finds out who is asking, and puts their `Role` in the request's state."""

import re
from hmac import compare_digest

from pydantic import SecretStr
from starlette.types import ASGIApp, Receive, Scope, Send

from spherule.errors import ForbiddenError, UnauthorizedError
from spherule.service.admin.keys import is_loopback
from spherule.service.serving.roles import Role
from spherule.service.settings import Settings
from spherule_app import problems

# These paths give no stored data, and browsers and health checks ask for them without a key.
PUBLIC = re.compile(r"/(|healthz|readyz|docs|openapi\.json|static(-offline-docs)?/.+)")
MODEL_OPERATION = re.compile(r"/v1/models/[^/]+/([^/]+)")
HOST = re.compile(r"\[(.+)\](?::\d+)?|([^:]+)(?::\d+)?")

Headers = dict[bytes, bytes]


class Access:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._api_key, self._query_key = _bytes(settings.api_key), _bytes(settings.query_key)
        self._checked_host: bytes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path, role = dict(scope["headers"]), scope["path"], Role.FULL
        try:
            if not self._api_key:
                self._require_loopback_host(headers.get(b"host", b""))
                _require_same_origin(headers, path)
            elif not PUBLIC.fullmatch(path):
                role, operation = self._authenticate(headers), MODEL_OPERATION.fullmatch(path)
                role.require_operation(operation[1] if operation else None)
        except (UnauthorizedError, ForbiddenError) as error:
            return await problems.reply_to(error)(scope, receive, send)
        scope["state"]["role"] = role
        return await self._app(scope, receive, send)

    def _authenticate(self, headers: Headers) -> Role:
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and (key := key.strip()):
            if compare_digest(key, self._api_key):
                return Role.FULL
            if compare_digest(key, self._query_key):
                return Role.QUERY
        raise UnauthorizedError("Send this service's key as `Authorization: Bearer KEY`.")

    def _require_loopback_host(self, host: bytes) -> None:
        """Stops DNS rebinding: a domain that resolves to 127.0.0.1 still shows in `Host`."""
        if host == self._checked_host:
            return
        parts = HOST.fullmatch(host.decode("latin-1"))
        if not parts or not is_loopback(parts[1] or parts[2]):
            raise ForbiddenError(
                "Without a key, the Host header must be localhost or a loopback address. To serve "
                "under another name, set SPHERULE_API_KEY."
            )
        self._checked_host = host


def _require_same_origin(headers: Headers, path: str) -> None:
    origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site", b"none")
    if origin in (None, b"http://" + headers[b"host"]) and site in (b"none", b"same-origin"):
        return
    is_link = headers.get(b"sec-fetch-dest") == b"document" and PUBLIC.fullmatch(path)
    if not is_link:
        raise ForbiddenError("Without a key, requests from other sites' pages are refused.")


def _bytes(key: SecretStr | None) -> bytes:
    return key.get_secret_value().encode() if key else b""
